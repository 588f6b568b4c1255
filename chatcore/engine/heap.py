"""Gives the process's freed memory back to the system. Only glibc needs this."""

from __future__ import annotations

import ctypes
import sys

_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None


def use_one_arena() -> None:
    """Call it before threads start. Each further arena keeps up to 64 MB that no trim gives back."""
    if _libc and hasattr(_libc, "mallopt"):
        _libc.mallopt(_M_ARENA_MAX, 1)


def trim_heap() -> None:
    """glibc otherwise keeps hundreds of megabytes that loading a model, or a busy hour, has freed."""
    if _libc and hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)
