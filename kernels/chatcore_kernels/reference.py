"""The torch back end: what the kernels are tested against, and what runs where they cannot."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from chatcore_kernels.batch import BLOCK_TOKENS, Segment, flatten
from chatcore_kernels.contract import Forward, ModelShape, Program
from chatcore_kernels.formats import NumberFormat

# Most CPUs multiply bfloat16 slowly in torch: from this many rows, widening the matrix pays.
_WIDEN_FROM_ROWS = 8


@dataclass(frozen=True)
class TorchMatrix:
    weight: Tensor
    bias: Tensor | None
    is_gated: bool

    def multiply(self, rows: Tensor) -> Tensor:
        widens = rows.is_cpu and len(rows) >= _WIDEN_FROM_ROWS
        weight = self.weight.float() if widens else self.weight
        product = functional.linear(rows.to(weight.dtype), weight).float()
        if self.bias is not None:
            product += self.bias
        if self.is_gated:
            gate, up = product.chunk(2, dim=-1)
            return functional.silu(gate) * up
        return product


class TorchBackend:
    name = "torch"

    def __init__(self, weights: NumberFormat, device: torch.device) -> None:
        self.weights = self.kv_format = weights
        self.dtype = self.kv_dtype = getattr(torch, weights.name)
        self.arithmetic = weights.name
        self.device = device
        self.is_gpu = device.type == "cuda"

    def matrix(self, weight: Tensor, bias: Tensor | None = None) -> TorchMatrix:
        return self._take_matrix(weight, bias, is_gated=False)

    def gated_matrix(self, weight: Tensor, bias: Tensor | None = None) -> TorchMatrix:
        return self._take_matrix(weight, bias, is_gated=True)

    def vector(self, weight: Tensor) -> Tensor:
        return weight.to(self.device, torch.float32, copy=True)

    def kv_layout(self, shape: ModelShape) -> Tensor:
        return (
            torch.arange(BLOCK_TOKENS)
            .repeat_interleave(shape.num_kv_heads * shape.head_dim)
            .repeat(2)
        )

    def compile(self, forward: Forward, shape: ModelShape, kv: Tensor) -> Program:
        def run(segments: list[Segment]) -> Tensor:
            logits: Tensor = forward(_Step(shape, kv, segments))
            return logits

        return run

    def gather_blocks(self, kv: Tensor, shape: ModelShape, picks: Tensor, out: Tensor) -> None:
        """Lines up in `out` the blocks of `picks`: int32 [blocks, (block, number of tokens)].

        Each is zeroed past its tokens: the rest is left over from other chats.
        """
        torch.index_select(kv, 0, picks[:, 0], out=out)
        is_unused = torch.arange(BLOCK_TOKENS, device=kv.device) >= picks[:, 1:]
        by_token = out.view(len(out), 2 * shape.num_layers, BLOCK_TOKENS, -1)
        by_token.masked_fill_(is_unused[:, None, :, None], 0)

    def scatter_blocks(self, kv: Tensor, blocks: Tensor, source: Tensor) -> None:
        """Puts each row of `source` into its one of the int32 `blocks`."""
        kv.index_copy_(0, blocks.long(), source)

    def _take_matrix(self, weight: Tensor, bias: Tensor | None, is_gated: bool) -> TorchMatrix:
        weight = weight.to(self.device, self.dtype, copy=True)
        return TorchMatrix(weight, None if bias is None else self.vector(bias), is_gated)


class _Step:
    """Runs each operation at once, on float32 rows [tokens, width]."""

    def __init__(self, shape: ModelShape, kv: Tensor, segments: list[Segment]) -> None:
        def upload(values: list[int]) -> Tensor:
            return torch.tensor(values, dtype=torch.long, device=kv.device)

        batch = flatten(segments)
        self._shape = shape
        self._kv = kv.view(
            -1, shape.num_layers, 2, BLOCK_TOKENS, shape.num_kv_heads, shape.head_dim
        )
        self._segments = segments
        self._tables = [upload(segment.blocks_in_use) for segment in segments]
        self._tokens = upload(batch.tokens)
        self._sampled_rows = upload(batch.sampled_rows)
        slots = upload(batch.slots)
        self._blocks, self._offsets = slots // BLOCK_TOKENS, slots % BLOCK_TOKENS
        angles = upload(batch.positions)[:, None, None] * shape.rope_frequencies.to(kv.device)
        self._cos, self._sin = angles.cos(), angles.sin()

    def embed(self, table: TorchMatrix) -> Tensor:
        return table.weight[self._tokens].float()

    def project(self, rows: Tensor, norm: Tensor, matrix: TorchMatrix) -> Tensor:
        return matrix.multiply(self._normalise(rows, norm))

    def add_projection(self, residual: Tensor, rows: Tensor, matrix: TorchMatrix) -> Tensor:
        return residual + matrix.multiply(rows)

    def attend(
        self,
        qkv: Tensor,
        layer: int,
        rotates: bool,
        query_norm: Tensor | None,
        key_norm: Tensor | None,
    ) -> Tensor:
        shape = self._shape
        heads = qkv.unflatten(1, (-1, shape.head_dim))
        queries, keys, values = heads.split_with_sizes(
            [shape.num_heads, shape.num_kv_heads, shape.num_kv_heads], dim=1
        )
        queries, keys = self._normalise(queries, query_norm), self._normalise(keys, key_norm)
        if rotates:
            queries, keys = self._rotate(queries), self._rotate(keys)
        self._kv[self._blocks, layer, 0, self._offsets] = keys.to(self._kv.dtype)
        self._kv[self._blocks, layer, 1, self._offsets] = values.to(self._kv.dtype)
        parts = queries.split_with_sizes([len(segment.tokens) for segment in self._segments])
        return torch.cat(
            [
                self._attend_segment(part, segment, table, layer)
                for part, segment, table in zip(parts, self._segments, self._tables, strict=True)
            ]
        )

    def keep_sampled(self, rows: Tensor) -> Tensor:
        return rows[self._sampled_rows]

    def _attend_segment(
        self, queries: Tensor, segment: Segment, table: Tensor, layer: int
    ) -> Tensor:
        """[tokens, heads, head_dim] to [tokens, heads * head_dim]."""
        keys, values = (
            self._kv[table, layer, part].flatten(0, 1)[: segment.end].float() for part in (0, 1)
        )
        positions = torch.arange(segment.end, device=queries.device)
        output = functional.scaled_dot_product_attention(
            queries.transpose(0, 1)[None],
            keys.transpose(0, 1)[None],
            values.transpose(0, 1)[None],
            attn_mask=positions <= positions[segment.start :, None],
            enable_gqa=True,
        )
        return output[0].transpose(0, 1).flatten(1)

    def _normalise(self, rows: Tensor, weight: Tensor | None) -> Tensor:
        if weight is None:
            return rows
        return functional.rms_norm(rows, weight.shape, weight, self._shape.norm_epsilon)

    def _rotate(self, heads: Tensor) -> Tensor:
        first, second = heads.chunk(2, dim=-1)
        cos, sin = self._cos, self._sin
        return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)
