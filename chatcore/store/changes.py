"""Tells those who show a user's things that these have changed, so that nobody has to poll."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

EVERYONE = "*"
# It is told whose change it was. It runs on the writer's thread, so it must be quick.
Listener = Callable[[str], object]


class Changes:
    """Only this process's changes are told."""

    def __init__(self) -> None:
        self._listeners: dict[Listener, str] = {}
        self.library_version = 0  # It grows whenever anybody's documents or collections change.

    @contextmanager
    def listening(self, owner_id: str, listener: Listener) -> Iterator[None]:
        self._listeners[listener] = owner_id
        try:
            yield
        finally:
            del self._listeners[listener]

    def tell(self, owner_id: str, of_library: bool = False) -> None:
        self.library_version += of_library or owner_id == EVERYONE
        for listener, wanted in self._listeners.copy().items():
            if owner_id in (wanted, EVERYONE):
                listener(owner_id)
