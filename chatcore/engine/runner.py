"""Turns a plan into KV and new tokens."""

from __future__ import annotations

from chatcore.engine.pool import Pool
from chatcore.engine.sampler import sample_along
from chatcore.engine.scheduler import Plan
from chatcore.engine.sequence import Sequence
from chatcore.model.decoder import Decoder
from chatcore_kernels.batch import Segment


class Runner:
    def __init__(self, decoder: Decoder, num_blocks: int) -> None:
        shape, backend = decoder.config.shape, decoder.backend
        self.window = decoder.config.window
        self.vocab_size = shape.vocab_size
        # On a CPU, torch takes about as long for each further row as for the first.
        self.may_draft = backend.name != "torch" or backend.device.type != "cpu"
        self.pool = Pool(backend, shape, num_blocks)
        self._program = backend.compile(decoder.forward, shape, self.pool.kv)

    def run(self, plan: Plan) -> dict[Sequence, list[int]]:
        """The new tokens of each sequence that has caught up with its length and wants some."""
        for source, target in plan.copies:
            self.pool.kv[target] = self.pool.kv[source]
        segments = {
            sequence: _segment(sequence, count, plan.drafts.get(sequence, []))
            for sequence, count in plan.chunks.items()
        }
        logits = self._program(list(segments.values())).cpu().numpy()
        new_tokens = {}
        for sequence, segment in segments.items():
            if segment.num_logits:
                rows, logits = logits[: segment.num_logits], logits[segment.num_logits :]
                new_tokens[sequence] = sample_along(rows, sequence, plan.drafts.get(sequence, []))
        return new_tokens


def _segment(sequence: Sequence, count: int, draft: list[int]) -> Segment:
    start = sequence.num_computed_tokens
    is_sampled = count == sequence.num_missing_tokens and sequence.request.max_new_tokens > 0
    tokens = sequence.tokens[start : start + count] + draft
    return Segment(tokens, start, sequence.block_table, 1 + len(draft) if is_sampled else 0)
