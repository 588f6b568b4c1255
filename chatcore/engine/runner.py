"""Turns a plan into KV and new tokens."""

from __future__ import annotations

from chatcore.engine.pool import Pool
from chatcore.engine.sampler import sample
from chatcore.engine.scheduler import Plan
from chatcore.engine.sequence import Sequence
from chatcore.model.decoder import Decoder
from chatcore_kernels.batch import Segment


class Runner:
    def __init__(self, decoder: Decoder, num_blocks: int) -> None:
        shape, backend = decoder.config.shape, decoder.backend
        self.window = decoder.config.window
        self.vocab_size = shape.vocab_size
        self.pool = Pool(backend, shape, num_blocks)
        self._program = backend.compile(decoder.forward, shape, self.pool.kv)

    def run(self, plan: Plan) -> dict[Sequence, int]:
        """The next token of each sequence that has caught up with its length and wants one."""
        for source, target in plan.copies:
            self.pool.kv[target] = self.pool.kv[source]
        segments, sampled = [], []
        for sequence, count in plan.chunks.items():
            start = sequence.num_computed_tokens
            wants_logits = (
                count == sequence.num_missing_tokens and sequence.request.max_new_tokens > 0
            )
            tokens = sequence.tokens[start : start + count]
            segments.append(Segment(tokens, start, sequence.block_table, wants_logits))
            if wants_logits:
                sampled.append(sequence)
        logits = self._program(segments).cpu().numpy()
        return {
            sequence: sample(row, sequence) for sequence, row in zip(sampled, logits, strict=True)
        }
