"""Checks and times swaps as the engine makes them, on its worker threads, for gpu.py."""

from __future__ import annotations

import queue
import random
from collections.abc import Callable
from contextlib import closing
from functools import partial

import torch

from chatcore.engine.cache.copier import Copier
from chatcore.engine.cache.gpu_pool import GpuPool
from chatcore.engine.cache.workers import Workers
from chatcore_kernels.batch import BLOCK_TOKENS
from gpu_common import Sizes, goal, require


class _Swapper:
    def __init__(self, pool: GpuPool, sizes: Sizes) -> None:
        count = min(sizes.swap_bytes // pool.block_bytes, pool.num_blocks // 2)
        blocks = random.Random(0).sample(range(pool.num_blocks), 2 * count)
        self.sources, self.targets = blocks[:count], blocks[count:]
        self._buffers: dict[int, memoryview | None] = {}
        self._reports: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._workers = Workers(self._reports.put)
        self._copier = Copier(pool, self._workers)
        self.close = self._workers.close

    def swap_out(self) -> None:
        self._buffers.clear()
        for block in self.sources:
            self._copier.copy_out(block, BLOCK_TOKENS, partial(self._buffers.__setitem__, block))
        self._finish()

    def swap_in(self) -> None:
        for source, target in zip(self.sources, self.targets, strict=True):
            if (buffer := self._buffers[source]) is None:
                raise ValueError("FAILED: a block could not be copied to the host")
            self._copier.copy_in(buffer, target, lambda _: None)
        self._finish()

    def _finish(self) -> None:
        self._copier.flush()
        while self._workers.num_pending:
            self._reports.get()()


def check(pool: GpuPool, sizes: Sizes) -> None:
    words = pool.kv.view(torch.int32)
    with closing(_Swapper(pool, sizes)) as swapper:
        for block in swapper.sources:
            words[block].random_()
        torch.get_device_module(words.device).synchronize()
        swapper.swap_out()
        swapper.swap_in()
    pairs = zip(swapper.sources, swapper.targets, strict=True)
    require(all(words[a].equal(words[b]) for a, b in pairs), "swapped blocks come back unchanged")


def time_against_plain_copies(pool: GpuPool, sizes: Sizes) -> None:
    device = pool.kv.device
    with closing(_Swapper(pool, sizes)) as swapper:
        on_device = pool.kv[: len(swapper.sources)]
        on_host = torch.empty(on_device.shape, dtype=on_device.dtype, pin_memory=on_device.is_cuda)
        for name, swap, copy in [
            ("out", swapper.swap_out, partial(on_host.copy_, on_device)),
            ("in", swapper.swap_in, partial(on_device.copy_, on_host)),
        ]:
            ours, plain = (on_host.nbytes / sizes.seconds(each, device) for each in (swap, copy))
            print(
                f"  {name}: {ours / 1e9:.1f} GB/s, {ours / plain:.0%} of one pinned copy's "
                f"{plain / 1e9:.1f}{goal(ours >= 0.8 * plain, '80%')}",
                flush=True,
            )
