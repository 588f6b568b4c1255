"""Runs each step as one call into C++."""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from itertools import chain

import torch
from torch import Tensor

from chatcore_kernels.batch import (
    BLOCK_TOKENS,
    MAX_STEP_LOGITS,
    MAX_STEP_TOKENS,
    Segment,
    flatten,
    require_below,
)
from chatcore_kernels.contract import Backend, Forward, ModelShape, require_matching_pool
from chatcore_kernels.cpu.library import (
    CHUNK_BLOCKS,
    MAX_HEAD_DIM,
    MAX_ITEM_ROWS,
    NUMBER_TYPES,
    PARTIAL_HEADER,
    Kernels,
    Model,
    Operation,
    Step,
)
from chatcore_kernels.cpu.memory import address, scratch
from chatcore_kernels.cpu.packing import Packer
from chatcore_kernels.cpu.recorder import Recorder
from chatcore_kernels.quantised import GROUP
from chatcore_kernels.state import lay_out_state
from chatcore_kernels.work_list import WorkList, plan_attention, plan_rings


class NativeProgram:
    """Owns everything that the native structs point into."""

    def __init__(
        self,
        backend: Backend,
        kernels: Kernels,
        packer: Packer,
        forward: Forward,
        shape: ModelShape,
        kv: Tensor,
    ) -> None:
        for each in filter(None, (shape, shape.ring)):
            _require_supported_heads(each)
        if kv.dim() != 2:
            raise ValueError("the KV pool is not a row for each block")
        require_matching_pool(backend, shape, kv)
        # Rounding activations to 8 bits would turn the last bit of a sum into another answer.
        self._multiple = CHUNK_BLOCKS if backend.weights.is_quantised else 1
        self._kernels = kernels
        self._shape = shape
        self._state = lay_out_state(backend, shape)
        self._kv = kv

        self._recorder = Recorder(shape, packer)
        result = forward(self._recorder)
        operations, self._buffers = self._recorder.link()
        self._operations = (Operation * len(operations))(*operations)
        self._result = self._buffers[result][:, : result.width]
        self._partials = [scratch(0), scratch(0)]
        widest_input = max(each.input_width for each in operations if each.matrix) + GROUP
        self._tensors = [scratch(MAX_STEP_TOKENS, widest_input)]
        self._arrays: list[array[int]] = []  # These are the current step's.
        self._models = (Model * 2)(self._describe(backend, shape, shape.num_layers))
        if shape.ring:
            self._models[1] = self._describe(backend, shape.ring, self._state.layers_per_block)

    def __call__(self, segments: list[Segment]) -> Tensor:
        batch, shape = flatten(segments), self._shape
        if len(batch.tokens) > MAX_STEP_TOKENS or len(batch.sampled_rows) > MAX_STEP_LOGITS:
            raise ValueError("the batch is too large for one step")
        work = plan_attention(segments, _max_queries(shape), multiple=self._multiple)
        require_below(batch.tokens, shape.vocab_size, "token")
        require_below(work.blocks, len(self._kv), "block")

        self._arrays = []
        common = {"num_rows": len(batch.tokens), "num_sampled": len(batch.sampled_rows)}
        common |= self._lend(
            tokens=batch.tokens, positions=batch.positions, sampled_rows=batch.sampled_rows
        )
        if shape.long_rope:
            common |= self._lend(long_rows=(each.is_long for each in segments for _ in each.tokens))
        if self._state.num_blocks:
            common |= self._describe_states(segments)
        steps = (Step * 2)(Step(**common, **self._describe_work(0, shape, work, batch.slots)))
        if (ring := shape.ring) and ring.window:
            plan = plan_rings(
                segments, self._state, ring.window, _max_queries(ring), self._multiple
            )
            steps[1] = Step(**common, **self._describe_work(1, ring, *plan))
        self._kernels.run(self._models, self._operations, steps)
        return self._result[: len(batch.sampled_rows)]

    def _describe(self, backend: Backend, shape: ModelShape, layers_per_block: int) -> Model:
        long = shape.long_rope.frequencies if shape.long_rope else shape.rope_frequencies
        frequencies = torch.stack([shape.rope_frequencies, long]).float()
        self._tensors += [frequencies, rotations := scratch(MAX_STEP_TOKENS, shape.head_dim)]
        return Model(
            kv_type=NUMBER_TYPES[backend.kv_format],
            layers_per_block=layers_per_block,
            num_heads=shape.num_heads,
            num_kv_heads=shape.num_kv_heads,
            head_dim=shape.head_dim,
            num_frequencies=len(long),
            window=shape.window or 2**30,
            normalises_values=shape.normalises_values,
            block_bytes=self._kv.shape[1] * self._kv.itemsize,
            norm_epsilon=shape.norm_epsilon,
            rope_scale=shape.rope_scale,
            score_gain=shape.score_gain,
            rope_frequencies=address(frequencies, torch.float32),
            kv=address(self._kv, backend.kv_dtype),
            rotations=address(rotations, torch.float32),
            slabs=address(self._tensors[0], torch.float32),
        )

    def _describe_states(self, segments: list[Segment]) -> dict[str, int]:
        blocks: list[int] = []
        places, row = [], 0
        for segment in segments:
            self._state.require_fit(segment)
            count, first_block = len(segment.tokens), len(blocks) + self._state.first_float_block
            places += [row, count, count - segment.num_drafted, first_block]
            blocks += segment.state_blocks
            row += count
        require_below(blocks, len(self._kv), "block")
        return {"num_segments": len(segments)} | self._lend(segments=places, state_blocks=blocks)

    def _describe_work(
        self, index: int, shape: ModelShape, work: WorkList, slots: list[int]
    ) -> dict[str, int]:
        num_doubles = PARTIAL_HEADER + -(-shape.head_dim // BLOCK_TOKENS) * BLOCK_TOKENS
        num_floats = 2 * len(work.query_rows) * shape.num_heads * num_doubles
        if num_floats > len(self._partials[index]):
            self._partials[index] = scratch(2 * num_floats)
        addresses = self._lend(
            slots=slots,
            items=chain.from_iterable(work.items),
            blocks=work.blocks,
            query_rows=work.query_rows,
            previous_query=work.previous_query,
            last_query=work.last_query,
        )
        partials = self._partials[index].data_ptr()
        return addresses | {"num_items": len(work.items), "partials": partials}

    def _lend(self, **lists: Iterable[int]) -> dict[str, int]:
        """Return the address of each, as int32, which holds until the next step."""
        arrays = {name: array("i", values) for name, values in lists.items()}
        self._arrays += arrays.values()
        return {name: values.buffer_info()[0] for name, values in arrays.items()}


def _max_queries(shape: ModelShape) -> int:
    return MAX_ITEM_ROWS * shape.num_kv_heads // shape.num_heads


def _require_supported_heads(shape: ModelShape) -> None:
    heads, kv_heads, head_dim = shape.num_heads, shape.num_kv_heads, shape.head_dim
    if not 2 <= head_dim <= MAX_HEAD_DIM or head_dim % 2:
        raise ValueError(
            f"its attention heads have {head_dim} dimensions, "
            f"and the CPU kernels take an even number up to {MAX_HEAD_DIM}"
        )
    if not 1 <= kv_heads <= heads <= MAX_ITEM_ROWS * kv_heads or heads % kv_heads:
        raise ValueError(
            f"it has {heads} query heads to {kv_heads} KV heads, "
            f"and the CPU kernels take a whole number up to {MAX_ITEM_ROWS} to each"
        )
    if shape.rope_frequencies.dim() != 1 or len(shape.rope_frequencies) > head_dim // 2:
        raise ValueError("its RoPE frequencies do not match its heads")
