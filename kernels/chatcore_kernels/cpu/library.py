"""Loads the compiled kernels, and mirrors native/program.h."""

from __future__ import annotations

import ctypes
import logging
import weakref
from ctypes import byref, c_char_p, c_float, c_int32, c_int64, c_void_p
from enum import IntEnum
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import torch

from chatcore_kernels.cpu.memory import address
from chatcore_kernels.formats import BFLOAT16, FLOAT32, GGUF, INT4, INT8, INT16, NumberFormat

MAX_THREADS = 1024
MAX_HEAD_DIM = 512
MAX_TAPS = 8
MAX_ITEM_ROWS = 96
CHUNK_BLOCKS = 8
PARTIAL_HEADER = 8
NUMBER_TYPES = {FLOAT32: 0, BFLOAT16: 1, INT16: 2, INT8: 3, INT4: 4, GGUF: 5}
ACTIVATIONS = {"silu": 0, "gelu": 1, "sigmoid": 2, "identity": 3}


class Kernel(NamedTuple):
    """How one instruction set runs one format of weights."""

    activations: NumberFormat  # Products are multiplied in this format.
    kv: tuple[NumberFormat, ...]  # The first is the default.

    def kv_of(self, bits: int | None) -> NumberFormat | None:
        return next((each for each in self.kv if bits in (None, int(each.bits))), None)


_IN_FLOATS = {FLOAT32: Kernel(FLOAT32, (FLOAT32,)), BFLOAT16: Kernel(FLOAT32, (BFLOAT16,))}
_IN_BYTES = dict.fromkeys((INT8, INT4, GGUF), Kernel(INT8, (INT8, INT16)))
_IN_INTEGERS = {BFLOAT16: Kernel(INT16, (INT16, INT8)), **_IN_BYTES}
# Of two instruction sets that are about as fast, the earlier is taken.
INSTRUCTION_SETS = {
    "amx": {each: _IN_BYTES[each] for each in (INT8, INT4)},
    "avx512_vnni": _IN_INTEGERS,
    "avx512_bf16": {BFLOAT16: Kernel(BFLOAT16, (BFLOAT16,))},
    "avx512_int16": _IN_INTEGERS,
    "avx512": _IN_FLOATS,
    "avx_vnni": _IN_INTEGERS,
    "avx2_int16": _IN_INTEGERS,
    "avx2": _IN_FLOATS,
    "neon_dot": _IN_BYTES,
    "portable": _IN_FLOATS,
    "portable_int16": _IN_INTEGERS,
}


class Kind(IntEnum):
    EMBED = 0
    PROJECT = 1
    PROJECT_GATED = 2
    PROJECT_ADD = 3
    ATTEND = 4
    KEEP_SAMPLED = 5
    CONVOLVE = 6
    DELTA_RULE = 7
    ADD_NORMALISED = 8
    GATE = 9
    SCALE = 10
    CAP = 11
    COLUMNS = 12


