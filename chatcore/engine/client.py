"""The one way into an engine. All that passes is plain data from protocol.py."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from chatcore.engine.engine import Engine
from chatcore.engine.protocol import (
    Cancel,
    Command,
    Describe,
    Discard,
    Event,
    Finished,
    IsReady,
    IsRunning,
    Reply,
    Request,
    Shutdown,
    Submit,
)
from chatcore.errors import EngineError, ModelChangedError

Listener = Callable[[Event], None]


class EngineClient:
    """Any thread may use it. Listeners run on the engine's thread, so they must be quick."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._listeners: dict[int, Listener] = {}
        engine.emit = self._deliver
        self.info = self.call(Describe())

    def call(self, command: Command[Reply]) -> Reply:
        try:
            if engine := getattr(self, "_engine", None):
                return cast(Reply, engine.handle(command))
        except EngineError:
            if hasattr(self, "_engine"):  # Otherwise it was retired during the call.
                raise
        if isinstance(command, Cancel | Discard | IsReady | IsRunning | Shutdown):
            return cast(Reply, None)
        raise ModelChangedError("The model has been changed. Try again.", retry_seconds=1)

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

    def retire(self) -> None:
        """Close the engine for a change of model, and let go of its weights and KV."""
        engine = self._engine
        del self._engine
        engine.handle(Shutdown())

    def _deliver(self, request_id: int, event: Event) -> None:
        find = self._listeners.pop if isinstance(event, Finished) else self._listeners.__getitem__
        find(request_id)(event)
