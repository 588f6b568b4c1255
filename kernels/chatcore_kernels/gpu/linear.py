"""Products with int8 and int4 matrices, read from the panels that the CPU kernels use too."""

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor

from chatcore_kernels.quantised import GROUP, PANEL_COLUMNS, QuantisedMatrix

_ROWS = 32


def multiply(rows: Tensor, matrix: QuantisedMatrix) -> Tensor:
    levels, scales = matrix.round_inputs(rows)
    panels = matrix.panels.view(torch.int32)
    products = rows.new_empty(len(rows), len(panels) * PANEL_COLUMNS)
    _multiply[triton.cdiv(len(rows), _ROWS), len(panels)](
        levels,
        scales,
        panels,
        products,
        len(rows),
        len(matrix.input_scales),
        panels.stride(0),
        BITS=int(matrix.format.bits),
        ROWS=_ROWS,
        COLUMNS=PANEL_COLUMNS,
        GROUP=GROUP,
        num_warps=8,
    )
    return matrix.in_output_order(products).contiguous()


@triton.jit(do_not_specialize=["num_rows", "depth", "panel_stride"])
def _multiply(
    levels: tl.tensor,
    scales: tl.tensor,
    panels: tl.tensor,
    products: tl.tensor,
    num_rows: tl.tensor,
    depth: tl.tensor,
    panel_stride: tl.tensor,
    BITS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    """Some rows against one panel. Sums are integers within a group."""
    PER_WORD: tl.constexpr = 32 // BITS
    HEADER: tl.constexpr = 2 if BITS == 4 else 1
    row, column = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    word, place = tl.arange(0, GROUP // PER_WORD), tl.arange(0, PER_WORD)[None, :, None]
    is_real, num_groups = row < num_rows, tl.cdiv(depth, GROUP)
    group = panels + tl.program_id(1).to(tl.int64) * panel_stride
    total = tl.full([ROWS, COLUMNS], 0, tl.float32)
    for index in range(0, num_groups):
        # Past the end of a short last group the activations are 0, so any weight will do.
        exists = index * GROUP + word[:, None] * PER_WORD < depth
        words = tl.load(group + (HEADER + word[:, None]) * COLUMNS + column, mask=exists, other=0)
        if BITS == 4:
            codes = (tl.load(group + COLUMNS + column)[None, :] >> (word[:, None] // 4 * 4)) & 15
            nibbles = (words[:, None, :] >> (place % 4 * 8 + place // 4 * 4)) & 15
            weights = (nibbles - 8) * tl.where(codes < 8, codes - 15, codes)[:, None, :]
        else:
            weights = (words[:, None, :] << (24 - place * 8)) >> 24
        own = row * num_groups + index
        inputs = tl.load(
            levels + own[:, None] * GROUP + tl.arange(0, GROUP), mask=is_real[:, None], other=0
        )
        sums = tl.dot(inputs, tl.reshape(weights, [GROUP, COLUMNS]).to(tl.int8), out_dtype=tl.int32)
        weight_scales = tl.load(group + column).to(tl.float32, bitcast=True)
        row_scales = tl.load(scales + own, mask=is_real, other=0.0)
        total += sums.to(tl.float32) * (row_scales[:, None] * weight_scales[None, :])
        group += (HEADER + GROUP // PER_WORD) * COLUMNS
    target = products + (row[:, None] * tl.num_programs(1) + tl.program_id(1)) * COLUMNS + column
    tl.store(target, total, mask=is_real[:, None])
