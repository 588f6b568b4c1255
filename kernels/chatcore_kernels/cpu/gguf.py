"""Lays a GGUF file's blocks out in panels, as native/gguf_panels.h reads them. No bit changes."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from chatcore_kernels.quantised import (
    GROUP,
    PANEL_COLUMNS,
    SUBGROUP,
    padded,
    round_to_int8,
    source_rows,
)

_WORD_BYTES = 4 * PANEL_COLUMNS


class BlockType(NamedTuple):
    number: int  # It is ggml's.
    num_inputs: int
    num_bytes: int


BLOCK_TYPES = {
    "Q4_0": BlockType(2, SUBGROUP, 18),
    "Q8_0": BlockType(8, SUBGROUP, 34),
    "Q4_K": BlockType(12, GROUP, 144),
    "Q6_K": BlockType(14, GROUP, 210),
}


class Blocks(NamedTuple):
    """Some rows of a matrix, as a GGUF file has them."""

    type: BlockType
    data: Tensor  # uint8 [rows, blocks, bytes]


class GgufMatrix(NamedTuple):
    """All runs but the last must fill their panels, and a gated matrix has only one."""

    runs: list[Blocks]
    num_inputs: int

    @property
    def num_rows(self) -> int:
        return sum(len(run.data) for run in self.runs)


def round_to_q8_0(weight: Tensor) -> Blocks:
    values = functional.pad(weight.float(), (0, -weight.shape[1] % SUBGROUP))
    levels, scales = round_to_int8(values.unflatten(1, (-1, SUBGROUP)))
    data = torch.cat([scales.half().view(torch.uint8), levels.view(torch.uint8)], 2)
    return Blocks(BLOCK_TYPES["Q8_0"], data)


def lay_out(
    matrix: GgufMatrix, is_gated: bool, allocate: Callable[[int], Tensor]
) -> tuple[Tensor, Tensor]:
    """Return the panels' bytes, and each panel's type and first word as int32 [panels, 2]."""
    *earlier, last = matrix.runs
    if any(is_gated or len(run.data) % PANEL_COLUMNS for run in earlier):
        raise ValueError("a panel would hold blocks of two types")
    rows = source_rows(matrix.num_rows // (1 + is_gated), is_gated).long()
    words, first_row = [], 0
    for run in matrix.runs:
        own = rows[first_row : None if run is last else first_row + len(run.data)] - first_row
        words.append(_as_words(run, own, matrix.num_inputs))
        first_row += len(run.data)
    panels, table, start = allocate(sum(each.nbytes for each in words)), [], 0
    for run, each in zip(matrix.runs, words, strict=True):
        num_panels, _, num_words = each.shape
        target = panels[start * _WORD_BYTES :][: each.nbytes].view(torch.int32)
        target.view(num_panels, num_words, PANEL_COLUMNS).copy_(each.transpose(1, 2))
        table += [(run.type.number, start + n * num_words) for n in range(num_panels)]
        start += num_panels * num_words
    return panels, torch.tensor(table, dtype=torch.int32)


def _as_words(run: Blocks, rows: Tensor, num_inputs: int) -> Tensor:
    """Return int32 [panels, columns, words]. A negative row is padding, as a block of zeros is."""
    _, block_inputs, block_bytes = run.type
    if run.data.shape[1:] != (-(-num_inputs // block_inputs), block_bytes):
        raise ValueError("a matrix's blocks do not have the size of its shape")
    data = run.data.index_select(0, rows.clamp(min=0))
    data[rows < 0] = 0
    if block_inputs == SUBGROUP:
        if missing := padded(num_inputs) // SUBGROUP - data.shape[1]:
            data = functional.pad(data, (0, 0, 0, missing))
        first, second = data.view(torch.int16).unflatten(1, (-1, 2)).unbind(2)
        data = torch.cat([first[..., :1], second[..., :1], first[..., 1:], second[..., 1:]], 2)
    elif block_bytes % 4:
        data = functional.pad(data, (0, 2))
    return data.flatten(1).view(torch.int32).unflatten(0, (-1, PANEL_COLUMNS))
