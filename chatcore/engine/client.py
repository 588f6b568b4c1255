"""The one way into an engine. All that passes is plain data from protocol.py."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from chatcore.engine.engine import Engine
from chatcore.engine.protocol import (
    Cancel,
    Command,
    Describe,
    Event,
    Finished,
    Reply,
    Request,
    Shutdown,
    Submit,
)

Listener = Callable[[Event], None]


class EngineClient:
    """Any thread may use it. Listeners run on the engine's thread, so they must be quick."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._listeners: dict[int, Listener] = {}
        engine.emit = self._deliver
        self.info = self.call(Describe())

    def call(self, command: Command[Reply]) -> Reply:
        return cast(Reply, self._engine.handle(command))

    def submit(self, request: Request, listener: Listener) -> None:
        self._listeners[request.id] = listener
        try:
            self.call(Submit(request))
        except Exception:
            del self._listeners[request.id]
            raise

    def cancel(self, request: Request) -> None:
        self.call(Cancel(request.id))

    def close(self) -> None:
        self.call(Shutdown())

    def _deliver(self, request_id: int, event: Event) -> None:
        find = self._listeners.pop if isinstance(event, Finished) else self._listeners.__getitem__
        find(request_id)(event)
