"""Collects copies between the pool and host memory into batches, each one job for a worker."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import zip_longest
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from chatcore.engine.cache.pool import Pool
    from chatcore.engine.cache.workers import Workers


class Copier:
    """Beside a GPU, a job for each block would take longer than the block's copy.

    Each `then` runs on the engine's thread once its copy has ended, with None if that failed.
    """

    def __init__(self, pool: Pool, workers: Workers) -> None:
        self._pool = pool
        self._workers = workers
        self._outgoing: list[tuple[tuple[int, int], Callable[[memoryview | None], None]]] = []
        self._incoming: list[tuple[tuple[memoryview, int], Callable[[bool | None], None]]] = []

    def copy_out(
        self, block: int, num_tokens: int, then: Callable[[memoryview | None], None]
    ) -> None:
        self._outgoing.append(((block, num_tokens), then))
        if len(self._outgoing) == self._pool.batch_blocks:
            self._start_outgoing()

    def copy_in(self, buffer: memoryview, block: int, then: Callable[[bool | None], None]) -> None:
        self._incoming.append(((buffer, block), then))
        if len(self._incoming) == self._pool.batch_blocks:
            self._start_incoming()

    def flush(self) -> None:
        """Starts the batches that are not full."""
        if self._incoming:
            self._start_incoming()
        if self._outgoing:
            self._start_outgoing()

    def _start_outgoing(self) -> None:
        batch, self._outgoing = self._outgoing, []

        def copied(buffers: list[memoryview] | None) -> None:
            for (_, then), buffer in zip_longest(batch, buffers or ()):
                then(buffer)

        self._workers.run("copy", partial(self._pool.copy_out, [pick for pick, _ in batch]), copied)

    def _start_incoming(self) -> None:
        batch, self._incoming = self._incoming, []

        def copy() -> bool:
            self._pool.copy_in([load for load, _ in batch])
            return True

        def copied(is_sound: bool | None) -> None:
            for _, then in batch:
                then(is_sound)

        self._workers.run("copy", copy, copied)
