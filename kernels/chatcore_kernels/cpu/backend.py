"""Runs each step as one call into C++."""

from __future__ import annotations

import weakref
from array import array
from ctypes import byref
from itertools import chain

import torch
from torch import Tensor

from chatcore_kernels.batch import (
    BLOCK_TOKENS,
    MAX_STEP_SEGMENTS,
    MAX_STEP_TOKENS,
    Segment,
    flatten,
)
from chatcore_kernels.contract import Forward, ModelShape, Program
from chatcore_kernels.cpu.library import (
    MAX_HEAD_DIM,
    MAX_ITEM_ROWS,
    Library,
    Model,
    Operation,
    Step,
    padded,
)
from chatcore_kernels.cpu.packing import PackedMatrix, Packer, pack_vector
from chatcore_kernels.cpu.recorder import Recorder
from chatcore_kernels.work_list import plan_attention


class CpuBackend:
    name = "native"
    device = torch.device("cpu")

    def __init__(
        self, library: Library, instruction_set: str, dtype: torch.dtype, num_threads: int
    ) -> None:
        if instruction_set not in library.instruction_sets():
            raise ValueError(f"this processor cannot run the {instruction_set} kernels")
        self.library = library
        self.instruction_set = instruction_set
        self.dtype = dtype
        self.num_threads = num_threads
        self._packer = Packer(dtype, library.lanes(instruction_set))

    def matrix(self, weight: Tensor, bias: Tensor | None = None) -> PackedMatrix:
        return self._packer.pack(weight, bias, is_gated=False)

    def gated_matrix(self, weight: Tensor, bias: Tensor | None = None) -> PackedMatrix:
        return self._packer.pack(weight, bias, is_gated=True)

    def vector(self, weight: Tensor) -> Tensor:
        return pack_vector(weight)

    def kv_layout(self, shape: ModelShape) -> Tensor:
        """As native/kv_cache.h writes it."""
        per_word, tokens = 4 // self.dtype.itemsize, torch.arange(BLOCK_TOKENS)
        values = tokens.view(-1, per_word).repeat(1, shape.head_dim).flatten()
        keys = tokens.repeat_interleave(per_word).repeat(shape.head_dim // per_word)
        return torch.cat([values, keys]).repeat(shape.num_kv_heads)

    def compile(self, forward: Forward, shape: ModelShape, kv: Tensor) -> Program:
        return _NativeProgram(self, forward, shape, kv)


class _NativeProgram:
    """Owns everything that the native structs point into."""

    def __init__(
        self, backend: CpuBackend, forward: Forward, shape: ModelShape, kv: Tensor
    ) -> None:
        self._max_queries = MAX_ITEM_ROWS * shape.num_kv_heads // shape.num_heads
        if shape.head_dim > MAX_HEAD_DIM or shape.head_dim % 2 or not self._max_queries:
            raise ValueError("the CPU kernels do not support these attention heads")
        if (
            kv.shape[1] != shape.block_elements
            or kv.dtype != backend.dtype
            or not kv.is_contiguous()
        ):
            raise ValueError("the KV pool does not match the model")
        self._library = backend.library
        self._instruction_set = backend.instruction_set.encode()
        self._shape = shape
        self._num_blocks = len(kv)

        self._recorder = Recorder(shape)
        result = forward(self._recorder)
        operations, self._buffers = self._recorder.link()
        self._operations = (Operation * len(operations))(*operations)
        self._result = self._buffers[result][:, : result.width]
        self._partials = torch.empty(0)
        widest_input = padded(max(operation.input_width for operation in operations))
        self._tensors = {
            "kv": kv,
            "rope_frequencies": shape.rope_frequencies.float().contiguous(),
            "rotations": torch.empty(MAX_STEP_TOKENS, shape.head_dim),
            "slabs": torch.empty(MAX_STEP_TOKENS, widest_input),
        }
        self._model = Model(
            is_bfloat16=kv.dtype == torch.bfloat16,
            num_layers=shape.num_layers,
            num_heads=shape.num_heads,
            num_kv_heads=shape.num_kv_heads,
            head_dim=shape.head_dim,
            norm_epsilon=shape.norm_epsilon,
            **{name: tensor.data_ptr() for name, tensor in self._tensors.items()},
        )
        self._threads = self._library.start_threads(backend.num_threads)
        if not self._threads:
            raise OSError(f"could not start {backend.num_threads} threads")
        # Not at exit, when the engine's thread may still be inside a step.
        weakref.finalize(self, self._library.stop_threads, self._threads).atexit = False

    def __call__(self, segments: list[Segment]) -> Tensor:
        batch = flatten(segments)
        if len(batch.tokens) > MAX_STEP_TOKENS or len(segments) > MAX_STEP_SEGMENTS:
            raise ValueError("the batch is too large for one step")
        work = plan_attention(segments, self._max_queries)
        _require_below(batch.tokens, self._shape.vocab_size, "token")
        _require_below(work.blocks, self._num_blocks, "block")

        num_partials = len(work.query_rows) * self._shape.num_heads * (self._shape.head_dim + 2)
        if num_partials > len(self._partials):
            self._partials = torch.empty(2 * num_partials)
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
        self._library.run(
            self._instruction_set,
            self._threads,
            byref(self._model),
            self._operations,
            len(self._operations),
            byref(step),
        )
        return self._result[: len(batch.sampled_rows)]


def _require_below(indexes: list[int], limit: int, what: str) -> None:
    if min(indexes) < 0 or max(indexes) >= limit:
        raise ValueError(f"a {what} id is outside 0 to {limit - 1}")
