"""Starts an engine for a model, with its tiers sized for this machine."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import shutil

import torch

from chatcore import machine
from chatcore.engine.disk import DISK_ERRORS, FORMAT_VERSION, DiskCache
from chatcore.engine.engine import Engine
from chatcore.engine.pages import trim_heap
from chatcore.engine.profiling import bytes_left_for_pool
from chatcore.engine.runner import Runner
from chatcore.engine.tiers import SwapOptions
from chatcore.errors import ModelError
from chatcore.loading import gpu
from chatcore.loading.hardware import size_pool, weight_bytes
from chatcore.loading.model_files import ModelFiles
from chatcore.model.checkpoint import Checkpoint
from chatcore.model.config import ModelConfig
from chatcore.model.decoder import Decoder
from chatcore.settings import Settings
from chatcore_kernels.contract import Backend, block_bytes

_MAX_DEFAULT_DISK_BYTES = 20_000_000_000
_OUT_OF_MEMORY = (
    "Memory ran out while the model was loading. "
    "Try a smaller model or --kv-memory, or close other programs."
)


def start_engine(
    settings: Settings, model: ModelFiles, config: ModelConfig, backend: Backend
) -> Engine:
    num_blocks = size_pool(settings, config, backend)
    has_own_memory = backend.is_gpu and not gpu.is_integrated(backend.device)
    weights = model.fetch_weights()
    try:
        decoder = Decoder(config, Checkpoint(weights), backend)
        if has_own_memory:
            left = bytes_left_for_pool(decoder)
            num_blocks = gpu.size_pool(settings, left, block_bytes(backend, config.shape))
        runner = Runner(decoder, num_blocks)
        digest = model.digest.encode()
    except (torch.OutOfMemoryError, MemoryError) as error:
        raise ModelError(_OUT_OF_MEMORY) from error
    except (ValueError, OSError) as error:
        if getattr(error, "errno", None) == errno.ENOMEM:
            raise ModelError(_OUT_OF_MEMORY) from error
        raise ModelError(f"The model cannot run here: {error}.") from error
    except RuntimeError as error:  # From CUDA or cuBLAS, which also take memory of their own
        if not backend.is_gpu:
            raise
        raise ModelError(
            f"The GPU failed while the model was loading: {gpu.summarise(error)}. "
            "Close other programs that use it, or use --device cpu."
        ) from error
    trim_heap()
    pool = runner.pool
    kind = f"{FORMAT_VERSION} {backend.name} {backend.number_format}".encode()
    fingerprint = hashlib.sha256(digest + pool.layout.tobytes() + kind).digest()
    disk = DiskCache(settings.cache_folder, _disk_capacity(settings), fingerprint, pool.block_bytes)
    with contextlib.suppress(*DISK_ERRORS):  # A broken cache costs time, and says so when written.
        disk.tidy()
    host_bytes = settings.host_memory
    if host_bytes is None:
        claimed = 0 if has_own_memory else pool.kv.nbytes + weight_bytes(config, backend)
        host_bytes = _default_host_memory(claimed)
    num_host_blocks = pool.allow_host_memory(host_bytes)
    return Engine(runner, disk, SwapOptions(num_host_blocks, settings.idle_seconds))


def _default_host_memory(claimed: int) -> int:
    total = machine.total_memory()
    return max(0, min(total // 8, (total - claimed) // 4))


def _disk_capacity(settings: Settings) -> int:
    if settings.disk_cache is not None:
        return settings.disk_cache
    own = 0
    for path in settings.cache_folder.glob("*.kv"):
        with contextlib.suppress(OSError):  # Another process may be evicting it.
            own += path.stat().st_size
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    return min((shutil.disk_usage(settings.data_dir).free + own) // 4, _MAX_DEFAULT_DISK_BYTES)
