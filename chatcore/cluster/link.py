"""The front's end of one replica. It blocks, and so is never used from an event loop but to `send`."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from typing import Any, Literal

from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from chatcore.cluster.replica import Greeting, LostError
from chatcore.engine.protocol import Command, Event, Reply

_CALL_SECONDS = 120
_FAILURES = (RayError, RayServeException, TimeoutError)
# One that is joining is told of deletions, but is given no request until it has erased what it missed.
State = Literal["down", "joining", "up"]


class Link:
    def __init__(self, handle: DeploymentHandle[Any]) -> None:
        self.state: State = "down"
        self.missed: set[str] = set()  # These tags were forgotten while it was down.
        self._greet: Any = handle.greet
        self._end: Any = handle.end
        self._call: Any = handle.call
        self._events: Any = handle.options(method_name="events", stream=True)
        self.session = ""

    def greet(self) -> Greeting:
        """Wait until its model has loaded."""
        greeting = _reply(self._greet.remote(), None)
        self.session = greeting.session
        return greeting

    def end(self, session: str) -> None:
        """Have the replica end that session's stream, if it still has it."""
        self._end.remote(session)

    def events(self) -> Iterator[list[tuple[int, Event]]]:
        """Yield each batch until the replica has stopped or is lost."""
        try:
            yield from map(pickle.loads, self._events.remote(self.session))
        except _FAILURES:
            return

    def call(self, command: Command[Reply]) -> Reply:
        return self.wait(self.send(command))

    def send(self, command: Command[Any]) -> object:
        return self._call.remote(self.session, pickle.dumps(command))

    def wait(self, sent: object) -> Any:  # noqa: ANN401 (the command decides)
        """Ray Serve holds a call while its replica starts again, so one gives up with the stream."""
        session = self.session
        for _ in range(_CALL_SECONDS):
            try:
                return _reply(sent, 1)
            except _StillWaitingError:
                if self.state == "down" or self.session != session:
                    break
        raise LostError("A replica has stopped answering.")


class _StillWaitingError(Exception):
    pass


def _reply(sent: Any, seconds: float | None) -> Any:  # noqa: ANN401 (Ray declares no types)
    try:
        reply = pickle.loads(sent.result(timeout_s=seconds))
    except TimeoutError as error:
        raise _StillWaitingError from error
    except _FAILURES as error:
        raise LostError("It has failed. " + str(error).strip().rpartition("\n")[2]) from error
    if isinstance(reply, Exception):
        raise reply
    return reply
