"""The memory of the KV pool, and copies of its blocks to and from host memory."""

from __future__ import annotations

import torch

from chatcore.engine.cache import pages
from chatcore_kernels.batch import BLOCK_TOKENS
from chatcore_kernels.contract import Backend, ModelShape, block_bytes


class Pool:
    """On a CPU a block takes memory only once it is written.

    Copies are for any thread, and have ended when they return.
    """

    batch_blocks = 1  # How many blocks are best copied in one call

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

    def allow_host_memory(self, num_bytes: int) -> int:
        """Before any copy. Returns how many blocks that holds."""
        return num_bytes // self.block_bytes

    def copy_out(self, picks: list[tuple[int, int]]) -> list[memoryview]:
        """For each (block, number of tokens), the block with zeros past those tokens.

        The rest is left over from other chats, and must not outlive them on disk.
        """
        buffers = []
        for block, num_tokens in picks:
            pages.populate(host := pages.allocate(self.block_bytes))
            buffer = host.copy_(self._bytes[block]).numpy()
            if num_tokens < BLOCK_TOKENS:
                layers = buffer.reshape(-1, len(self.layout))
                layers *= self.layout < num_tokens
            buffers.append(buffer.data)
        return buffers

    def copy_in(self, loads: list[tuple[memoryview, int]]) -> None:
        for buffer, block in loads:
            pages.populate(self._bytes[block])
            self._bytes[block].copy_(torch.frombuffer(buffer, dtype=torch.uint8))

    def prepare(self, block: int) -> None:
        """Maps a free block's memory now, which would otherwise hold up the step that writes it."""
        pages.populate(self._bytes[block])

    def give_back(self, block: int) -> None:
        """For a free block, or on a CPU swapping would save no memory."""
        pages.hand_back(self._bytes[block])
