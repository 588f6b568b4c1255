"""Starts an engine for a model, with its tiers sized for this machine."""

from __future__ import annotations

import contextlib
import errno
import shutil
from typing import TYPE_CHECKING, cast

import torch

from chatcore import machine
from chatcore.engine.client import EngineClient
from chatcore.engine.profiling import bytes_left_for_pool
from chatcore.engine.start import CacheOptions, start_engine
from chatcore.errors import ModelError
from chatcore.llm.loading import gpu
from chatcore.llm.loading.hardware import num_threads, size_pool, weight_bytes
from chatcore.llm.loading.model_files import ModelFiles
from chatcore.llm.loading.packed import open_packed
from chatcore.llm.tokenizer import Tokenizer
from chatcore.model.config import ModelConfig
from chatcore.model.decoder import Decoder
from chatcore.settings import Settings
from chatcore_kernels.contract import Backend, block_bytes
from chatcore_kernels.formats import GGUF

if TYPE_CHECKING:
    from chatcore.model.gguf.checkpoint import GgufCheckpoint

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
    tokenizer: Tokenizer,
) -> EngineClient:
    num_blocks, block = size_pool(settings, config, backend), block_bytes(backend, config.shape)
    claimed = num_blocks * block + weight_bytes(config, backend)
    model.fetch_weights()
    try:
        decoder, digest = load_decoder(settings, model, config, backend, tokenizer)
        if backend.is_gpu and not gpu.is_integrated(backend.device):
            num_blocks, claimed = gpu.size_pool(settings, bytes_left_for_pool(decoder), block), 0
        cache = CacheOptions(
            num_blocks,
            _host_memory(settings, claimed),
            _disk_capacity(settings),
            settings.cache_folder,
            settings.idle_seconds,
        )
        return start_engine(decoder, digest, cache, tokenizer.token_table, num_threads(settings))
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


def load_decoder(
    settings: Settings,
    model: ModelFiles,
    config: ModelConfig,
    backend: Backend,
    tokenizer: Tokenizer,
) -> tuple[Decoder, str]:
    """Return the decoder, and a text that differs whenever its weights do."""
    checkpoint = model.open_checkpoint()
    if backend.weights == GGUF:
        blocks = cast("GgufCheckpoint", checkpoint).matrix
        return Decoder(config, checkpoint, backend, blocks), model.digest
    if not backend.weights.is_quantised:
        return Decoder(config, checkpoint, backend), model.digest
    packed = open_packed(model, config, tokenizer, backend, num_threads(settings))
    # Another processor rounds a few weights the other way, and so computes other KV.
    return Decoder(config, checkpoint, backend, packed.matrix), f"{model.digest} {packed.checksum}"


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
