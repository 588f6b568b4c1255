"""Holds each user to the limits on stored bytes and on requests."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterable
from typing import Protocol
from weakref import WeakSet

from chatcore.accounts.limits import Limits
from chatcore.engine.client import EngineClient
from chatcore.engine.protocol import CountUnfinished, Finished
from chatcore.errors import LimitError
from chatcore.llm.llm import LLM
from chatcore.sizes import format_size
from chatcore.store.store import Store


class _Turn(Protocol):
    @property
    def ending(self) -> Finished | None: ...


class Quotas:
    def __init__(self, limits: Limits | None, store: Store, engine: EngineClient) -> None:
        self.limits = limits
        # A user's lock is held from a check until the thing that it allowed has been added.
        self.locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._store = store
        self._engine: EngineClient | None = engine  # Only this one takes new requests.
        self.is_draining = False
        self._turns: WeakSet[_Turn] = WeakSet()
        self._turns_lock = threading.Lock()

    def require_storage(self, owner_id: str, num_bytes: int) -> None:
        if not self.limits:
            return
        if (used := self._store.count_bytes(owner_id)) + num_bytes > self.limits.stored_bytes:
            raise LimitError(
                f"This needs {format_size(num_bytes)}, but you have stored {format_size(used)} of "
                f"the {format_size(self.limits.stored_bytes)} that each user may. "
                "Delete a document or a chat first.",
                retry_seconds=3600,
            )

    def add_turns(self, turns: Iterable[_Turn]) -> None:
        """A turn of the API may take several requests, and between two the engine knows nothing of it."""
        with self._turns_lock:
            self._turns.update(turns)

    def has_running_turns(self) -> bool:
        with self._turns_lock:
            return not all(each.ending for each in self._turns)

    def admit_to(self, engine: EngineClient | None) -> None:
        """From now on refuse requests to any other engine. Those already allowed have started."""
        self._engine = engine
        for lock in self.locks.copy().values():
            with lock:
                pass

    def require_free_requests(self, llm: LLM, wanted: int = 1) -> None:
        """`llm` is a user's view of the model."""
        if self.is_draining:
            raise LimitError("Chatcore is stopping. Ask again in a minute.", retry_seconds=30)
        if llm.engine is not self._engine:
            raise LimitError("The model is being changed. Ask again in a moment.", retry_seconds=5)
        count = llm.engine.call(CountUnfinished(llm.scope))
        if self.limits and count + wanted > self.limits.requests:
            raise LimitError(
                f"You have {count} requests under way and ask for {wanted} more, "
                f"but the limit is {self.limits.requests}. Wait for one to end.",
                retry_seconds=5,
            )
