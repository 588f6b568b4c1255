"""Loads the compiled kernels, and mirrors native/program.h."""

from __future__ import annotations

import ctypes
import logging
from ctypes import c_char_p, c_float, c_int32, c_void_p
from enum import IntEnum
from functools import cache
from importlib.resources import files

MAX_HEAD_DIM = 256
MAX_ITEM_ROWS = 96
WIDTH_MULTIPLE = 64


def padded(width: int) -> int:
    return -(-width // WIDTH_MULTIPLE) * WIDTH_MULTIPLE


class Kind(IntEnum):
    EMBED = 0
    PROJECT = 1
    PROJECT_GATED = 2
    PROJECT_ADD = 3
    ATTEND = 4
    KEEP_SAMPLED = 5


def _fields(kind: type[c_int32 | c_float | c_void_p], names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Operation(ctypes.Structure):
    _fields_ = (
        *_fields(c_int32, "kind sampled_only input_width output_width layer rotates"),
        *_fields(c_void_p, "input output matrix bias norm key_norm"),
    )


class Model(ctypes.Structure):
    _fields_ = (
        *_fields(c_int32, "is_bfloat16 num_layers num_heads num_kv_heads head_dim"),
        *_fields(c_float, "norm_epsilon"),
        *_fields(c_void_p, "rope_frequencies kv rotations slabs"),
    )


class Step(ctypes.Structure):
    _fields_ = (
        *_fields(c_int32, "num_rows num_sampled num_items"),
        *_fields(c_void_p, "tokens positions slots sampled_rows items blocks"),
        *_fields(c_void_p, "query_rows previous_query last_query partials"),
    )


class Library:
    """The C interface. ctypes releases the GIL for the length of each call."""

    def __init__(self, path: str) -> None:
        library = ctypes.CDLL(path)
        self._has_fast_bf16_dot = bool(library.chatcore_has_fast_bf16_dot())
        self._lanes = library.chatcore_lanes
        self.start_threads = library.chatcore_start_threads
        self.start_threads.restype = c_void_p
        self.stop_threads = library.chatcore_stop_threads
        self.stop_threads.argtypes = [c_void_p]
        self.run = library.chatcore_run
        self.run.argtypes = [c_char_p, c_void_p, c_void_p, c_void_p, c_int32, c_void_p]

    def lanes(self, instruction_set: str) -> int:
        return int(self._lanes(instruction_set.encode()))

    def instruction_sets(self) -> list[str]:
        """Those that this processor can run, fastest first."""
        widest = ["avx512_bf16", "avx512"] if self._has_fast_bf16_dot else ["avx512", "avx512_bf16"]
        return [name for name in (*widest, "avx2", "portable") if self.lanes(name)]


@cache
def installed_library() -> Library | None:
    """None where the package was installed without a C++ compiler, or for another system."""
    path = files("chatcore_kernels.cpu") / "libchatcore.so"
    try:
        return Library(str(path)) if path.is_file() else None
    except OSError as error:
        logging.getLogger(__name__).warning("The CPU kernels cannot be loaded: %s", error)
        return None
