"""A plain decoder's operations on Triton kernels. None reads a tensor's values on the host."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from chatcore_kernels.batch import BLOCK_TOKENS
from chatcore_kernels.contract import ModelShape
from chatcore_kernels.gpu.attention import attend
from chatcore_kernels.gpu.byte_kv import store_rounded
from chatcore_kernels.gpu.gate import activate
from chatcore_kernels.gpu.linear import multiply
from chatcore_kernels.gpu.metadata import Metadata
from chatcore_kernels.gpu.norm import add_and_normalise
from chatcore_kernels.gpu.rope import rotate_and_store
from chatcore_kernels.quantised import rotate
from chatcore_kernels.reference import TorchMatrix
from chatcore_kernels.reference_attention import view_pool


@dataclass
class _Residual:
    """Kept in float32. The latest product is added by the norm that reads it next."""

    summed: Tensor
    addend: Tensor | None


class Step:
    def __init__(
        self, shape: ModelShape, kv: Tensor, metadata: Metadata[Tensor], dtype: torch.dtype
    ) -> None:
        """Rows pass between the kernels as `dtype`."""
        self._epsilon = shape.norm_epsilon
        self._kv, self._kv_scales = view_pool(kv, shape)
        self._dtype = dtype
        self._metadata = metadata
        angles = metadata.positions[:, None] * shape.rope_frequencies
        self._rotation = angles.cos() * shape.rope_scale, angles.sin() * shape.rope_scale
        self._score_gain = shape.score_gain

    def embed(self, table: TorchMatrix) -> _Residual:
        embeddings = table.embed(self._metadata.tokens).to(self._dtype)
        return _Residual(torch.zeros_like(embeddings, dtype=torch.float32), embeddings)

    def project(self, rows: _Residual, norm: Tensor, matrix: TorchMatrix) -> Tensor:
        assert rows.addend is not None, "norms and products must alternate"
        rows.summed, normalised = add_and_normalise(rows.summed, rows.addend, norm, self._epsilon)
        rows.addend = None
        product = _linear(normalised, matrix)
        return activate(product) if matrix.is_gated else product

    def add_projection(self, residual: _Residual, rows: Tensor, matrix: TorchMatrix) -> _Residual:
        assert residual.addend is None, "norms and products must alternate"
        return _Residual(residual.summed, _linear(rows, matrix))

    def attend(
        self,
        qkv: Tensor,
        layer: int,
        rotates: bool,
        query_norm: Tensor | None,
        key_norm: Tensor | None,
        in_ring: bool = False,
    ) -> Tensor:
        assert not in_ring, "a model with windows runs on torch"
        kv, slots, norms = self._kv[:, layer], self._metadata.slots, (query_norm, key_norm)
        if self._kv_scales is None:
            queries = rotate_and_store(
                qkv, kv, slots, self._rotation, rotates, norms, self._epsilon
            )
            return self._attend(queries, kv, None)
        # The keys must be turned before they are rounded, so they pass through blocks of floats.
        staged, scales = (
            qkv.new_empty(-(-len(qkv) // BLOCK_TOKENS), *kv.shape[1:]),
            self._kv_scales[:, layer],
        )
        rows = torch.arange(len(qkv), dtype=slots.dtype, device=slots.device)
        queries = rotate_and_store(qkv, staged, rows, self._rotation, rotates, norms, self._epsilon)
        keys, values = staged.transpose(0, 1).flatten(1, 2)[:, : len(qkv)].float()
        store_rounded(torch.stack([rotate(keys), values], 1), kv, scales, slots)
        return self._attend(rotate(queries.float()).to(qkv.dtype), kv, scales)

    def scale(self, rows: _Residual, factor: float) -> _Residual:
        assert rows.addend is not None, "only embeddings are scaled"
        return _Residual(rows.summed * factor, rows.addend * factor)

    def keep_sampled(self, rows: _Residual | Tensor) -> _Residual | Tensor:
        def kept(tensor: Tensor) -> Tensor:
            return tensor.index_select(0, self._metadata.sampled_rows)

        if isinstance(rows, Tensor):
            return kept(rows)
        return _Residual(kept(rows.summed), None if rows.addend is None else kept(rows.addend))

    def _attend(self, queries: Tensor, kv: Tensor, scales: Tensor | None) -> Tensor:
        if self._score_gain != 1:
            queries = queries * self._score_gain
        return attend(queries, kv, scales, self._metadata).flatten(1)


def _linear(rows: Tensor, matrix: TorchMatrix) -> Tensor:
    if isinstance(matrix.weight, Tensor):
        return functional.linear(rows, matrix.weight, matrix.bias)
    product = multiply(rows, matrix.weight)
    return product if matrix.bias is None else product + matrix.bias
