"""int8 and int4 matrices: their layout, which every back end reads, and their torch reference.

A matrix W is stored as rotate(W / input_scales), and its inputs x become rotate(x * input_scales),
which leaves the product as it was. native/byte_panels.h describes the bytes.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from chatcore_kernels.formats import INT4, NumberFormat

GROUP = 256
SUBGROUP = 32
PANEL_COLUMNS = 32
WIDTH_MULTIPLE = 64


class Levels(NamedTuple):
    """A weight is its level, times its subgroup's subscale in int4, times its group's scale."""

    levels: Tensor  # int8 [columns, inputs]; -8 to 7 in int4
    scales: Tensor  # float32 [columns, groups]
    subscales: Tensor | None  # int8 [columns, subgroups]; -15 to -8, or 8 to 15


@dataclass(frozen=True)
class QuantisedMatrix:
    format: NumberFormat
    panels: Tensor  # uint8 [panels, bytes]
    input_scales: Tensor  # float32 [padded inputs]; 0 in the padding
    num_inputs: int
    num_outputs: int
    is_gated: bool

    def __post_init__(self) -> None:
        num_columns, depth = padded(self.num_outputs) * (1 + self.is_gated), padded(self.num_inputs)
        size = num_columns // PANEL_COLUMNS, panel_bytes(self.format, depth)
        if self.panels.shape != size or self.input_scales.shape != (depth,):
            raise ValueError("a quantised matrix does not have the size of its shape")

    def to(self, device: torch.device) -> QuantisedMatrix:
        return replace(
            self, panels=self.panels.to(device), input_scales=self.input_scales.to(device)
        )

    def round_inputs(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return int8 levels [rows, groups, GROUP], and their scales [rows, groups, 1]."""
        depth = len(self.input_scales)
        turned = rotate(
            functional.pad(rows.float(), (0, depth - self.num_inputs)) * self.input_scales
        )
        return round_to_int8(functional.pad(turned, (0, -depth % GROUP)).unflatten(1, (-1, GROUP)))

    def multiply(self, rows: Tensor) -> Tensor:
        """The result has the gate's outputs before those of the up projection."""
        levels, scales = self.round_inputs(rows)
        inputs = (levels * scales).flatten(1)[:, : len(self.input_scales)]
        return self.in_output_order(inputs @ self._unpack(self.panels).T)

    def embed(self, tokens: Tensor) -> Tensor:
        """Look up rows of a matrix in int8. It reads only the rows that are asked for."""
        panels, columns = tokens.long() // PANEL_COLUMNS, tokens.long() % PANEL_COLUMNS
        words = self.panels.view(len(self.panels), -1, PANEL_COLUMNS, 4)[panels, :, columns]
        groups = words.flatten(1).split(4 + GROUP, dim=1)
        parts = [
            each[:, :4].contiguous().view(torch.float32) * each[:, 4:].view(torch.int8)
            for each in groups
        ]
        return (rotate(torch.cat(parts, 1)) * self.input_scales)[:, : self.num_inputs]

    def in_output_order(self, products: Tensor) -> Tensor:
        if self.is_gated:
            halves = products.unflatten(1, (-1, 2, PANEL_COLUMNS // 2)).transpose(1, 2).flatten(2)
            return halves[:, :, : self.num_outputs].flatten(1)
        return products[:, : self.num_outputs]

    def _unpack(self, panels: Tensor) -> Tensor:
        """Return float32 [columns, padded inputs]."""
        columns = (
            panels.unflatten(1, (-1, PANEL_COLUMNS, 4)).transpose(1, 2).flatten(2).flatten(0, 1)
        )
        parts = []
        for group in columns.split(panel_bytes(self.format, GROUP) // PANEL_COLUMNS, dim=1):
            scales = group[:, :4].contiguous().view(torch.float32)
            if self.format == INT4:
                codes = _nibbles(group[:, 4:8], 1).float()
                levels = (_nibbles(group[:, 8:], 4).float() - 8).unflatten(1, (-1, SUBGROUP))
                subscales = torch.where(codes < 8, codes - 15, codes)[:, : levels.shape[1], None]
                parts.append((levels * subscales).flatten(1) * scales)
            else:
                parts.append(group[:, 4:].view(torch.int8) * scales)
        return torch.cat(parts, 1)


def padded(width: int) -> int:
    return -(-width // WIDTH_MULTIPLE) * WIDTH_MULTIPLE


def panel_bytes(number_format: NumberFormat, depth: int) -> int:
    header, levels = (8, depth // 2) if number_format == INT4 else (4, depth)
    return PANEL_COLUMNS * (header * -(-depth // GROUP) + levels)


def source_rows(num_outputs: int, is_gated: bool, run: int = PANEL_COLUMNS // 2) -> Tensor:
    """Give each column of the panels its row of the weight, or -1 for padding.

    A gated matrix has `run` columns of the gate and of the up projection in turn.
    """
    rows = torch.arange(num_outputs * (2 if is_gated else 1), dtype=torch.int32)
    padding = (0, padded(num_outputs) - num_outputs)
    halves = functional.pad(rows.view(-1, num_outputs), padding, value=-1)
    return halves.unflatten(1, (-1, run)).transpose(0, 1).flatten()


def pack(rounded: Levels) -> Tensor:
    """Return the panels, as uint8 [panels, bytes]."""
    parts = []
    for index, levels in enumerate(rounded.levels.split(GROUP, dim=1)):
        parts.append(rounded.scales[:, index].clone().view(torch.uint8).view(-1, 4))
        if rounded.subscales is None:
            parts.append(levels.view(torch.uint8))
        else:
            own = rounded.subscales.split(GROUP // SUBGROUP, dim=1)[index]
            codes = torch.where(own < 0, own + 15, own)
            parts.append(_from_nibbles(functional.pad(codes, (0, 8 - codes.shape[1])), 1))
            parts.append(_from_nibbles(levels + 8, 4))
    words = torch.cat(parts, 1).view(torch.int32).unflatten(0, (-1, PANEL_COLUMNS))
    return words.transpose(1, 2).flatten(1).contiguous().view(torch.uint8)


def rotate(rows: Tensor) -> Tensor:
    """Apply the Hadamard transform to each group of the last dimension, as native/hadamard.h does."""
    whole = rows.shape[-1] // GROUP * GROUP
    parts = []
    for part in (rows[..., :whole], rows[..., whole:]):
        if width := part.shape[-1]:
            span = min(GROUP, width & -width)
            parts.append((part.reshape(-1, span) @ _hadamard(span, rows.device)).view(part.shape))
    return torch.cat(parts, -1) if len(parts) > 1 else parts[0]


def round_to_int8(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return levels, and one scale for each run of the last dimension."""
    scales = (values.abs().amax(-1, keepdim=True) + 1e-20) / 127
    return (values / scales).round().to(torch.int8), scales


@cache
def _hadamard(size: int, device: torch.device) -> Tensor:
    matrix = torch.ones(1, 1, dtype=torch.float32)
    while len(matrix) < size:
        matrix = torch.cat([torch.cat([matrix, matrix], 1), torch.cat([matrix, -matrix], 1)])
    return (matrix / size**0.5).to(device)


def _nibbles(packed: Tensor, run: int) -> Tensor:
    """The low nibbles of `run` bytes come before their high ones."""
    runs = packed.unflatten(1, (-1, run))
    return torch.cat([runs & 15, runs >> 4], 2).flatten(1)


def _from_nibbles(nibbles: Tensor, run: int) -> Tensor:
    low, high = nibbles.to(torch.uint8).unflatten(1, (-1, 2, run)).unbind(2)
    return (low | high << 4).flatten(1)
