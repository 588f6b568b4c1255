"""Host buffers for a GPU's blocks, cut from a few large slabs of pinned memory."""

from __future__ import annotations

import heapq
import logging
import threading
import weakref
from collections import deque

import torch
from torch import Tensor

# Small enough to pin without a long stall, and large enough that its unused end hardly counts.
_SLAB_BYTES = 128 << 20
_log = logging.getLogger(__name__)

Slot = tuple[int, int]  # A slab, and a row of it


class PinnedBuffers:
    """Pins at most `limit` bytes, as they are needed. For any thread.

    torch rounds each pinned allocation up to a power of two, so slabs have just such sizes.
    """

    def __init__(self, block_bytes: int, limit: int, device: torch.device) -> None:
        self._block_bytes = block_bytes
        self._pins = device.type == "cuda"
        self._unmade_slabs: deque[int] = deque()
        size = max(_SLAB_BYTES, 1 << (8 * block_bytes).bit_length())
        while size >= block_bytes:
            count, limit = divmod(limit, size)
            self._unmade_slabs += [size] * count
            size //= 2
        self.num_blocks = sum(size // block_bytes for size in self._unmade_slabs)
        self._slabs: list[Tensor] = []
        self._free: list[Slot] = []  # A heap, so that buffers taken together lie together
        self._lent: dict[int, Slot] = {}  # By the id of the array behind a buffer
        self._returned: deque[Slot] = deque()
        self._lock = threading.Lock()

    def take(self) -> memoryview:
        """It returns by itself when nothing refers to it. Past the limit it is not pinned."""
        with self._lock:
            while self._returned:
                heapq.heappush(self._free, self._returned.pop())
            if not self._free and self._unmade_slabs:
                self._make_slab()
            if not self._free:
                return torch.empty(self._block_bytes, dtype=torch.uint8).numpy().data
            slab, row = heapq.heappop(self._free)
        array = self._slabs[slab][row].numpy()
        self._lent[id(array)] = slab, row
        weakref.finalize(array, self._take_back, id(array))
        return array.data

    def slot(self, buffer: memoryview) -> Slot:
        """For sorting. The slab is -1 for a buffer from elsewhere."""
        return self._lent.get(id(buffer.obj), (-1, 0))

    def runs(self, buffers: list[memoryview]) -> list[Tensor]:
        """The buffers' memory in their order, as [blocks, bytes], with neighbours joined."""
        runs: list[Tensor] = []
        following = None
        for buffer in buffers:
            slab, row = self.slot(buffer)
            if slab < 0:
                runs.append(torch.frombuffer(buffer, dtype=torch.uint8)[None])
            else:
                first = row - len(runs.pop()) if (slab, row) == following else row
                runs.append(self._slabs[slab][first : row + 1])
            following = slab, row + 1
        return runs

    def _take_back(self, key: int) -> None:
        """Without the lock, since the collector may call this while its thread holds that."""
        self._returned.append(self._lent.pop(key))

    def _make_slab(self) -> None:
        size = self._unmade_slabs.popleft()
        try:
            memory = torch.empty(size, dtype=torch.uint8, pin_memory=self._pins)
        except RuntimeError as error:
            _log.warning("No more memory can be pinned, so swaps will be slower: %s", error)
            self._unmade_slabs.clear()
            return
        num_rows = size // self._block_bytes
        self._free = [(len(self._slabs), row) for row in range(num_rows)]
        self._slabs.append(memory[: num_rows * self._block_bytes].view(num_rows, -1))
