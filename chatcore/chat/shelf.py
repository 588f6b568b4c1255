"""Documents that are open in memory, once for all users. It checks no permission."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from chatcore.chat.corpus import Corpus
from chatcore.chat.reading import Reading

Ids = tuple[str, ...]
Item = TypeVar("Item")
_MAX_ITEMS = 500
_MAX_CHARACTERS = 100_000_000


@dataclass
class Opened:
    corpus: Corpus
    readings: dict[str, Reading] = field(default_factory=dict)  # By user, so each stops their own

    def close(self) -> None:
        for reading in self.readings.copy().values():
            reading.cancel()


class Shelf(Generic[Item]):
    """Items by the documents that they are made of. Many may ask at once; one makes it."""

    def __init__(
        self,
        count_characters: Callable[[Item], int],
        close: Callable[[Item], None] = lambda _: None,
    ) -> None:
        self._count_characters = count_characters
        self._close = close
        self._items: OrderedDict[Ids, Future[Item]] = OrderedDict()  # Least recent first
        self._lock = threading.Lock()

    def get(self, ids: Ids, make: Callable[[], Item]) -> Item:
        own: Future[Item] = Future()
        with self._lock:
            future = self._items.setdefault(ids, own)
            self._items.move_to_end(ids)
        if future is own:  # Outside the lock, since a long document takes seconds.
            try:
                own.set_result(make())
            except BaseException as error:
                self.drop(lambda key: key == ids)
                own.set_exception(error)
            self._trim()
        return future.result()

    def ids(self) -> set[str]:
        with self._lock:
            return {each for ids in self._items for each in ids}

    def peek(self, ids: Ids) -> Item | None:
        future = self._items.get(ids)
        return future.result() if future and _is_made(future) else None

    def drop(self, is_unwanted: Callable[[Ids], bool]) -> None:
        with self._lock:
            dropped = [self._items.pop(ids) for ids in list(self._items) if is_unwanted(ids)]
        for future in filter(_is_made, dropped):
            self._close(future.result())

    def _trim(self) -> None:
        with self._lock:
            made = {ids: each.result() for ids, each in self._items.items() if _is_made(each)}
        characters, excess = 0, set()
        for count, (ids, item) in enumerate(reversed(made.items())):
            characters += self._count_characters(item)
            if count >= _MAX_ITEMS or (count and characters > _MAX_CHARACTERS):
                excess.add(ids)
        self.drop(excess.__contains__)


def _is_made(future: Future[Item]) -> bool:
    return future.done() and not future.exception()
