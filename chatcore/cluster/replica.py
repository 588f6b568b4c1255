"""An engine inside a Ray Serve deployment. One stream carries the events of all its requests."""

from __future__ import annotations

import asyncio
import contextlib
import pickle
import sys
import uuid
from collections import deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from chatcore.engine.client import EngineClient
from chatcore.engine.protocol import (
    Command,
    Encode,
    EngineInfo,
    Event,
    Finished,
    IsRunning,
    Shutdown,
    Submit,
)
from chatcore.errors import ChatcoreError, EngineError

HEARTBEAT_SECONDS = 2
_GATHERING_SECONDS = 0.001  # A step's other events follow its first within this time.
_MAX_WAITING_COMMANDS = 64
# It gives the engine, and a text that differs whenever its model does.
Loader = Callable[[], tuple[EngineClient, str]]


class Greeting(NamedTuple):
    session: str
    info: EngineInfo
    model: str


class LostError(EngineError):
    """The replica is gone, or has started again, and so knows nothing of our requests."""


class Replica:
    """Replies are pickled by us, so that an error arrives as itself and is in none of Ray's logs."""

    def __init__(self, load: Loader) -> None:
        sys.setswitchinterval(0.001)  # The engine needs the GIL between steps.
        _listen_only_at_own_address()
        self._threads = ThreadPoolExecutor(_MAX_WAITING_COMMANDS, "command")
        # Encoders wait for their turn, and must not keep a deletion or a question waiting too.
        self._encoding = ThreadPoolExecutor(_MAX_WAITING_COMMANDS, "encode")
        self._loading = self._threads.submit(load)
        self._session = ""
        self._has_stopped = self._has_failed = False
        self._running: dict[int, Submit] = {}
        self._events: deque[tuple[int, Event]] = deque()
        self._wake: Callable[[], object] = lambda: None

    async def greet(self) -> bytes:
        """Begin a session. The last one's requests have been moved, and are ended."""
        try:
            engine, model = await asyncio.wrap_future(self._loading)
        except ChatcoreError as error:
            self._has_failed = True  # The front knows why now, so Ray Serve may try again.
            return pickle.dumps(error)
        self._session, self._events = uuid.uuid4().hex, deque()
        for each in list(self._running.values()):
            engine.cancel(each.request)
        return pickle.dumps(Greeting(self._session, engine.info, model))

    async def end(self, session: str) -> None:
        if session == self._session:
            self._session = ""

    async def events(self, session: str) -> AsyncIterator[bytes]:
        arrived, loop, queue = asyncio.Event(), asyncio.get_running_loop(), self._events
        self._wake = lambda: arrived.is_set() or loop.call_soon_threadsafe(arrived.set)
        while session == self._session:
            is_last = self._has_stopped
            arrived.clear()
            yield pickle.dumps([queue.popleft() for _ in range(len(queue))])
            if is_last:
                return
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(arrived.wait(), HEARTBEAT_SECONDS)
            await asyncio.sleep(_GATHERING_SECONDS)

    async def call(self, session: str, command: bytes) -> bytes:
        if session != self._session:
            return pickle.dumps(LostError())
        asked = pickle.loads(command)
        threads = self._encoding if isinstance(asked, Encode) else self._threads
        reply = await asyncio.wrap_future(threads.submit(self._run, asked, self._events))
        return pickle.dumps(reply)

    def check_health(self) -> None:
        """Ray Serve replaces a replica for which this raises."""
        if self._has_failed:
            raise EngineError("The model has not loaded.")
        is_loaded = self._loading.done() and not self._loading.exception()
        if is_loaded and not (self._has_stopped or self._engine.call(IsRunning())):
            raise EngineError("The engine has stopped.")

    @property
    def _engine(self) -> EngineClient:
        return self._loading.result()[0]

    def _run(self, command: Command[Any], queue: deque[tuple[int, Event]]) -> object:
        try:
            if isinstance(command, Submit):
                self._submit(command, queue)
                return None
            reply = self._engine.call(command)
        except ChatcoreError as error:
            return error if self._engine.call(IsRunning()) else LostError()
        if isinstance(command, Shutdown):
            self._has_stopped = True
            self._wake()
        return reply

    def _submit(self, command: Submit, queue: deque[tuple[int, Event]]) -> None:
        key = command.request.id

        def listen(event: Event) -> None:
            if isinstance(event, Finished):
                self._running.pop(key, None)
                if event.reason == "error" and not self._engine.call(IsRunning()):
                    self._session = ""  # The stream then ends, and the request goes on elsewhere.
                    return
            queue.append((key, event))
            self._wake()

        self._running[key] = command
        try:
            self._engine.submit(command.request, listen)
        except ChatcoreError:
            del self._running[key]
            raise


def _listen_only_at_own_address() -> None:
    """Ray Serve opens a port on every address for each replica, and has no option for that."""
    import ray
    from ray.serve._private import replica

    module: Any = replica
    add_port, host = module.add_port_to_grpc_server, ray.util.get_node_ip_address()
    address = f"[{host}]:0" if ":" in host else f"{host}:0"
    module.add_port_to_grpc_server = lambda server, _: add_port(server, address)
