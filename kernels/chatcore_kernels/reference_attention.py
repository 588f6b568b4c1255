"""Attention in torch, over KV that lies in the pool's blocks."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from chatcore_kernels.batch import BLOCK_TOKENS, Segment
from chatcore_kernels.contract import ModelShape
from chatcore_kernels.quantised import rotate, round_to_int8


def scales_start(shape: ModelShape) -> int:
    return -(-shape.num_kv_heads * shape.head_dim // 16) * 16


def view_pool(kv: Tensor, shape: ModelShape) -> tuple[Tensor, Tensor | None]:
    """Return [blocks, layers, 2, tokens, KV heads, head_dim], and in int8 each head's scale."""
    tokens, heads = kv.view(len(kv), shape.num_layers, 2, BLOCK_TOKENS, -1), shape.num_kv_heads
    numbers = tokens[..., : heads * shape.head_dim].unflatten(-1, (heads, -1))
    if kv.dtype != torch.int8:
        return numbers, None
    return numbers, tokens[..., scales_start(shape) :].view(torch.float32)[..., :heads, None]


def normalise(rows: Tensor, weight: Tensor | None, epsilon: float) -> Tensor:
    return rows if weight is None else functional.rms_norm(rows, weight.shape, weight, epsilon)


class TorchAttention:
    def __init__(
        self,
        shape: ModelShape,
        kv: Tensor,
        segments: list[Segment],
        tables: Sequence[Sequence[Sequence[int]]],
    ) -> None:
        """`tables` is [segment][block of tokens][group]. A block has `shape.num_layers` of a group."""
        self._shape = shape
        self._kv, self._kv_scales = view_pool(kv, shape)
        self._segments = segments
        self._tables = [torch.tensor(table, device=kv.device) for table in tables]
        positions = [torch.arange(each.start, each.end, device=kv.device) for each in segments]
        self._blocks = torch.cat(
            [table[own // BLOCK_TOKENS] for table, own in zip(self._tables, positions, strict=True)]
        )
        self._offsets = torch.cat(positions) % BLOCK_TOKENS
        angles = torch.cat(list(map(self._angles, segments, positions)))[:, None]
        self._cos, self._sin = angles.cos() * shape.rope_scale, angles.sin() * shape.rope_scale

    def attend(
        self,
        qkv: Tensor,
        layer: int,
        rotates: bool,
        query_norm: Tensor | None,
        key_norm: Tensor | None,
    ) -> Tensor:
        shape = self._shape
        group, layer = divmod(layer, shape.num_layers)
        heads = qkv.unflatten(1, (-1, shape.head_dim))
        if heads.shape[1] > shape.num_heads:
            keys, values = heads[:, shape.num_heads :].chunk(2, dim=1)
            if shape.normalises_values:
                values = functional.rms_norm(values, [shape.head_dim], eps=shape.norm_epsilon)
            for part, stored in enumerate((self._finish(keys, key_norm, rotates), values)):
                place = self._blocks[:, group], layer, part, self._offsets
                if self._kv_scales is not None:
                    stored, self._kv_scales[place] = round_to_int8(stored)
                self._kv[place] = stored.to(self._kv.dtype)
        queries = self._finish(heads[:, : shape.num_heads], query_norm, rotates)
        parts = queries.split_with_sizes([len(segment.tokens) for segment in self._segments])
        return torch.cat(
            [
                self._attend_segment(part, segment, table[:, group], layer)
                for part, segment, table in zip(parts, self._segments, self._tables, strict=True)
            ]
        )

    def _attend_segment(
        self, queries: Tensor, segment: Segment, table: Tensor, layer: int
    ) -> Tensor:
        """[tokens, heads, head_dim] to [tokens, heads * head_dim]."""
        window = self._shape.window or segment.end
        skipped = max(0, segment.start + 1 - window) // BLOCK_TOKENS
        stored = self._kv[table[skipped:], layer].float()
        if self._kv_scales is not None:
            stored *= self._kv_scales[table[skipped:], layer]
        positions = torch.arange(skipped * BLOCK_TOKENS, segment.end, device=queries.device)
        keys, values = stored.transpose(0, 1).flatten(1, 2)[:, : len(positions)]
        distances = positions[-len(queries) :, None] - positions
        output = functional.scaled_dot_product_attention(
            queries.transpose(0, 1)[None],
            keys.transpose(0, 1)[None],
            values.transpose(0, 1)[None],
            attn_mask=(distances >= 0) & (distances < window),
            scale=self._shape.score_gain * self._shape.head_dim**-0.5,
            enable_gqa=True,
        )
        return output[0].transpose(0, 1).flatten(1)

    def _angles(self, segment: Segment, positions: Tensor) -> Tensor:
        long = self._shape.long_rope
        frequencies = long.frequencies if long and segment.is_long else self._shape.rope_frequencies
        return positions[:, None] * frequencies.to(positions.device)

    def _finish(self, heads: Tensor, norm: Tensor | None, rotates: bool) -> Tensor:
        heads = normalise(heads, norm, self._shape.norm_epsilon)
        if rotates:
            cos, sin, half = self._cos, self._sin, self._cos.shape[-1]
            first, second, rest = heads.tensor_split([half, 2 * half], dim=-1)
            heads = torch.cat([first * cos - second * sin, second * cos + first * sin, rest], -1)
        return heads if self._kv_scales is None else rotate(heads)
