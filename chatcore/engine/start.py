"""Builds an engine around a loaded model."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from chatcore.engine.cache.disk import DISK_ERRORS, FORMAT_VERSION, DiskCache
from chatcore.engine.cache.tiers import SwapOptions
from chatcore.engine.client import EngineClient
from chatcore.engine.engine import Engine
from chatcore.engine.heap import trim_heap
from chatcore.engine.runner import Runner, traits_of
from chatcore.engine.sampling.grammar import Grammars
from chatcore.errors import ModelError
from chatcore.model.decoder import Decoder
from chatcore.sizes import format_size
from chatcore_kernels.contract import block_bytes

if TYPE_CHECKING:
    from llguidance import LLTokenizer


class CacheOptions(NamedTuple):
    pool_blocks: int
    host_bytes: int
    disk_bytes: int
    folder: Path
    idle_seconds: float


def start_engine(
    decoder: Decoder,
    model_digest: str,
    cache: CacheOptions,
    token_table: Callable[[], LLTokenizer],
    num_threads: int = 1,
) -> EngineClient:
    """`token_table` is called only when a request has a schema, since making one is slow."""
    _require_room_for_state(decoder, cache.pool_blocks)
    runner, backend = Runner(decoder, cache.pool_blocks), decoder.backend
    trim_heap()
    pool = runner.pool
    kind = f"{FORMAT_VERSION} {backend.name} {backend.arithmetic}".encode()
    fingerprint = hashlib.sha256(model_digest.encode() + pool.layout.tobytes() + kind).digest()
    disk = DiskCache(cache.folder, cache.disk_bytes, fingerprint, pool.block_bytes)
    with contextlib.suppress(*DISK_ERRORS):  # A broken cache costs time, and says so when written.
        disk.tidy()
    swapping = SwapOptions(pool.allow_host_memory(cache.host_bytes), cache.idle_seconds)
    return EngineClient(Engine(runner, disk, swapping, Grammars(token_table), num_threads))


def _require_room_for_state(decoder: Decoder, num_blocks: int) -> None:
    backend, shape = decoder.backend, decoder.config.shape
    least, block = traits_of(backend, shape).reserved_blocks + 1, block_bytes(backend, shape)
    if num_blocks < least:
        raise ModelError(
            f"This model's state needs a KV pool of {format_size(least * block)}, but it has "
            f"{format_size(num_blocks * block)}. Give it more with --kv-memory."
        )
