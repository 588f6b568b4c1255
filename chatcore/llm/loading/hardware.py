"""Chooses the back end for this machine, and sizes the KV pool."""

from __future__ import annotations

import math
import sys

import torch

from chatcore import machine
from chatcore.errors import ModelError
from chatcore.llm.catalog import Capacity
from chatcore.llm.loading import choices, gpu
from chatcore.model.config import ModelConfig
from chatcore.settings import Settings
from chatcore.sizes import format_size
from chatcore_kernels.batch import BLOCK_TOKENS
from chatcore_kernels.contract import Backend, block_bytes
from chatcore_kernels.cpu import limits
from chatcore_kernels.cpu.backend import CpuBackend
from chatcore_kernels.cpu.library import Kernels, installed_library
from chatcore_kernels.cpu.selection import fastest_instruction_set
from chatcore_kernels.formats import FORMATS, GGUF, INT4, NumberFormat
from chatcore_kernels.reference import TorchBackend

_WORKING_BYTES = 500_000_000  # Activations, the tokenizer and the page take about this.
_LARGE_CORES = 4
# A core with AVX2 or Arm's dot product is taken to reach at least these, whatever a timing says.
_LEAST_READ_BYTES_PER_CORE = 7e9
_LEAST_OPERATIONS_PER_CORE = 100e9
_AGAIN = "then run `make -B setup`, or install Chatcore again with pip's --no-cache-dir."
_COMPILER_ADVICE = {
    "darwin": f"They need Clang. Run `xcode-select --install`, {_AGAIN}",
    # CMake would otherwise take Visual Studio's compiler, even where Clang is installed.
    "win32": "They need Clang, beside Visual Studio's Build Tools. Install both, set CXX to clang++ "
    "and CMAKE_GENERATOR to Ninja, then install Chatcore again with pip's --no-cache-dir.",
}


def choose_backend(settings: Settings, config: ModelConfig | None = None) -> Backend:
    if gpu.is_wanted(settings):
        return gpu.choose_backend(settings, config)
    keeps_blocks = config and config.has_blocks and installed_library() and not settings.weights
    return _on_cpu(settings, GGUF if keeps_blocks else FORMATS[settings.weights or "bfloat16"])


def _on_cpu(settings: Settings, weights: NumberFormat) -> Backend:
    library = installed_library()
    if weights.is_quantised and library is None:
        raise ModelError(
            f"--weights {weights.name} needs the CPU kernels, but they are not installed. Use bfloat16."
        )
    if library is None:
        torch.set_num_threads(num_threads(settings))
        return TorchBackend(weights, torch.device("cpu"), kv_bits=settings.kv_bits)
    # Two pools that spin on the same cores ruin each other.
    torch.set_num_threads(1)
    try:
        instruction_set = fastest_instruction_set(library, weights, settings.kv_bits)
        return CpuBackend(
            library, instruction_set, weights, num_threads(settings), settings.kv_bits
        )
    except (ValueError, OSError) as error:
        raise ModelError(f"The model cannot run here: {error}.") from error


def measure_capacity(settings: Settings) -> Capacity:
    """Judge the machine by what other programs cannot change. Timing can only raise the result."""
    if gpu.is_wanted(settings):
        return Capacity(torch.cuda.mem_get_info()[1], math.inf, math.inf, False)
    memory, cores = machine.total_memory(), min(num_threads(settings), machine.allowed_cores())
    if not (library := installed_library()):
        return Capacity(memory, 1, 1, False)  # Any model will be slow.
    instruction_set = library.instruction_sets(INT4)[0]
    reading = min(cores, _LARGE_CORES) * _LEAST_READ_BYTES_PER_CORE
    multiplying = cores * _LEAST_OPERATIONS_PER_CORE / (8 if "portable" in instruction_set else 1)
    if cores >= _LARGE_CORES:
        probed = probe_limits(CpuBackend(library, instruction_set, INT4, cores))
        reading, multiplying = max(reading, probed[0]), max(multiplying, probed[1])
    return Capacity(memory, reading, multiplying, True)


def read_rate(settings: Settings) -> float | None:
    """Return the bytes that the CPU kernels read in a second, or None if they are not used.

    It is measured once, since a later timing would hold up answers, and be lowered by them.
    """
    if gpu.is_wanted(settings) or not (library := installed_library()):
        return None
    key = f"bytes read in a second on {num_threads(settings)} threads"
    rate = choices.recall(settings, key)
    if not (isinstance(rate, float) and rate > 0):
        kernels = Kernels(library, library.instruction_sets(INT4)[0], num_threads(settings))
        choices.remember(settings, key, rate := limits.read_bytes_per_second(kernels))
    return rate


def probe_limits(backend: CpuBackend) -> tuple[float, float]:
    """Return bytes read and operations done in a second, each the best of several rounds."""
    kernels = backend.kernels
    return limits.read_bytes_per_second(kernels), limits.operations_per_second(
        kernels, backend.weights
    )


def weight_bytes(config: ModelConfig, backend: Backend) -> int:
    if backend.weights == GGUF:
        return config.bytes_as_blocks
    return int(config.num_weights * backend.weights.bits / 8)


def num_threads(settings: Settings) -> int:
    return settings.threads or machine.allowed_cores()


def slow_backend_warning(backend: Backend) -> str | None:
    if isinstance(backend, gpu.Fallback):
        return (
            f"Chatcore is running WITHOUT its GPU kernels: {backend.cause}. "
            "It uses torch instead, so answers will be several times slower."
        )
    if backend.name != "torch":
        return None
    return (
        "Chatcore is running WITHOUT its CPU kernels, so answers will be several times slower. "
        + _COMPILER_ADVICE.get(sys.platform, f"They need GCC or Clang. Install one, {_AGAIN}")
    )


def size_pool(settings: Settings, config: ModelConfig, backend: Backend) -> int:
    """Return the number of KV blocks. Refuse a model or a pool that does not fit.

    In a GPU's own memory the pool is sized again, by measurement, once the model is loaded.
    """
    block, weights = block_bytes(backend, config.shape), weight_bytes(config, backend)
    if backend.device.type == "cuda" and not gpu.is_integrated(backend.device):
        available, total = torch.cuda.mem_get_info(backend.device)
    else:
        available, total = machine.available_memory(), machine.total_memory()
    spare = available - weights - _WORKING_BYTES
    if spare < 2 * block:
        kind = "GGUF" if backend.weights == GGUF else settings.weights or "bfloat16"
        smaller = {"float32": "bfloat16", "int4": None}.get(
            kind, backend.name != "torch" and "int4"
        )
        advice = f"--weights {smaller} or a" if smaller else "a"
        raise ModelError(
            f"The model is too big for this machine: its weights take {format_size(weights)} "
            f"in {kind}, and {format_size(available)} of memory is available. "
            f"Try {advice} smaller model, or close other programs."
        )
    if settings.kv_memory is None:
        window_bytes = -(-config.window // BLOCK_TOKENS) * block
        return min(max(spare // 2, min(window_bytes, spare * 9 // 10)), total // 4) // block or 1
    if not block <= settings.kv_memory <= total - weights:
        raise ModelError(
            f"--kv-memory is {format_size(settings.kv_memory)}, but must lie between one block "
            f"({format_size(block)}) and the memory that the weights leave "
            f"({format_size(total - weights)})."
        )
    return settings.kv_memory // block
