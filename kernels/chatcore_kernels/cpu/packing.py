"""Lays weights out in panels, as native/panels.h reads them."""

from __future__ import annotations

import contextlib
import mmap
import sys
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from chatcore_kernels.cpu.library import WEIGHT_TYPES, Kernels, Packing, padded
from chatcore_kernels.cpu.memory import address
from chatcore_kernels.formats import BFLOAT16, FLOAT32, NumberFormat

_ARENA_BYTES = 256 << 20


@dataclass(frozen=True)
class PackedMatrix:
    packer: Packer  # Another's panels may have another layout and size.
    panels: Tensor
    bias: Tensor | None
    num_inputs: int
    num_outputs: int
    is_gated: bool


class Packer:
    def __init__(self, kernels: Kernels, weights: NumberFormat) -> None:
        self._kernels = kernels
        self._weights = weights
        self._spare = torch.empty(0, dtype=torch.uint8)

    def pack(self, weight: Tensor, bias: Tensor | None, is_gated: bool) -> PackedMatrix:
        if weight.dim() != 2 or not weight.numel() or (is_gated and len(weight) % 2):
            raise ValueError(f"a weight of the shape {tuple(weight.shape)} is no such matrix")
        if bias is not None and bias.shape != weight.shape[:1]:
            raise ValueError(f"a bias of the shape {tuple(bias.shape)} does not match its matrix")
        source = (weight if weight.dtype == torch.bfloat16 else weight.float()).contiguous()
        num_outputs, num_inputs = len(weight) // (2 if is_gated else 1), weight.shape[1]
        rows = self._source_rows(num_outputs, is_gated)
        panel_bytes = self._kernels.panel_bytes(self._weights, num_inputs)
        panels = self._allocate(len(rows) // (2 * self._kernels.lanes) * panel_bytes)
        self._kernels.pack(
            Packing(
                weights=WEIGHT_TYPES[self._weights],
                source_type=WEIGHT_TYPES[BFLOAT16 if source.dtype == torch.bfloat16 else FLOAT32],
                num_inputs=num_inputs,
                num_columns=len(rows),
                source_rows=address(rows, torch.int32),
                source=address(source, source.dtype),
                panels=address(panels, torch.uint8),
            )
        )
        if bias is not None:
            bias = torch.where(rows < 0, 0, bias.float()[rows])
        return PackedMatrix(self, panels, bias, num_inputs, num_outputs, is_gated)

    def _source_rows(self, num_outputs: int, is_gated: bool) -> Tensor:
        """For each column of the panels, its row of the weight, or -1 for padding."""
        rows = torch.arange(num_outputs * (2 if is_gated else 1), dtype=torch.int32)
        padding = (0, padded(num_outputs) - num_outputs)
        halves = functional.pad(rows.view(-1, num_outputs), padding, value=-1)
        return halves.unflatten(1, (-1, self._kernels.lanes)).transpose(0, 1).flatten()

    def _allocate(self, num_bytes: int) -> Tensor:
        if num_bytes > len(self._spare):
            self._spare = huge_pages(max(num_bytes, _ARENA_BYTES))
        memory, self._spare = self._spare[:num_bytes], self._spare[num_bytes:]
        return memory


def pack_vector(weight: Tensor) -> Tensor:
    return functional.pad(weight.float(), (0, padded(len(weight)) - len(weight))).clone()


def huge_pages(num_bytes: int) -> Tensor:
    """Every step reads all the weights, and small pages would cost a TLB miss each 4 KiB."""
    if sys.platform != "linux":
        return torch.empty(num_bytes, dtype=torch.uint8)
    memory = mmap.mmap(-1, num_bytes, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(memory, dtype=torch.uint8)
