"""A KV pool on a GPU, swapped on streams of its own through pinned memory.

A step and a copy each wait for their own work on the device before they return, and a block changes
hands only after that. So no stream has to wait for another.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from chatcore.engine.cache.pinned import PinnedBuffers
from chatcore.engine.cache.pool import Pool
from chatcore_kernels.contract import ModelShape
from chatcore_kernels.reference import TorchBackend

# About a millisecond of the link, which hides what a worker spends on starting the next.
_BATCH_BYTES = 32 << 20
_MAX_BATCH_BLOCKS = 64


class GpuPool(Pool):
    def __init__(self, backend: TorchBackend, shape: ModelShape, num_blocks: int) -> None:
        super().__init__(backend, shape, num_blocks)
        self.batch_blocks = min(-(-_BATCH_BYTES // self.block_bytes), _MAX_BATCH_BLOCKS)
        self._backend = backend
        self._shape = shape
        self._host = PinnedBuffers(self.block_bytes, 0, backend.device)
        # The link carries both directions at once.
        self._outward, self._inward = (_Lane(self.kv, self.batch_blocks) for _ in range(2))

    def allow_host_memory(self, num_bytes: int) -> int:
        self._host = PinnedBuffers(self.block_bytes, num_bytes, self.kv.device)
        return self._host.num_blocks

    def copy_out(self, picks: list[tuple[int, int]]) -> list[memoryview]:
        buffers = [self._host.take() for _ in picks]
        for start in range(0, len(picks), self.batch_blocks):
            batch = slice(start, start + self.batch_blocks)
            indexes = torch.tensor(picks[batch], dtype=torch.int32)
            runs = self._host.runs(buffers[batch])
            with self._outward.queue(indexes) as (on_device, staged):
                self._backend.gather_blocks(self.kv, self._shape, on_device, staged)
                for run, part in _pair(runs, staged):
                    run.copy_(part, non_blocking=True)
        return buffers

    def copy_in(self, loads: list[tuple[memoryview, int]]) -> None:
        loads = sorted(loads, key=lambda load: self._host.slot(load[0]))
        for start in range(0, len(loads), self.batch_blocks):
            batch = loads[start : start + self.batch_blocks]
            indexes = torch.tensor([block for _, block in batch], dtype=torch.int32)
            runs = self._host.runs([buffer for buffer, _ in batch])
            with self._inward.queue(indexes) as (on_device, staged):
                for run, part in _pair(runs, staged):
                    part.copy_(run, non_blocking=True)
                self._backend.scatter_blocks(self.kv, on_device, staged)


def _pair(runs: list[Tensor], staged: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    parts = staged.view(torch.uint8).split_with_sizes([len(run) for run in runs])
    return zip(runs, parts, strict=True)


class _Lane:
    """A stream, and a staging buffer that only it uses. Its order keeps batches apart there."""

    def __init__(self, kv: Tensor, num_blocks: int) -> None:
        # torch.cpu has streams and events too, which do nothing.
        self._api = torch.get_device_module(kv.device)
        self._stream = self._api.Stream()
        self._staging = kv.new_empty(num_blocks, kv.shape[1])
        self._queuing = threading.Lock()
        self._api.synchronize()  # Its memory may just have been another stream's.

    @contextmanager
    def queue(self, indexes: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Gives `indexes` on the device, and a staging row for each.

        What is queued inside has ended when this is left, after an error too.
        """
        # A blocking event lets the thread sleep, where it would otherwise spin.
        done = torch.cuda.Event(blocking=True) if self._staging.is_cuda else self._api.Event()
        try:
            with self._queuing, self._api.stream(self._stream):
                try:
                    on_device = indexes.to(self._staging.device, non_blocking=True)
                    yield on_device, self._staging[: len(indexes)]
                finally:
                    done.record(self._stream)
        finally:
            done.synchronize()  # Outside the lock, so that the next batch queues meanwhile.
