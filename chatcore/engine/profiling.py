"""Finds how much of a GPU's memory a model leaves for the KV pool, by running its largest step."""

from __future__ import annotations

import contextlib
import gc

import torch

from chatcore.engine.protocol import Request, Sampling
from chatcore.engine.runner import Runner, traits_of
from chatcore.engine.scheduler import StepPlan
from chatcore.engine.sequence import Sequence
from chatcore.engine.traits import ModelTraits
from chatcore.model.decoder import Decoder
from chatcore_kernels.batch import BLOCK_TOKENS, MAX_STEP_LOGITS, MAX_STEP_TOKENS

# Only the torch back end takes more memory with a longer context.
_CONTEXT_BLOCKS = 128
_DEAREST_SAMPLING = Sampling(temperature=1, top_p=0.5, repetition_penalty=1.1)


def bytes_left_for_pool(decoder: Decoder) -> int:
    """Beside the weights, the graphs, the swaps' buffers and what a step takes at its peak."""
    torch.cuda.empty_cache()
    traits = traits_of(decoder.backend, decoder.config.shape)
    runner = Runner(decoder, MAX_STEP_TOKENS // BLOCK_TOKENS + 1)
    runner.pool.kv.zero_()
    # This made-up step may overflow float16 where no real one does. Its memory is taken by then.
    with contextlib.suppress(FloatingPointError):
        runner.run(_largest_plan(traits))
    # torch still holds the step's memory, so the driver counts it as used.
    left: int = torch.cuda.mem_get_info()[0] + runner.pool.kv.nbytes
    del runner
    gc.collect()
    torch.cuda.empty_cache()
    return left


def _largest_plan(traits: ModelTraits) -> StepPlan:
    context, draft = _CONTEXT_BLOCKS * BLOCK_TOKENS, [0] * (MAX_STEP_LOGITS - 1)
    count = traits.max_chunk_tokens - len(draft)
    sequence = Sequence(Request([0] * (context + count), 1, "", sampling=_DEAREST_SAMPLING))
    sequence.num_computed_tokens = context
    sequence.block_table = [0] * _CONTEXT_BLOCKS + [*range(1, MAX_STEP_TOKENS // BLOCK_TOKENS + 1)]
    sequence.state_blocks = [0] * traits.state_blocks
    return StepPlan(chunks={sequence: count}, drafts={sequence: draft})
