"""Paged attention over a work list, and the merge of its partial results.

Prefill, split-KV decode, drafts and shared prefixes differ only in their items. Head counts are
run-time values, so one compiled kernel serves every model of a head size.
"""

from __future__ import annotations

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from chatcore_kernels.batch import BLOCK_TOKENS
from chatcore_kernels.gpu.metadata import NARROW_HEADS, WIDE_HEADS, Metadata

# A block's id is loaded before its keys, so five stages keep two blocks on their way.
_STAGES = 5
_PARTS_PER_TURN = 16
_MERGED_ELEMENTS = 512
# Below any score, but finite, so that a query which sees no key gives no NaN.
_LOWEST = tl.constexpr(-1e30)


def attend(
    queries: Tensor, kv: Tensor, kv_scales: Tensor | None, metadata: Metadata[Tensor]
) -> Tensor:
    """`queries` and the result are [rows, heads, head_dim].

    `kv` is one layer of the pool: [blocks, 2, BLOCK_TOKENS, KV heads, head_dim]. In int8 it has
    `kv_scales`, which are float32 in the same memory.
    """
    num_rows, num_heads, head_dim = queries.shape
    num_kv_heads, num_parts = kv.shape[3], len(metadata.query_parts)
    partials = queries.new_empty(num_parts, num_heads, head_dim, dtype=torch.float32)
    log_sums = queries.new_empty(num_parts, num_heads, dtype=torch.float32)
    for items, heads in (metadata.wide_items, WIDE_HEADS), (metadata.narrow_items, NARROW_HEADS):
        if len(items):
            _attend[num_kv_heads, len(items)](
                queries,
                kv,
                kv_scales,
                partials,
                log_sums,
                items,
                metadata.blocks,
                metadata.query_rows,
                metadata.query_parts,
                metadata.positions,
                kv.stride(0),
                kv.stride(2),
                num_kv_heads,
                num_heads // num_kv_heads,
                math.log2(math.e) / math.sqrt(head_dim),
                ITEM_FIELDS=items.shape[1],
                BLOCK_TOKENS=BLOCK_TOKENS,
                HEAD_DIM=head_dim,
                HEADS=heads,
                # Widening 8-bit KV takes registers, of which a wide tile on four warps has none left.
                num_warps=8 if kv_scales is not None and heads == WIDE_HEADS else 4,
                num_stages=_STAGES,
            )
    output, heads = torch.empty_like(queries), _MERGED_ELEMENTS // head_dim
    _merge[(triton.cdiv(num_rows * num_heads, heads),)](
        partials,
        log_sums,
        output,
        metadata.part_starts,
        num_rows,
        num_heads,
        HEAD_DIM=head_dim,
        HEADS=heads,
        PARTS=_PARTS_PER_TURN,
        num_warps=8,
    )
    return output


