"""Measures the two limits of any kernel on this machine."""

from __future__ import annotations

import time

from chatcore_kernels.cpu.library import Kernels
from chatcore_kernels.cpu.packing import huge_pages
from chatcore_kernels.formats import NumberFormat

# Past the caches of nearly every processor
_READ_BYTES = 512 << 20


def read_bytes_per_second(kernels: Kernels, rounds: int = 7) -> float:
    memory = huge_pages(_READ_BYTES).fill_(1)
    rates = []
    for _ in range(rounds):
        started = time.perf_counter()
        kernels.read(memory)
        rates.append(_READ_BYTES / (time.perf_counter() - started))
    return max(rates)


def operations_per_second(
    kernels: Kernels, weights: NumberFormat, rounds: int = 7, turns: int = 10_000_000
) -> float:
    """Time the vector instruction that multiplies such weights. A multiply-add counts two."""
    rates = []
    for _ in range(rounds):
        started = time.perf_counter()
        operations = kernels.exercise(weights, turns)
        rates.append(operations / (time.perf_counter() - started))
    return max(rates)
