"""Stores keys and values in int8, with a scale for each token and head."""

from __future__ import annotations

import triton
import triton.language as tl
from torch import Tensor

from chatcore_kernels.batch import BLOCK_TOKENS
from chatcore_kernels.quantised import round_to_int8


def store_rounded(heads: Tensor, kv: Tensor, kv_scales: Tensor, slots: Tensor) -> None:
    """`heads` is [rows, 2, KV heads, head_dim]. A row with a negative slot stores nothing."""
    levels, scales = round_to_int8(heads)
    _store[len(heads), 2 * heads.shape[2]](
        levels.contiguous(),
        scales.contiguous(),
        kv,
        kv_scales,
        slots,
        kv.stride(0),
        kv.stride(2),
        BLOCK_TOKENS=BLOCK_TOKENS,
        HEAD_DIM=heads.shape[3],
        num_warps=1,
    )


@triton.jit
def _store(
    levels: tl.tensor,
    scales: tl.tensor,
    kv: tl.tensor,
    kv_scales: tl.tensor,
    slots: tl.tensor,
    block_stride: tl.tensor,
    token_stride: tl.tensor,
    BLOCK_TOKENS: tl.constexpr,
    HEAD_DIM: tl.constexpr,
) -> None:
    slot = tl.load(slots + tl.program_id(0))
    if slot < 0:
        return
    num_heads, dims = tl.num_programs(1) // 2, tl.arange(0, HEAD_DIM)
    source, head = tl.program_id(0) * 2 * num_heads + tl.program_id(1), tl.program_id(1) % num_heads
    token = tl.program_id(1) // num_heads * BLOCK_TOKENS + slot % BLOCK_TOKENS
    start = (slot // BLOCK_TOKENS).to(tl.int64) * block_stride + token * token_stride
    tl.store(kv + start + head * HEAD_DIM + dims, tl.load(levels + source * HEAD_DIM + dims))
    tl.store(kv_scales + start // 4 + head, tl.load(scales + source))
