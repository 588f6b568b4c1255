"""Chooses the back end for this machine, and sizes the KV pool."""

from __future__ import annotations

import torch

from chatcore import machine
from chatcore.errors import ModelError
from chatcore.model.config import ModelConfig
from chatcore.settings import Settings
from chatcore.sizes import format_size
from chatcore_kernels.batch import BLOCK_TOKENS
from chatcore_kernels.contract import Backend
from chatcore_kernels.cpu.backend import CpuBackend
from chatcore_kernels.cpu.library import installed_library
from chatcore_kernels.reference import TorchBackend

_WORKING_BYTES = 500_000_000  # Activations, the tokenizer and the page


def choose_backend(settings: Settings) -> Backend:
    dtype = getattr(torch, settings.weights)
    if torch.cuda.is_available():
        return TorchBackend(dtype, torch.device("cuda"))
    library = installed_library()
    if library is None:
        torch.set_num_threads(num_threads(settings))
        return TorchBackend(dtype, torch.device("cpu"))
    # Two pools that spin on the same cores ruin each other.
    torch.set_num_threads(1)
    return CpuBackend(library, library.instruction_sets()[0], dtype, num_threads(settings))


def num_threads(settings: Settings) -> int:
    return settings.threads or machine.allowed_cores()


def slow_backend_warning(backend: Backend) -> str | None:
    if backend.name != "torch" or backend.device.type != "cpu":
        return None
    return (
        "Chatcore is running WITHOUT its CPU kernels, so answers will be several times slower. "
        "They need GCC or Clang at install time. Install one, then run `make -B setup` or install "
        "Chatcore again with pip's --no-cache-dir."
    )


def size_pool(settings: Settings, config: ModelConfig, backend: Backend) -> int:
    """The number of KV blocks. Refuses a model or a pool that does not fit."""
    block_bytes = config.shape.block_elements * backend.dtype.itemsize
    weight_bytes = config.num_weights * backend.dtype.itemsize
    if backend.device.type == "cuda":
        available, total = torch.cuda.mem_get_info(backend.device)
    else:
        available, total = machine.available_memory(), machine.total_memory()
    spare = available - weight_bytes - _WORKING_BYTES
    if spare < 2 * block_bytes:
        advice = "--weights bfloat16 or a" if settings.weights == "float32" else "a"
        raise ModelError(
            f"The model is too big for this machine: its weights take {format_size(weight_bytes)} "
            f"in {settings.weights}, and {format_size(available)} of memory is available. "
            f"Try {advice} smaller model, or close other programs."
        )
    if settings.kv_memory is None:
        window_bytes = -(-config.window // BLOCK_TOKENS) * block_bytes
        return (
            min(max(spare // 2, min(window_bytes, spare * 9 // 10)), total // 4) // block_bytes or 1
        )
    if not block_bytes <= settings.kv_memory <= total - weight_bytes:
        raise ModelError(
            f"--kv-memory is {format_size(settings.kv_memory)}, but must lie between one block "
            f"({format_size(block_bytes)}) and the memory that the weights leave "
            f"({format_size(total - weight_bytes)})."
        )
    return settings.kv_memory // block_bytes
