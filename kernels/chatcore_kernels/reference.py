"""The torch back end: what the kernels are tested against, and what runs where they cannot."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from chatcore_kernels.batch import BLOCK_TOKENS, Segment, flatten
from chatcore_kernels.contract import Forward, ModelShape, Program
from chatcore_kernels.formats import INT8, NumberFormat
from chatcore_kernels.quantised import QuantisedMatrix, rotate, round_to_int8
from chatcore_kernels.rounding import quantise

# Most CPUs multiply bfloat16 slowly in torch: from this many rows, widening the matrix pays.
_WIDEN_FROM_ROWS = 8


@dataclass(frozen=True)
class TorchMatrix:
    weight: Tensor | QuantisedMatrix
    bias: Tensor | None
    is_gated: bool

    def multiply(self, rows: Tensor) -> Tensor:
        if isinstance(self.weight, Tensor):
            widens = rows.is_cpu and len(rows) >= _WIDEN_FROM_ROWS
            weight = self.weight.float() if widens else self.weight
            product = functional.linear(rows.to(weight.dtype), weight).float()
        else:
            product = self.weight.multiply(rows)
        if self.bias is not None:
            product += self.bias
        if self.is_gated:
            gate, up = product.chunk(2, dim=-1)
            return functional.silu(gate) * up
        return product

    def embed(self, tokens: Tensor) -> Tensor:
        weight = self.weight
        return (
            weight.index_select(0, tokens) if isinstance(weight, Tensor) else weight.embed(tokens)
        )


class TorchBackend:
    name = "torch"

    def __init__(
        self,
        floats: NumberFormat,
        device: torch.device,
        quantised: NumberFormat | None = None,
        kv_bits: int | None = None,
    ) -> None:
        """Weights are `floats` unless they are `quantised`, and KV unless it has 8 bits."""
        self.floats = floats
        self.weights = quantised or floats
        self.kv_format = INT8 if (kv_bits or (8 if quantised else 0)) == 8 else floats
        self.dtype = getattr(torch, floats.name)
        self.kv_dtype = getattr(torch, self.kv_format.name)
        self.arithmetic = f"{self.weights.name} by {floats.name} with {self.kv_format.name} KV"
        self.device = device
        self.is_gpu = device.type == "cuda"

    def matrix(self, weight: Tensor | QuantisedMatrix, bias: Tensor | None = None) -> TorchMatrix:
        return self._take_matrix(weight, bias, is_gated=False)

    def gated_matrix(
        self, weight: Tensor | QuantisedMatrix, bias: Tensor | None = None
    ) -> TorchMatrix:
        return self._take_matrix(weight, bias, is_gated=True)

    def vector(self, weight: Tensor) -> Tensor:
        return weight.to(self.device, torch.float32, copy=True)

    def kv_layout(self, shape: ModelShape) -> Tensor:
        """A layer is [keys or values][token][KV head][head_dim]. In int8, scales end each token."""
        width = shape.num_kv_heads * shape.head_dim
        if self.kv_format == INT8:
            width = scales_start(shape) + -(-shape.num_kv_heads // 4) * 16
        return torch.arange(BLOCK_TOKENS).repeat_interleave(width).repeat(2)

    def compile(self, forward: Forward, shape: ModelShape, kv: Tensor) -> Program:
        def run(segments: list[Segment]) -> Tensor:
            logits: Tensor = forward(TorchStep(shape, kv, segments))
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

    def _take_matrix(
        self, weight: Tensor | QuantisedMatrix, bias: Tensor | None, is_gated: bool
    ) -> TorchMatrix:
        if isinstance(weight, Tensor) and not self.weights.is_quantised:
            weight = weight.to(self.device, self.dtype, copy=True)
        elif isinstance(weight, Tensor):
            weight = quantise(weight, self.weights, is_gated).to(self.device)
        else:
            weight = weight.to(self.device)
        return TorchMatrix(weight, None if bias is None else self.vector(bias), is_gated)


def scales_start(shape: ModelShape) -> int:
    return -(-shape.num_kv_heads * shape.head_dim // 16) * 16


def view_pool(kv: Tensor, shape: ModelShape) -> tuple[Tensor, Tensor | None]:
    """Return [blocks, layers, 2, tokens, KV heads, head_dim], and in int8 each head's scale."""
    tokens, heads = kv.view(len(kv), shape.num_layers, 2, BLOCK_TOKENS, -1), shape.num_kv_heads
    numbers = tokens[..., : heads * shape.head_dim].unflatten(-1, (heads, -1))
    if kv.dtype != torch.int8:
        return numbers, None
    return numbers, tokens[..., scales_start(shape) :].view(torch.float32)[..., :heads, None]


class TorchStep:
    """Runs each operation at once, on float32 rows [tokens, width]."""

    def __init__(self, shape: ModelShape, kv: Tensor, segments: list[Segment]) -> None:
        def upload(values: list[int]) -> Tensor:
            return torch.tensor(values, dtype=torch.long, device=kv.device)

        batch = flatten(segments)
        self._shape = shape
        self._kv, self._kv_scales = view_pool(kv, shape)
        self._segments = segments
        self._tables = [upload(segment.blocks_in_use) for segment in segments]
        self._tokens = upload(batch.tokens)
        self._sampled_rows = upload(batch.sampled_rows)
        slots = upload(batch.slots)
        self._blocks, self._offsets = slots // BLOCK_TOKENS, slots % BLOCK_TOKENS
        angles = upload(batch.positions)[:, None, None] * shape.rope_frequencies.to(kv.device)
        self._cos, self._sin = angles.cos(), angles.sin()

    def embed(self, table: TorchMatrix) -> Tensor:
        return table.embed(self._tokens).float()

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
        if self._kv_scales is not None:
            queries, keys = rotate(queries), rotate(keys)
        for part, heads in enumerate((keys, values)):
            place = self._blocks, layer, part, self._offsets
            if self._kv_scales is not None:
                heads, self._kv_scales[place] = round_to_int8(heads)
            self._kv[place] = heads.to(self._kv.dtype)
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
        stored = self._kv[table, layer].float()
        if self._kv_scales is not None:
            stored *= self._kv_scales[table, layer]
        keys, values = stored.transpose(0, 1).flatten(1, 2)[:, : segment.end]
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
