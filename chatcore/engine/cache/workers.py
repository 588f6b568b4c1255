"""Threads that move KV beside the engine's steps, and report back to its thread."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Literal, TypeVar

Lane = Literal["copy", "read", "write"]
Result = TypeVar("Result")

# Writes have one thread, because they must happen in order.
_THREADS: dict[Lane, int] = {"copy": 2, "read": 4, "write": 1}
# A step waits for its slowest thread, so whatever is taken from one core is lost to all.
_SHARE_WHILE_STREAMING = 0.12
_log = logging.getLogger(__name__)


class Workers:
    def __init__(self, report: Callable[[Callable[[], None]], None]) -> None:
        self.num_pending = 0
        self._report = report
        self._lanes = {lane: ThreadPoolExecutor(n, f"kv-{lane}") for lane, n in _THREADS.items()}
        self._unhindered = threading.Event()
        self._unhindered.set()
        self._turn = threading.Lock()
        self._rest_until = 0.0

    def set_streaming(self, is_streaming: bool) -> None:
        """While answers stream, the workers together keep to a small share of one core."""
        if is_streaming:
            self._unhindered.clear()
        else:
            self._unhindered.set()

    def run(
        self, lane: Lane, job: Callable[[], Result], then: Callable[[Result | None], None]
    ) -> None:
        """`then` runs on the engine's thread, with None if the job raised."""

        def work() -> None:
            self._wait_for_turn()
            started, result = time.thread_time(), None
            try:
                result = job()
            except Exception as error:
                _log.info("A %s of the KV cache failed: %r", lane, error)
            if not self._unhindered.is_set():
                rest = (time.thread_time() - started) / _SHARE_WHILE_STREAMING
                self._rest_until = max(self._rest_until, time.monotonic()) + rest
            self._report(partial(finish, result))

        def finish(result: Result | None) -> None:
            self.num_pending -= 1
            then(result)

        self.num_pending += 1
        self._lanes[lane].submit(work)

    def close(self) -> None:
        self.set_streaming(False)
        for lane in self._lanes.values():
            lane.shutdown(wait=False, cancel_futures=True)

    def _wait_for_turn(self) -> None:
        with self._turn:
            while (rest := self._rest_until - time.monotonic()) > 0:
                if self._unhindered.wait(rest):
                    self._rest_until = 0.0