@triton.jit(do_not_specialize=["num_kv_heads", "group"])
def _attend(
    queries: tl.tensor,
    kv: tl.tensor,
    kv_scales: tl.tensor | None,
    partials: tl.tensor,
    log_sums: tl.tensor,
    items: tl.tensor,
    blocks: tl.tensor,
    query_rows: tl.tensor,
    query_parts: tl.tensor,
    positions: tl.tensor,
    block_stride: tl.tensor,
    token_stride: tl.tensor,
    num_kv_heads: tl.tensor,
    group: tl.tensor,
    scale: tl.tensor,
    ITEM_FIELDS: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    HEADS: tl.constexpr,
) -> None:
    """One item against one KV head. Logarithms and powers have the base 2."""
    item = items + tl.program_id(1) * ITEM_FIELDS
    num_queries = tl.load(item + 1)
    if num_queries == 0:
        return
    first_query, first_block = tl.load(item), tl.load(item + 2)
    num_blocks, start_position = tl.load(item + 3), tl.load(item + 4)
    kv_head, num_heads = tl.program_id(0), num_kv_heads * group

    # The query heads that share this KV head are packed as the rows of one product.
    packed, dims = tl.arange(0, HEADS), tl.arange(0, HEAD_DIM)
    is_real = packed < num_queries * group
    query, head = first_query + packed // group, kv_head * group + packed % group
    row = tl.load(query_rows + query, mask=is_real, other=0)
    position = tl.load(positions + row, mask=is_real, other=-1)
    query_places = (row * num_heads + head)[:, None] * HEAD_DIM + dims[None, :]
    query_tile = tl.load(queries + query_places, mask=is_real[:, None], other=0.0)
    num_visible = tl.minimum(position + 1 - start_position, num_blocks * BLOCK_TOKENS)
    num_keys = tl.max(num_visible, 0)

    highest = tl.full([HEADS], _LOWEST, tl.float32)
    total = tl.full([HEADS], 0, tl.float32)
    weighted = tl.full([HEADS, HEAD_DIM], 0, tl.float32)
    tokens = tl.arange(0, BLOCK_TOKENS)
    within = tokens[:, None] * token_stride + kv_head * HEAD_DIM + dims[None, :]
    for index in range(0, (num_keys + BLOCK_TOKENS - 1) // BLOCK_TOKENS):
        key = index * BLOCK_TOKENS + tokens
        # What lies past the last key may be NaN, which a weight of 0 would not cancel.
        is_written = key[:, None] < num_keys
        start = tl.load(blocks + first_block + index).to(tl.int64) * block_stride
        block = kv + start
        keys = tl.load(block + within, mask=is_written, other=0.0)
        values = tl.load(block + BLOCK_TOKENS * token_stride + within, mask=is_written, other=0.0)
        if kv_scales is not None:
            own = kv_scales + (start + tokens[:, None] * token_stride) // 4 + kv_head
            keys = (keys * tl.load(own, mask=is_written, other=0.0)).to(query_tile.dtype)
            own += BLOCK_TOKENS * token_stride // 4
            values = (values * tl.load(own, mask=is_written, other=0.0)).to(query_tile.dtype)
        scores = tl.dot(query_tile, tl.trans(keys)) * scale
        scores = tl.where(key[None, :] < num_visible[:, None], scores, float("-inf"))
        new_highest = tl.maximum(highest, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - new_highest[:, None]), tl.exp2(highest - new_highest)
        total = total * decay + tl.sum(weights, 1)
        weighted = tl.dot(weights.to(values.dtype), values, weighted * decay[:, None])
        highest = new_highest

    total = tl.where(total == 0, 1.0, total)
    part = tl.load(query_parts + query, mask=is_real, other=0) * num_heads + head
    part_places = part[:, None] * HEAD_DIM + dims[None, :]
    tl.store(partials + part_places, weighted / total[:, None], mask=is_real[:, None])
    tl.store(log_sums + part, highest + tl.log2(total), mask=is_real)


@triton.jit(do_not_specialize=["num_rows", "num_heads"])
def _merge(
    partials: tl.tensor,
    log_sums: tl.tensor,
    output: tl.tensor,
    part_starts: tl.tensor,
    num_rows: tl.tensor,
    num_heads: tl.tensor,
    HEAD_DIM: tl.constexpr,
    HEADS: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """Weighs each part of a row's head by its share of the softmax's sum."""
    index, dims = tl.program_id(0) * HEADS + tl.arange(0, HEADS), tl.arange(0, HEAD_DIM)
    row, head = index // num_heads, index % num_heads
    is_real = row < num_rows
    first_part = tl.load(part_starts + row, mask=is_real, other=0)
    num_parts = tl.load(part_starts + row + 1, mask=is_real, other=0) - first_part

    highest = tl.full([HEADS], _LOWEST, tl.float32)
    total = tl.full([HEADS], 0, tl.float32)
    weighted = tl.full([HEADS, HEAD_DIM], 0, tl.float32)
    for start in range(0, tl.max(num_parts, 0), PARTS):
        number = start + tl.arange(0, PARTS)[None, :]
        exists = number < num_parts[:, None]
        part = (first_part[:, None] + number) * num_heads + head[:, None]
        logs = tl.load(log_sums + part, mask=exists, other=float("-inf"))
        places = part[:, :, None] * HEAD_DIM + dims[None, None, :]
        parts = tl.load(partials + places, mask=exists[:, :, None], other=0.0)
        new_highest = tl.maximum(highest, tl.max(logs, 1))
        weights, decay = tl.exp2(logs - new_highest[:, None]), tl.exp2(highest - new_highest)
        total = total * decay + tl.sum(weights, 1)
        weighted = weighted * decay[:, None] + tl.sum(parts * weights[:, :, None], 1)
        highest = new_highest

    merged = weighted / tl.where(total == 0, 1.0, total)[:, None]
    tl.store(output + index[:, None] * HEAD_DIM + dims[None, :], merged, mask=is_real[:, None])
