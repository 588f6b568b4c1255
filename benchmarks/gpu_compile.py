"""Compiles the GPU kernels with no GPU, and reads what they take from the binaries.

The real back end runs on tensors without data, and Triton's own launcher picks each variant, so
these are the very kernels that a card would be given.
"""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Iterable
from itertools import product
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import CompiledKernel

from chatcore_kernels.batch import Segment
from chatcore_kernels.contract import ModelShape
from chatcore_kernels.formats import FORMATS, INT4, NumberFormat
from chatcore_kernels.gpu.backend import BUCKET_ROWS, TritonBackend
from chatcore_kernels.gpu.self_test import Trial, Variant

MAX_SHARED_BYTES = 99 << 10  # Of one program on a consumer card
ARCHITECTURES = (80, 90)
DTYPES = (torch.bfloat16, torch.float16)


def _variant(heads: int, kv_heads: int, head_dim: int, hidden: int, has_norms: bool) -> Variant:
    shape = ModelShape(1, heads, kv_heads, head_dim, 1, 1e-6, torch.ones(head_dim // 2))
    return Variant(shape, hidden, has_norms)


# Each head size with and without head norms, and each width of the norm kernel up to 8,192.
# Head counts make no variant, which the different counts here show.
VARIANTS = (
    _variant(16, 4, 128, 2048, False),
    _variant(15, 5, 64, 960, False),
    _variant(7, 1, 128, 3584, True),
    _variant(16, 16, 64, 5120, True),
)


class Usage(NamedTuple):
    name: str
    registers: int
    shared_bytes: int
    spilled_bytes: int

    @property
    def fits(self) -> bool:
        return not self.spilled_bytes and self.shared_bytes <= MAX_SHARED_BYTES


def report(
    architectures: Iterable[int] = ARCHITECTURES,
    dtypes: Iterable[torch.dtype] = DTYPES,
    variants: Iterable[Variant] = VARIANTS,
    weights: Iterable[NumberFormat | None] = (None, INT4),
) -> bool:
    """Whether every kernel fits, and no length of a step makes one compile again."""
    is_sound = True
    print(f"{'target':7}{'kernel':66}{'registers':>10}{'shared':>8}{'spilled':>8}")
    for architecture in architectures:
        kernels: dict[str, CompiledKernel] = {}
        for dtype in dtypes:
            for variant, quantised in product(variants, weights):
                launched, late = _compile(architecture, dtype, variant, quantised)
                kernels |= launched
                if late:
                    print(f"FAILED: other lengths compile {', '.join(late)} again")
                    is_sound = False
        for usage in sorted(map(_read_usage, kernels.values())):
            print(
                f"sm_{architecture:<4}{usage.name:66}{usage.registers:10}{usage.shared_bytes:8}"
                f"{usage.spilled_bytes:8}{'' if usage.fits else '  FAILED'}",
                flush=True,
            )
            is_sound &= usage.fits
    return is_sound


def _compile(
    architecture: int, dtype: torch.dtype, variant: Variant, quantised: NumberFormat | None
) -> tuple[dict[str, CompiledKernel], list[str]]:
    """The kernels by their hashes, and the names of any that the first steps did not need."""
    kernels: dict[str, CompiledKernel] = {}
    launch = triton.JITFunction.run

    def compile_only(*args: object, **options: object) -> None:
        kernel = launch(*args, **options | {"warmup": True})
        kernels[kernel.hash] = kernel

    # Triton keeps its kernels by device, so each architecture poses as another.
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: architecture,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", architecture, 32),
        )
    )
    with patch.object(triton.JITFunction, "run", compile_only):
        trial = Trial(
            TritonBackend(
                FORMATS[str(dtype).removeprefix("torch.")], torch.device("meta"), quantised
            ),
            variant,
        )
        trial.move_blocks()
        trial.run([Segment([0] * 100, 0, list(range(16)), 1)])
        early = set(kernels)
        for num_rows in BUCKET_ROWS:
            trial.run([Segment([0] * num_rows, 0, list(range(16)), 1)])
    return kernels, [kernel.name for key, kernel in kernels.items() if key not in early]


def _read_usage(kernel: CompiledKernel) -> Usage:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    found = {name: int(value) for name, value in re.findall(r"([A-Z]+):(\d+)", listing)}
    source = kernel.src
    types = [name for name in ("bf16", "fp16", "i8") if f"*{name}" in source.signature.values()]
    constants = {source.fn.arg_names[index]: value for (index,), value in source.constants.items()}
    telling = ("HEAD_DIM", "HALF", "HEADS", "WIDTH", "query_norm", "BITS")
    words = [f"{name}={constants[name]}" for name in telling if name in constants]
    return Usage(
        " ".join([kernel.name.lstrip("_"), *types, *words]),
        found["REG"],
        kernel.metadata.shared + found["SHARED"],
        found["STACK"] + found["LOCAL"],
    )
