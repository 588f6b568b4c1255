"""The memory of the KV pool, and copies of its blocks to and from host memory."""

from __future__ import annotations

import torch

from chatcore.engine import pages
from chatcore_kernels.batch import BLOCK_TOKENS
from chatcore_kernels.contract import Backend, ModelShape, block_bytes


class Pool:
    """On a CPU a block takes memory only once it is written. Copies are for any thread."""

    def __init__(self, backend: Backend, shape: ModelShape, num_blocks: int) -> None:
        self.num_blocks = num_blocks
        self.block_bytes = block_bytes(backend, shape)
        # For each byte of a block's layer, the token that it belongs to.
        self.layout = backend.kv_layout(shape).byte().numpy().repeat(backend.kv_dtype.itemsize)
        size, device = num_blocks * self.block_bytes, backend.device
        is_cpu = device.type == "cpu"
        memory = (
            pages.allocate(size) if is_cpu else torch.empty(size, dtype=torch.uint8, device=device)
        )
        self._bytes = memory.view(num_blocks, self.block_bytes)
        self.kv = self._bytes.view(backend.kv_dtype)

    def copy_out(self, block: int, num_tokens: int) -> memoryview:
        if self.kv.is_cpu:
            pages.populate(host := pages.allocate(self.block_bytes))
        else:
            host = torch.empty(self.block_bytes, dtype=torch.uint8, pin_memory=True)
        buffer = host.copy_(self._bytes[block]).numpy()
        if num_tokens < BLOCK_TOKENS:
            # The rest is left over from other chats, and must not outlive them on disk.
            layers = buffer.reshape(-1, len(self.layout))
            layers *= self.layout < num_tokens
        return buffer.data

    def copy_in(self, buffer: memoryview, block: int) -> None:
        pages.populate(self._bytes[block])
        self._bytes[block].copy_(torch.frombuffer(buffer, dtype=torch.uint8))

    def give_back(self, block: int) -> None:
        """For a free block, or on a CPU swapping would save no memory."""
        pages.hand_back(self._bytes[block])
