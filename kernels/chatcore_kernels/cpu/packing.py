"""Lays weights out in panels, as native/linear.h reads them."""

from __future__ import annotations

import contextlib
import mmap
import sys
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from chatcore_kernels.cpu.library import padded

_ARENA_BYTES = 256 << 20


@dataclass(frozen=True)
class PackedMatrix:
    panels: Tensor
    bias: Tensor | None
    num_inputs: int
    num_outputs: int
    is_gated: bool


class Packer:
    def __init__(self, dtype: torch.dtype, lanes: int) -> None:
        self._dtype = dtype
        self._lanes = lanes
        self._spare = torch.empty(0, dtype=torch.int32)

    def pack(self, weight: Tensor, bias: Tensor | None, is_gated: bool) -> PackedMatrix:
        columns = self._order_columns(_pad(weight.to(self._dtype), dim=1), is_gated)
        words = columns.contiguous().view(torch.int32).unflatten(0, (-1, 2 * self._lanes)).mT
        panels = self._allocate(words.numel()).view(words.shape).copy_(words)
        if bias is not None:
            bias = self._order_columns(bias.float()[:, None], is_gated).flatten().clone()
        num_outputs = len(weight) // 2 if is_gated else len(weight)
        return PackedMatrix(panels, bias, weight.shape[1], num_outputs, is_gated)

    def _order_columns(self, weight: Tensor, is_gated: bool) -> Tensor:
        if not is_gated:
            return _pad(weight, dim=0)
        halves = _pad(weight.unflatten(0, (2, -1)), dim=1)
        return halves.unflatten(1, (-1, self._lanes)).transpose(0, 1).flatten(0, 2)

    def _allocate(self, num_words: int) -> Tensor:
        if num_words > len(self._spare):
            self._spare = _huge_pages(max(4 * num_words, _ARENA_BYTES))
        words, self._spare = self._spare[:num_words], self._spare[num_words:]
        return words


def pack_vector(weight: Tensor) -> Tensor:
    return _pad(weight.float(), dim=0).clone()


def _pad(tensor: Tensor, dim: int) -> Tensor:
    missing = padded(tensor.shape[dim]) - tensor.shape[dim]
    later_dims = (0, 0) * (tensor.dim() - 1 - dim)
    return functional.pad(tensor, (*later_dims, 0, missing)) if missing else tensor


def _huge_pages(num_bytes: int) -> Tensor:
    """Every step reads all the weights, and small pages would cost a TLB miss each 4 KiB."""
    if sys.platform != "linux":
        return torch.empty(num_bytes // 4, dtype=torch.int32)
    memory = mmap.mmap(-1, num_bytes, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(memory, dtype=torch.int32)
