"""Turns a plan into KV and new tokens."""

from __future__ import annotations

import sys

import torch

from chatcore.engine.cache.gpu_pool import GpuPool
from chatcore.engine.cache.pool import Pool
from chatcore.engine.sampling import gpu_sampler, sampler
from chatcore.engine.sampling.guided import sample_guided
from chatcore.engine.scheduler import StepPlan
from chatcore.engine.sequence import Sequence
from chatcore.engine.traits import ModelTraits
from chatcore.model.decoder import Decoder
from chatcore_kernels.batch import MAX_STEP_TOKENS, Segment
from chatcore_kernels.contract import Backend, ModelShape
from chatcore_kernels.reference import TorchBackend
from chatcore_kernels.state import MAX_RING_STEP_TOKENS, lay_out_state

OUT_OF_MEMORY = (
    "the GPU ran out of memory. Close other programs that use it, or give a smaller --kv-memory"
)
_CUDA_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation


class Runner:
    def __init__(self, decoder: Decoder, num_blocks: int) -> None:
        shape, backend = decoder.config.shape, decoder.backend
        self.window = decoder.config.window
        self.vocab_size = shape.vocab_size
        self.traits = traits_of(backend, shape)
        # On a CPU, torch takes about as long for each further row as for the first.
        self.may_draft = backend.name != "torch" or backend.is_gpu
        if isinstance(backend, TorchBackend) and backend.is_gpu:
            self.pool: Pool = GpuPool(backend, shape, num_blocks)
        else:
            self.pool = Pool(backend, shape, num_blocks)
        self._sample = gpu_sampler.sample_step if backend.is_gpu else sampler.sample_step
        self._program = backend.compile(decoder.forward, shape, self.pool.kv)

    def run(self, plan: StepPlan) -> dict[Sequence, list[int]]:
        """The new tokens of each sequence that has caught up with its length and wants some.

        After a MemoryError, a step with fewer sequences may succeed.
        """
        try:
            return self._run(plan)
        except torch.OutOfMemoryError as error:
            raise MemoryError(OUT_OF_MEMORY) from error
        except torch.AcceleratorError as error:
            # CUDA takes memory too, past torch's allocator, as when it first loads a kernel.
            if getattr(error, "error_code", None) == _CUDA_OUT_OF_MEMORY:
                raise MemoryError(OUT_OF_MEMORY) from error
            raise
        finally:
            # Even where nothing was sampled, since other streams may use these blocks next.
            if self.pool.kv.is_cuda:
                torch.cuda.current_stream().synchronize()

    def _run(self, plan: StepPlan) -> dict[Sequence, list[int]]:
        for block in plan.zeroed:
            self.pool.kv[block] = 0
        for source, target in plan.copies:
            self.pool.kv[target] = self.pool.kv[source]
        # The plain ones first, so that their logits lie together
        ordered = sorted(plan.chunks, key=lambda each: not each.request.is_plain)
        drafts = {sequence: plan.drafts.get(sequence, []) for sequence in ordered}
        segments = {each: _segment(each, plan.chunks[each], drafts[each]) for each in drafts}
        logits = self._program(list(segments.values()))
        sampled = {each: draft for each, draft in drafts.items() if segments[each].num_logits}
        guided = [each for each in sampled if not each.request.is_plain]
        plain = {each: draft for each, draft in sampled.items() if each.request.is_plain}
        num_plain = len(logits) - len(guided)
        new_tokens = self._sample(logits[:num_plain], plain) if plain else {}
        rows = logits[num_plain:].cpu().numpy() if guided else ()
        return new_tokens | dict(zip(guided, map(sample_guided, rows, guided), strict=True))


def _segment(sequence: Sequence, count: int, draft: list[int]) -> Segment:
    start = sequence.num_computed_tokens
    is_sampled = count == sequence.num_missing_tokens and sequence.request.max_new_tokens > 0
    tokens = sequence.tokens[start : start + count] + draft
    num_logits, table = 1 + len(draft) if is_sampled else 0, sequence.block_table
    return Segment(
        tokens, start, table, num_logits, sequence.state_blocks, len(draft), sequence.is_long
    )


def traits_of(backend: Backend, shape: ModelShape) -> ModelTraits:
    return ModelTraits(
        lay_out_state(backend, shape).num_blocks,
        MAX_RING_STEP_TOKENS if shape.ring else MAX_STEP_TOKENS,
        shape.state_floats > 0,
        shape.long_rope.after if shape.long_rope else sys.maxsize,
    )
