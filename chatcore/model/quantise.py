"""Quantises a model, one matrix at a time, while a short text passes through its layers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from chatcore.model.checkpoint import Checkpoint
from chatcore.model.config import ModelConfig
from chatcore.model.decoder import Decoder
from chatcore.model.specs import MatrixSpec
from chatcore_kernels.batch import BLOCK_TOKENS, Segment
from chatcore_kernels.contract import Matrix, ModelShape
from chatcore_kernels.formats import FLOAT32, INT8, NumberFormat
from chatcore_kernels.quantised import QuantisedMatrix
from chatcore_kernels.reference import (
    Recurrence,
    TorchBackend,
    TorchMatrix,
    TorchStep,
    paged_attention,
)
from chatcore_kernels.rounding import quantise
from chatcore_kernels.state import StateLayout

# It gets a function that rounds the matrix, and need not call it for one that it has already.
OnMatrix = Callable[[MatrixSpec, Callable[[], QuantisedMatrix]], object]


def quantise_model(
    config: ModelConfig,
    checkpoint: Checkpoint,
    weights: NumberFormat,
    texts: list[list[int]],
    device: torch.device,
    on_matrix: OnMatrix,
) -> None:
    """`texts` are token ids. Each matrix is rounded for the inputs that they give it."""

    def defer(spec: MatrixSpec) -> Matrix:
        return _Deferred(spec, checkpoint, weights, on_matrix)

    backend = _DeferringBackend(FLOAT32, device)
    decoder = Decoder(config, checkpoint, backend, defer)
    segments, num_blocks = [], 0
    for tokens in texts:
        table = range(num_blocks, num_blocks := num_blocks + -(-len(tokens) // BLOCK_TOKENS))
        segments.append(Segment(tokens, 0, list(table), num_logits=len(tokens)))
    decoder.forward(_SingleStep(backend, config.shape, segments, num_blocks))


@dataclass(frozen=True)
class _Deferred:
    """A matrix that is read, quantised and let go at its one use."""

    spec: MatrixSpec
    checkpoint: Checkpoint
    weights: NumberFormat
    on_matrix: OnMatrix
    bias: Tensor | None = None

    @property
    def is_gated(self) -> bool:
        return self.spec.role == "gated"

    def embed(self, tokens: Tensor) -> Tensor:
        """An embedding's error is averaged with no other, so it always has 8 bits."""
        return self._quantise(INT8, tokens.device, None)[tokens]

    def multiply(self, rows: Tensor) -> Tensor:
        weight = self._quantise(self.weights, rows.device, rows)
        if self.spec.role == "head":  # Nothing follows, and the logits would take much memory.
            return rows
        return TorchMatrix(weight.float(), self.bias, self.is_gated).multiply(rows)

    def _quantise(self, into: NumberFormat, device: torch.device, samples: Tensor | None) -> Tensor:
        weight = self.spec.read(self.checkpoint).to(device)
        cpu = torch.device("cpu")
        self.on_matrix(self.spec, lambda: quantise(weight, into, self.is_gated, samples).to(cpu))
        return weight


class _DeferringBackend(TorchBackend):
    def _take_matrix(self, weight: Matrix, bias: Tensor | None, is_gated: bool) -> Matrix:
        return replace(weight, bias=None if bias is None else self.vector(bias))


class _SingleStep(TorchStep):
    """No later step needs KV or a state, so the layers of each kind use the room of one."""

    def __init__(
        self, backend: TorchBackend, shape: ModelShape, segments: list[Segment], num_blocks: int
    ) -> None:
        def one_layer(of: ModelShape) -> tuple[ModelShape, Tensor, list[Segment]]:
            size = num_blocks, len(backend.kv_layout(of))
            kv = torch.zeros(size, dtype=torch.float32, device=backend.device)
            return replace(of, num_layers=1), kv, segments

        super().__init__(*one_layer(shape), StateLayout())
        if shape.ring:
            self._ring = paged_attention(*one_layer(shape.ring))

    def attend(
        self,
        qkv: Tensor,
        layer: int,
        rotates: bool,
        query_norm: Tensor | None,
        key_norm: Tensor | None,
        in_ring: bool = False,
    ) -> Tensor:
        return super().attend(qkv, 0, rotates, query_norm, key_norm, in_ring)

    def _recur(self, step: Recurrence, rows: Tensor, offset: int, size: int) -> Tensor:
        parts = rows.split_with_sizes([len(segment.tokens) for segment in self._segments])
        return torch.cat([step(part, rows.new_zeros(size), len(part))[0] for part in parts])