def _fields(kind: type[c_int32 | c_float | c_void_p], names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Operation(ctypes.Structure):
    _fields_ = (
        *_fields(c_int32, "kind weights sampled_only input_width output_width"),
        *_fields(c_int32, "layer rotates skips_unsampled in_ring activation offset"),
        *_fields(c_int32, "num_taps num_key_heads num_value_heads key_dim"),
        *_fields(c_float, "factor"),
        *_fields(c_void_p, "input output matrix bias norm key_norm input_scales"),
        *_fields(c_void_p, "gates coefficients gguf_panels"),
    )


class Model(ctypes.Structure):
    _fields_ = (
        *_fields(c_int32, "kv_type layers_per_block num_heads num_kv_heads head_dim"),
        *_fields(c_int32, "num_frequencies window normalises_values block_bytes"),
        *_fields(c_float, "norm_epsilon rope_scale score_gain"),
        *_fields(c_void_p, "rope_frequencies kv rotations slabs"),
    )


class Step(ctypes.Structure):
    _fields_ = (
        *_fields(c_int32, "num_rows num_sampled num_items num_segments"),
        *_fields(c_void_p, "tokens positions slots sampled_rows long_rows items blocks"),
        *_fields(c_void_p, "query_rows previous_query last_query partials segments state_blocks"),
    )


class Packing(ctypes.Structure):
    _fields_ = (
        *_fields(c_int32, "weights source_type num_inputs num_columns"),
        *_fields(c_void_p, "source_rows source panels"),
    )


_SIGNATURES = {
    "lanes": (c_int32, [c_char_p]),
    "start_threads": (c_void_p, [c_int32]),
    "stop_threads": (None, [c_void_p]),
    "panel_bytes": (c_int64, [c_char_p, c_int32, c_int32]),
    "pack": (None, [c_char_p, c_void_p, c_void_p]),
    "exercise": (c_int64, [c_char_p, c_void_p, c_int32, c_int32, c_int32]),
    "read": (c_int32, [c_char_p, c_void_p, c_int32, c_void_p, c_int64]),
    "run": (None, [c_char_p, c_void_p, c_void_p, c_void_p, c_int32, c_void_p]),
}


class Library:
    """The C interface. ctypes releases the GIL for the length of each call."""

    def __init__(self, path: str) -> None:
        self.functions = ctypes.CDLL(path)
        for name, signature in _SIGNATURES.items():
            function = getattr(self.functions, f"chatcore_{name}")
            function.restype, function.argtypes = signature

    def lanes(self, instruction_set: str) -> int:
        return int(self.functions.chatcore_lanes(instruction_set.encode()))

    def instruction_sets(self, weights: NumberFormat, kv_bits: int | None = None) -> list[str]:
        """List those that run such weights on this processor."""
        return [
            name
            for name, it in INSTRUCTION_SETS.items()
            if weights in it and it[weights].kv_of(kv_bits) and self.lanes(name)
        ]


class Kernels:
    """One instruction set and its threads, for one caller at a time."""

    def __init__(self, library: Library, instruction_set: str, num_threads: int) -> None:
        self.lanes = library.lanes(instruction_set)
        if not self.lanes:
            raise ValueError(f"this processor has no {instruction_set} kernels")
        if not 1 <= num_threads <= MAX_THREADS:
            raise ValueError(f"the kernels take 1 to {MAX_THREADS:,} threads, not {num_threads:,}")
        self.num_threads = num_threads
        self._functions, self._name = library.functions, instruction_set.encode()
        self._threads = self._functions.chatcore_start_threads(num_threads)
        if not self._threads:
            raise OSError(f"could not start {num_threads} threads")
        # Not at exit, when the engine's thread may still be inside a step.
        weakref.finalize(self, self._functions.chatcore_stop_threads, self._threads).atexit = False

    def panel_bytes(self, weights: NumberFormat, num_inputs: int) -> int:
        return self._functions.chatcore_panel_bytes(self._name, NUMBER_TYPES[weights], num_inputs)

    def pack(self, packing: Packing) -> None:
        self._functions.chatcore_pack(self._name, self._threads, byref(packing))

    def run(
        self,
        models: ctypes.Array[Model],
        operations: ctypes.Array[Operation],
        steps: ctypes.Array[Step],
    ) -> None:
        """The first model and step are for the paged layers, and the second for the rings."""
        self._functions.chatcore_run(
            self._name, self._threads, byref(models), operations, len(operations), byref(steps)
        )

    def exercise(self, weights: NumberFormat, turns: int) -> int:
        """Only multiply, as such weights are, on every thread. Return the number of operations."""
        return self._functions.chatcore_exercise(
            self._name, self._threads, self.num_threads, NUMBER_TYPES[weights], turns
        )

    def read(self, memory: torch.Tensor) -> None:
        """Only reads, on every thread."""
        share = memory.nbytes // self.num_threads
        self._functions.chatcore_read(
            self._name, self._threads, self.num_threads, address(memory, torch.uint8), share
        )


@cache
def installed_library() -> Library | None:
    """None where the package was installed without a C++ compiler, or for another system."""
    path = files("chatcore_kernels.cpu") / "libchatcore.so"
    try:
        return Library(str(path)) if path.is_file() else None
    except (OSError, AttributeError) as error:
        logging.getLogger(__name__).warning("The CPU kernels cannot be loaded: %s", error)
        return None
