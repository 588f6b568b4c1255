"""Pads each step to a bucket, uploads its metadata, and replays that bucket's graph."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import cast

import torch
from torch import Tensor

from chatcore_kernels.batch import (
    MAX_STEP_LOGITS,
    MAX_STEP_SEGMENTS,
    MAX_STEP_TOKENS,
    Segment,
    flatten,
    require_below,
)
from chatcore_kernels.contract import (
    Forward,
    ModelShape,
    Operations,
    Program,
    require_matching_pool,
)
from chatcore_kernels.formats import NumberFormat
from chatcore_kernels.gpu import blocks as block_kernels
from chatcore_kernels.gpu.graphs import Graphs, Work
from chatcore_kernels.gpu.metadata import WIDE_HEADS, Bucket, Metadata
from chatcore_kernels.gpu.step import Step
from chatcore_kernels.quantised import QuantisedMatrix
from chatcore_kernels.reference import TorchBackend, TorchMatrix

# Up to 64 rows a step is bound by reading the weights, and padding costs little.
BUCKET_ROWS = (1, 2, 4, 8, 16, 32, 64, 96, 128, 192, 256, 384, MAX_STEP_TOKENS)
_HEAD_DIMS = (16, 32, 64, 128)
_PROGRAMS_PER_PROCESSOR = 2


class TritonBackend(TorchBackend):
    """Weights and KV are laid out as torch's. With a CPU it needs Triton's interpreter."""

    name = "triton"

    def __init__(
        self,
        floats: NumberFormat,
        device: torch.device,
        quantised: NumberFormat | None = None,
        kv_bits: int | None = None,
    ) -> None:
        super().__init__(floats, device, quantised, kv_bits)
        self.is_gpu = True
        is_cuda = device.type == "cuda"
        processors = (
            torch.cuda.get_device_properties(device).multi_processor_count if is_cuda else 2
        )
        self.num_programs = _PROGRAMS_PER_PROCESSOR * processors

    def compile(self, forward: Forward, shape: ModelShape, kv: Tensor) -> Program:
        if shape.head_dim not in _HEAD_DIMS or shape.num_heads > WIDE_HEADS * shape.num_kv_heads:
            raise ValueError("the GPU kernels do not support these attention heads")
        require_matching_pool(self, shape, kv)
        return _PaddedProgram(forward, shape, kv, self.num_programs, self.dtype)

    def gather_blocks(self, kv: Tensor, shape: ModelShape, picks: Tensor, out: Tensor) -> None:
        block_kernels.gather(kv, shape.num_layers, picks, out)

    def scatter_blocks(self, kv: Tensor, blocks: Tensor, source: Tensor) -> None:
        block_kernels.scatter(kv, blocks, source)

    def _take_matrix(
        self, weight: Tensor | QuantisedMatrix, bias: Tensor | None, is_gated: bool
    ) -> TorchMatrix:
        """The bias gets the rows' type, so that the product can add it."""
        matrix = super()._take_matrix(weight, None, is_gated)
        return (
            matrix
            if bias is None
            else replace(matrix, bias=bias.to(self.device, self.dtype, copy=True))
        )


class _PaddedProgram:
    """Owns everything that its graphs point into."""

    def __init__(
        self, forward: Forward, shape: ModelShape, kv: Tensor, num_programs: int, dtype: torch.dtype
    ) -> None:
        self._forward = forward
        self._shape = replace(
            shape, rope_frequencies=shape.rope_frequencies.to(kv.device, torch.float32)
        )
        self._kv = kv
        self._dtype = dtype
        self._buckets = [Bucket(rows, shape, len(kv), num_programs) for rows in BUCKET_ROWS]
        self._metadata = kv.new_zeros(max(each.size for each in self._buckets), dtype=torch.int32)
        self._logits = kv.new_empty(MAX_STEP_LOGITS, shape.vocab_size, dtype=torch.float32)
        self._replays: dict[Bucket, Work] = {}
        graphs = Graphs(kv.device)
        for bucket in reversed(self._buckets):  # The smaller then fit into the largest's memory.
            self._upload(bucket.padding())
            metadata = bucket.unpack(self._metadata)
            self._replays[bucket] = graphs.capture(partial(self._run, metadata))

    def __call__(self, segments: list[Segment]) -> Tensor:
        batch = flatten(segments)
        if (
            len(batch.tokens) > MAX_STEP_TOKENS
            or len(batch.sampled_rows) > MAX_STEP_LOGITS
            or len(segments) > MAX_STEP_SEGMENTS
        ):
            raise ValueError("the batch is too large for one step")
        require_below(batch.tokens, self._shape.vocab_size, "token")
        bucket = next(each for each in self._buckets if each.num_rows >= len(batch.tokens))
        self._upload(bucket.pack(segments, batch))
        self._replays[bucket]()
        return self._logits[: len(batch.sampled_rows)]

    def _upload(self, packed: Tensor) -> None:
        """It waits for the copy, which costs little while the device is idle between steps."""
        self._metadata[: len(packed)].copy_(packed)

    def _run(self, metadata: Metadata[Tensor]) -> None:
        # A decoder that needs the other operations is given the torch back end.
        logits = self._forward(cast(Operations, Step(self._shape, self._kv, metadata, self._dtype)))
        self._logits[: len(logits)].copy_(logits)
