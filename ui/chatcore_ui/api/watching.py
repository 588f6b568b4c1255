"""Follows running outputs from the event loop, and stops them when their client hangs up."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence

from starlette.types import Receive

from chatcore.chat.completions import Output
from chatcore.errors import EngineError, RequestError

# The event loop keeps only weak references to its tasks.
_watchers: set[asyncio.Task[None]] = set()


def cancel_on_hang_up(outputs: Sequence[Output], receive: Receive) -> None:
    """A failed write would reveal a hang-up too late, as nothing is written during prefill."""

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        for output in outputs:
            output.cancel()

    _watchers.add(watcher := asyncio.create_task(watch()))
    watcher.add_done_callback(_watchers.discard)


async def changes(outputs: Sequence[Output]) -> AsyncIterator[set[int]]:
    """Yield the indexes of the ended outputs, each time that any may have changed."""
    changed, loop = asyncio.Event(), asyncio.get_running_loop()

    def wake() -> None:
        with contextlib.suppress(RuntimeError):  # The loop closes first at shutdown.
            loop.call_soon_threadsafe(changed.set)

    for output in outputs:
        output.on_change = wake
    while True:
        changed.clear()
        endings = {index: ending for index, each in enumerate(outputs) if (ending := each.ending)}
        for reason, error, has_left_grammar in endings.values():
            if has_left_grammar:
                raise RequestError(error)
            if reason not in ("stop", "length"):
                raise EngineError(error or "The answer was cut off: Chatcore is stopping.")
        yield set(endings)
        if len(endings) == len(outputs):
            return
        await changed.wait()
