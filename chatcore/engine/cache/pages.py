"""Memory that takes room only once it is written, and can be handed back. Linux alone does it."""

from __future__ import annotations

import ctypes
import mmap
import sys

import torch

_MADV_POPULATE_WRITE = 23
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None


def allocate(num_bytes: int) -> torch.Tensor:
    """Its own mapping, since malloc would keep the memory after it is freed."""
    if sys.platform != "linux":
        return torch.empty(num_bytes, dtype=torch.uint8)
    return torch.frombuffer(mmap.mmap(-1, num_bytes, flags=mmap.MAP_PRIVATE), dtype=torch.uint8)


def populate(memory: torch.Tensor) -> None:
    """Before it is filled: one call costs less than a fault for each page."""
    _advise(memory, _MADV_POPULATE_WRITE)


def hand_back(memory: torch.Tensor) -> None:
    """Its content is lost."""
    if sys.platform == "linux":
        _advise(memory, mmap.MADV_DONTNEED)


def _advise(memory: torch.Tensor, advice: int) -> None:
    """For its whole pages. Unlike mmap's own method, this releases the GIL."""
    start = -(-memory.data_ptr() // mmap.PAGESIZE) * mmap.PAGESIZE
    end = (memory.data_ptr() + memory.nbytes) // mmap.PAGESIZE * mmap.PAGESIZE
    if _libc and memory.is_cpu and start < end:
        _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), advice)
