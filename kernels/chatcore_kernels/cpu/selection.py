"""Chooses an instruction set by trying each, since their speeds differ between processors."""

from __future__ import annotations

import logging
import time
from functools import cache

import torch

from chatcore_kernels.batch import Segment
from chatcore_kernels.contract import Backend, ModelShape, Operations, Program, Rows, block_elements
from chatcore_kernels.cpu.backend import CpuBackend
from chatcore_kernels.cpu.library import Library
from chatcore_kernels.formats import FLOAT32, INT4, INT8, NumberFormat
from chatcore_kernels.reference import TorchBackend
from chatcore_kernels.rounding import as_embeddings

# A change of number format empties the KV cache, so noise must not cause one. On a Zen 5 the
# first two sets differ by up to a fifth from one trial to the next.
_MARGIN = 1.5
_ROUNDS = 12
_WIDTH = 512
_SHAPE = ModelShape(1, 4, 2, 64, _WIDTH, 1e-5, torch.logspace(0, -4, 32))
_STEP = [Segment(list(range(48)), 0, [1, 0], 48)]


@cache
def fastest_instruction_set(
    library: Library, weights: NumberFormat, kv_bits: int | None = None
) -> str:
    """One whose result differs from torch's is passed over."""
    if not (names := library.instruction_sets(weights, kv_bits)):
        raise ValueError(f"the CPU kernels have no {kv_bits}-bit KV for {weights.name} weights")
    quantised = weights if weights in (INT8, INT4) else None
    expected = _trial(TorchBackend(FLOAT32, torch.device("cpu"), quantised))(_STEP)
    programs = {}
    for name in names:
        program = _trial(CpuBackend(library, name, weights, num_threads=1))
        if not (program(_STEP) - expected).norm() < 0.05 * expected.norm():
            logging.getLogger(__name__).warning("The %s kernels give wrong results here.", name)
        elif (
            weights.is_quantised
        ):  # Each set in the list multiplies bytes faster than those after it.
            return name
        else:
            programs[name] = program
    if not programs:
        raise ValueError("none of the CPU kernels gives right results")
    seconds = dict.fromkeys(programs, float("inf"))
    for _ in range(_ROUNDS):
        for name, program in programs.items():
            started = time.perf_counter()
            program(_STEP)
            seconds[name] = min(seconds[name], time.perf_counter() - started)
    return next(name for name in programs if seconds[name] <= _MARGIN * min(seconds.values()))


def _trial(backend: Backend) -> Program:
    """Attention and an MLP on random weights. The products take nearly all the time."""
    generator = torch.Generator().manual_seed(0)

    def weight(num_outputs: int, num_inputs: int) -> torch.Tensor:
        return torch.randn(num_outputs, num_inputs, generator=generator) / num_inputs**0.5

    table = backend.matrix(as_embeddings(backend, weight(_WIDTH, _WIDTH)))
    norm = backend.vector(torch.ones(_WIDTH))
    output = backend.matrix(weight(_WIDTH, _SHAPE.num_heads * _SHAPE.head_dim))
    gate_up = backend.gated_matrix(weight(2 * _WIDTH, _WIDTH))

    def forward(operations: Operations) -> Rows:
        rows = operations.embed(table)
        attended = operations.attend(operations.project(rows, norm, table), 0, True, None, None)
        rows = operations.add_projection(rows, attended, output)
        for _ in range(3):
            rows = operations.add_projection(rows, operations.project(rows, norm, gate_up), table)
        return operations.keep_sampled(rows)

    kv = torch.zeros(2, block_elements(backend, _SHAPE), dtype=backend.kv_dtype)
    return backend.compile(forward, _SHAPE, kv)
