"""Starts an engine for a model, with its tiers sized for this machine."""

from __future__ import annotations

import contextlib
import errno
import shutil
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch

from chatcore import machine
from chatcore.engine.client import EngineClient
from chatcore.engine.profiling import bytes_left_for_pool
from chatcore.engine.start import CacheOptions, start_engine
from chatcore.errors import ModelError
from chatcore.llm.loading import gpu
from chatcore.llm.loading.hardware import size_pool, weight_bytes
from chatcore.llm.loading.model_files import ModelFiles
from chatcore.model.checkpoint import Checkpoint
from chatcore.model.config import ModelConfig
from chatcore.model.decoder import Decoder
from chatcore.settings import Settings
from chatcore_kernels.contract import Backend, block_bytes

if TYPE_CHECKING:
    from llguidance import LLTokenizer

_MAX_DEFAULT_DISK_BYTES = 20_000_000_000
_OUT_OF_MEMORY = (
    "Memory ran out while the model was loading. "
    "Try a smaller model or --kv-memory, or close other programs."
)


def load_engine(
    settings: Settings,
    model: ModelFiles,
    config: ModelConfig,
    backend: Backend,
    token_table: Callable[[], LLTokenizer],
) -> EngineClient:
    num_blocks, block = size_pool(settings, config, backend), block_bytes(backend, config.shape)
    claimed = num_blocks * block + weight_bytes(config, backend)
    weights = model.fetch_weights()
    try:
        decoder = Decoder(config, Checkpoint(weights), backend)
        if backend.is_gpu and not gpu.is_integrated(backend.device):
            num_blocks, claimed = gpu.size_pool(settings, bytes_left_for_pool(decoder), block), 0
        cache = CacheOptions(
            num_blocks,
            _host_memory(settings, claimed),
            _disk_capacity(settings),
            settings.cache_folder,
            settings.idle_seconds,
        )
        return start_engine(decoder, model.digest, cache, token_table)
    except (torch.OutOfMemoryError, MemoryError) as error:
        raise ModelError(_OUT_OF_MEMORY) from error
    except (ValueError, OSError) as error:
        if getattr(error, "errno", None) == errno.ENOMEM:
            raise ModelError(_OUT_OF_MEMORY) from error
        raise ModelError(f"The model cannot run here: {error}.") from error
    except RuntimeError as error:  # CUDA and cuBLAS raise it when their own memory runs out.
        if not backend.is_gpu:
            raise
        raise ModelError(
            f"The GPU failed while the model was loading: {gpu.summarise(error)}. "
            "Close other programs that use it, or use --device cpu."
        ) from error


def _host_memory(settings: Settings, claimed: int) -> int:
    """`claimed` is the main memory that the weights and the pool take."""
    if settings.host_memory is not None:
        return settings.host_memory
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
