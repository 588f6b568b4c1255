"""The memory of the KV pool, and copies of its blocks to and from host memory."""

from __future__ import annotations

import mmap
import sys

import numpy as np
import torch

from chatcore_kernels.batch import BLOCK_TOKENS
from chatcore_kernels.contract import Backend, ModelShape


class Pool:
    """On a CPU a block takes memory only once it is written. Copies are for any thread."""

    def __init__(self, backend: Backend, shape: ModelShape, num_blocks: int) -> None:
        self.num_blocks = num_blocks
        self.block_bytes = shape.block_elements * backend.dtype.itemsize
        # For each byte of a block's layer, the token that it belongs to.
        self.layout = backend.kv_layout(shape).byte().numpy().repeat(backend.dtype.itemsize)
        self._pages: mmap.mmap | None = None
        size = num_blocks * self.block_bytes
        if backend.device.type == "cpu" and sys.platform == "linux":
            self._pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
            memory = torch.frombuffer(self._pages, dtype=torch.uint8)
        else:
            memory = torch.empty(size, dtype=torch.uint8, device=backend.device)
        self._bytes = memory.view(num_blocks, self.block_bytes)
        self.kv = self._bytes.view(backend.dtype)

    def copy_out(self, block: int, num_tokens: int) -> memoryview:
        host = torch.empty(self.block_bytes, dtype=torch.uint8, pin_memory=self.kv.is_cuda)
        buffer = host.copy_(self._bytes[block]).numpy()
        if num_tokens < BLOCK_TOKENS:
            # The rest is left over from other chats, and must not outlive them on disk.
            layers = buffer.reshape(-1, len(self.layout))
            layers *= self.layout < num_tokens
        return buffer.data

    def copy_in(self, buffer: memoryview, block: int) -> None:
        self._bytes[block].copy_(torch.from_numpy(np.frombuffer(buffer, np.uint8)))

    def give_back(self, block: int) -> None:
        """Returns a free block's whole pages to the system, or swapping would save no memory."""
        start = -(-block * self.block_bytes // mmap.PAGESIZE) * mmap.PAGESIZE
        end = (block + 1) * self.block_bytes // mmap.PAGESIZE * mmap.PAGESIZE
        if self._pages is not None and start < end:
            self._pages.madvise(mmap.MADV_DONTNEED, start, end - start)
