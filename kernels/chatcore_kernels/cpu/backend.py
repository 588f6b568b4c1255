"""Runs each step as one call into C++."""

from __future__ import annotations

from array import array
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
from chatcore_kernels.contract import (
    Forward,
    ModelShape,
    Program,
    require_matching_pool,
)
from chatcore_kernels.cpu.library import (
    CHUNK_BLOCKS,
    INSTRUCTION_SETS,
    MAX_HEAD_DIM,
    MAX_ITEM_ROWS,
    NUMBER_TYPES,
    PARTIAL_HEADER,
    Kernels,
    Library,
    Model,
    Operation,
    Step,
)
from chatcore_kernels.cpu.memory import address, scratch
from chatcore_kernels.cpu.packing import PackedMatrix, Packer, pack_vector
from chatcore_kernels.cpu.recorder import Recorder
from chatcore_kernels.formats import FLOAT32, INT8, NumberFormat
from chatcore_kernels.quantised import GROUP, QuantisedMatrix
from chatcore_kernels.work_list import plan_attention


class CpuBackend:
    name = "native"
    device = torch.device("cpu")
    is_gpu = False

    def __init__(
        self,
        library: Library,
        instruction_set: str,
        weights: NumberFormat,
        num_threads: int,
        kv_bits: int | None = None,
    ) -> None:
        if instruction_set not in library.instruction_sets(weights):
            raise ValueError(f"this processor has no {instruction_set} kernels for {weights.name}")
        self.instruction_set = instruction_set
        self.kernels = Kernels(library, instruction_set, num_threads)
        self.weights = weights
        kernel = INSTRUCTION_SETS[instruction_set][weights]
        if not (kv_format := kernel.kv_of(kv_bits)):
            raise ValueError(
                f"{weights.name} weights cannot have {kv_bits}-bit KV on {instruction_set}"
            )
        self.kv_format = kv_format
        self.kv_dtype = {FLOAT32: torch.float32, INT8: torch.int8}.get(kv_format, torch.bfloat16)
        self.arithmetic = f"{weights.name} by {kernel.activations.name} with {kv_format.name} KV"
        self.packer = Packer(self.kernels, weights)

    def matrix(self, weight: Tensor | QuantisedMatrix, bias: Tensor | None = None) -> PackedMatrix:
        return self.packer.pack(weight, bias, is_gated=False)

    def gated_matrix(
        self, weight: Tensor | QuantisedMatrix, bias: Tensor | None = None
    ) -> PackedMatrix:
        return self.packer.pack(weight, bias, is_gated=True)

    def vector(self, weight: Tensor) -> Tensor:
        return pack_vector(weight)

    def kv_layout(self, shape: ModelShape) -> Tensor:
        """As native/kv_cache.h writes it."""
        per_word, tokens = 1 if self.kv_format == FLOAT32 else 2, torch.arange(BLOCK_TOKENS)
        values = tokens.view(-1, per_word).repeat(1, shape.head_dim).flatten()
        keys = tokens.repeat_interleave(per_word).repeat(shape.head_dim // per_word)
        scales = [tokens.repeat_interleave(4 // self.kv_dtype.itemsize)] * (
            2 if self.kv_format.is_quantised else 0
        )
        return torch.cat([values, keys, *scales]).repeat(shape.num_kv_heads)

    def compile(self, forward: Forward, shape: ModelShape, kv: Tensor) -> Program:
        return _NativeProgram(self, forward, shape, kv)


class _NativeProgram:
    """Owns everything that the native structs point into."""

    def __init__(
        self, backend: CpuBackend, forward: Forward, shape: ModelShape, kv: Tensor
    ) -> None:
        _require_supported_heads(shape)
        if kv.dim() != 2:
            raise ValueError("the KV pool is not a row for each block")
        require_matching_pool(backend, shape, kv)
        self._max_queries = MAX_ITEM_ROWS * shape.num_kv_heads // shape.num_heads
        # Rounding activations to 8 bits would turn the last bit of a sum into another answer.
        self._multiple = CHUNK_BLOCKS if backend.weights.is_quantised else 1
        self._kernels = backend.kernels
        self._shape = shape
        self._num_blocks = len(kv)

        self._recorder = Recorder(shape, backend.packer)
        result = forward(self._recorder)
        operations, self._buffers = self._recorder.link()
        self._operations = (Operation * len(operations))(*operations)
        self._result = self._buffers[result][:, : result.width]
        self._partials = scratch(0)
        widest_input = max(operation.input_width for operation in operations) + GROUP
        self._kv = kv
        self._tensors = {
            "rope_frequencies": shape.rope_frequencies.float().contiguous(),
            "rotations": scratch(MAX_STEP_TOKENS, shape.head_dim),
            "slabs": scratch(MAX_STEP_TOKENS, widest_input),
        }
        self._model = Model(
            kv_type=NUMBER_TYPES[backend.kv_format],
            num_layers=shape.num_layers,
            num_heads=shape.num_heads,
            num_kv_heads=shape.num_kv_heads,
            head_dim=shape.head_dim,
            norm_epsilon=shape.norm_epsilon,
            kv=address(kv, backend.kv_dtype),
            **{name: address(tensor, torch.float32) for name, tensor in self._tensors.items()},
        )

    def __call__(self, segments: list[Segment]) -> Tensor:
        batch = flatten(segments)
        if len(batch.tokens) > MAX_STEP_TOKENS or len(batch.sampled_rows) > MAX_STEP_LOGITS:
            raise ValueError("the batch is too large for one step")
        work = plan_attention(segments, self._max_queries, multiple=self._multiple)
        require_below(batch.tokens, self._shape.vocab_size, "token")
        require_below(work.blocks, self._num_blocks, "block")

        num_doubles = PARTIAL_HEADER + -(-self._shape.head_dim // BLOCK_TOKENS) * BLOCK_TOKENS
        num_floats = 2 * len(work.query_rows) * self._shape.num_heads * num_doubles
        if num_floats > len(self._partials):
            self._partials = scratch(2 * num_floats)
        arrays = {
            "tokens": array("i", batch.tokens),
            "positions": array("i", batch.positions),
            "slots": array("i", batch.slots),
            "sampled_rows": array("i", batch.sampled_rows),
            "items": array("i", chain.from_iterable(work.items)),
            "blocks": array("i", work.blocks),
            "query_rows": array("i", work.query_rows),
            "previous_query": array("i", work.previous_query),
            "last_query": array("i", work.last_query),
        }
        step = Step(
            num_rows=len(batch.tokens),
            num_sampled=len(batch.sampled_rows),
            num_items=len(work.items),
            partials=self._partials.data_ptr(),
            **{name: values.buffer_info()[0] for name, values in arrays.items()},
        )
        self._kernels.run(self._model, self._operations, step)
        return self._result[: len(batch.sampled_rows)]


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
    if shape.rope_frequencies.shape != (head_dim // 2,):
        raise ValueError("its RoPE frequencies do not match its heads")
