"""Lays weights out in panels, as native/panels.h reads them. Quantised ones are used in place."""

from __future__ import annotations

import contextlib
import mmap
import sys
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from chatcore_kernels.cpu.gguf import GgufMatrix, lay_out, round_to_q8_0
from chatcore_kernels.cpu.library import NUMBER_TYPES, Kernels, Packing
from chatcore_kernels.cpu.memory import address
from chatcore_kernels.formats import BFLOAT16, FLOAT32, GGUF, NumberFormat
from chatcore_kernels.quantised import QuantisedMatrix, padded, source_rows
from chatcore_kernels.rounding import quantise

_ARENA_BYTES = 256 << 20
Weight = Tensor | QuantisedMatrix | GgufMatrix


@dataclass(frozen=True)
class PackedMatrix:
    packer: Packer  # Another's panels may have another layout and size.
    format: NumberFormat
    panels: Tensor
    bias: Tensor | None
    num_inputs: int
    num_outputs: int
    is_gated: bool
    input_scales: Tensor | None = None
    gguf_panels: Tensor | None = None


class Packer:
    def __init__(self, kernels: Kernels, weights: NumberFormat) -> None:
        self._kernels = kernels
        self._weights = weights
        self._spare = torch.empty(0, dtype=torch.uint8)

    def pack(self, weight: Weight, bias: Tensor | None, is_gated: bool) -> PackedMatrix:
        if isinstance(weight, Tensor):
            if weight.dim() != 2 or not weight.numel() or (is_gated and len(weight) % 2):
                raise ValueError(f"a weight of the shape {tuple(weight.shape)} is no such matrix")
            if not self._weights.is_quantised:
                return self._pack_floats(weight, bias, is_gated)
            if self._weights == GGUF:
                weight = GgufMatrix([round_to_q8_0(weight)], weight.shape[1])
            else:
                weight = quantise(weight, self._weights, is_gated)
        if isinstance(weight, GgufMatrix):
            return self._pack_gguf(weight, bias, is_gated)
        if not self._weights.is_quantised or weight.is_gated != is_gated:
            raise ValueError("a quantised matrix is not of the kind that is needed")
        bias = _in_column_order(bias, source_rows(weight.num_outputs, is_gated))
        sizes = weight.num_inputs, weight.num_outputs, is_gated
        return PackedMatrix(self, weight.format, weight.panels, bias, *sizes, weight.input_scales)

    def _pack_gguf(self, matrix: GgufMatrix, bias: Tensor | None, is_gated: bool) -> PackedMatrix:
        if self._weights != GGUF:
            raise ValueError("a GGUF file's blocks need a back end of their own")
        num_outputs = matrix.num_rows // (1 + is_gated)
        panels, table = lay_out(matrix, is_gated, self._allocate)
        bias = _in_column_order(bias, source_rows(num_outputs, is_gated))
        sizes = matrix.num_inputs, num_outputs, is_gated
        return PackedMatrix(self, GGUF, panels, bias, *sizes, gguf_panels=table)

    def _pack_floats(self, weight: Tensor, bias: Tensor | None, is_gated: bool) -> PackedMatrix:
        source = (weight if weight.dtype == torch.bfloat16 else weight.float()).contiguous()
        num_outputs, num_inputs = len(weight) // (2 if is_gated else 1), weight.shape[1]
        rows = source_rows(num_outputs, is_gated, self._kernels.lanes)
        bias = _in_column_order(bias, rows)
        panel_bytes = self._kernels.panel_bytes(self._weights, num_inputs)
        panels = self._allocate(len(rows) // (2 * self._kernels.lanes) * panel_bytes)
        self._kernels.pack(
            Packing(
                weights=NUMBER_TYPES[self._weights],
                source_type=NUMBER_TYPES[BFLOAT16 if source.dtype == torch.bfloat16 else FLOAT32],
                num_inputs=num_inputs,
                num_columns=len(rows),
                source_rows=address(rows, torch.int32),
                source=address(source, source.dtype),
                panels=address(panels, torch.uint8),
            )
        )
        return PackedMatrix(self, self._weights, panels, bias, num_inputs, num_outputs, is_gated)

    def _allocate(self, num_bytes: int) -> Tensor:
        if num_bytes > len(self._spare):
            self._spare = huge_pages(max(num_bytes, _ARENA_BYTES))
        memory, self._spare = self._spare[:num_bytes], self._spare[num_bytes:]
        return memory


def _in_column_order(bias: Tensor | None, rows: Tensor) -> Tensor | None:
    if bias is not None and bias.shape != (int(rows.max()) + 1,):
        raise ValueError(f"a bias of the shape {tuple(bias.shape)} does not match its matrix")
    return None if bias is None else torch.where(rows < 0, 0, bias.float()[rows])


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
