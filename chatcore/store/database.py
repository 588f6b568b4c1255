"""What the store needs of a database: transactions that read one moment, and writers that take turns."""

from __future__ import annotations

import contextlib
import copy
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from sqlalchemy import Engine, Executable, Select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.orm import Session

from chatcore.errors import StoreError, reporting_os_errors
from chatcore.store.changes import EVERYONE, Changes
from chatcore.store.reserve import Reserve

Result = TypeVar("Result")


class Database(ABC):
    """A write excludes all others, unless it is made `within` a part, which it must then keep to."""

    def __init__(self, folder: Path, engine: Engine) -> None:
        self.folder = folder
        self.reserve = Reserve(folder)
        self.changes = Changes()
        self._engine = engine
        self._concerned: tuple[str, bool] | None = None
        self._part = EVERYONE

    def about(self, owner_id: str, of_library: bool = False) -> Self:
        """Return the same database, whose writes keep to that owner's things and are told to them."""
        view = self.within(owner_id)
        view._concerned = owner_id, of_library
        return view

    def within(self, part: str) -> Self:
        """Return the same database, whose writes need not wait for those in other parts."""
        view = copy.copy(self)
        view._part = part
        return view

    @abstractmethod
    def prepare(self) -> None:
        """Create the tables, or bring them to this release's format."""

    @abstractmethod
    def open_unchanged(self) -> None:
        """Connect without creating or migrating. Raises StoreError unless the format is known."""

    @abstractmethod
    def copy_to(self, target: Path) -> None:
        """Write an SQLite file that shows one moment, whatever is written meanwhile."""

    @abstractmethod
    def truncate_log(self, patience_seconds: float) -> bool:
        """Empty the write-ahead log, which holds deleted text. False while a reader prevents it."""

    @abstractmethod
    def with_reserve_if_needed(self, attempt: Callable[[], Result]) -> Result:
        """If the data folder's disk is full, try again with the space that was set aside."""

    def reading(self) -> contextlib.AbstractContextManager[Session]:
        return self._transaction(is_writing=False)

    @contextlib.contextmanager
    def writing(self) -> Iterator[Session]:
        with self._transaction(is_writing=True) as session:
            yield session
        if self._concerned:
            self.changes.tell(*self._concerned)

    def rows(self, query: Executable, **parameters: object) -> Sequence[Any]:
        """One statement shows one moment by itself, and a session would cost as much again."""
        with self.reporting_errors(), self._engine.connect() as connection:
            return connection.execute(query, parameters).all()

    def scalars(self, query: Select[Result]) -> list[Result]:
        with self.reading() as session:
            return list(session.scalars(query))

    def insist(self, write: Callable[[Session], Result]) -> Result:
        """Commit a write on a full disk too. It is for deleting, and for what must come first."""

        def attempt() -> Result:
            with self.writing() as session:
                return write(session)

        return self.with_reserve_if_needed(attempt)

    def close(self) -> None:
        self._engine.dispose()

    @contextlib.contextmanager
    def reporting_errors(self) -> Iterator[None]:
        try:
            with reporting_os_errors(self.folder):
                yield
        except (DBAPIError, PoolTimeoutError, sqlite3.Error) as error:
            raise self._explain(error) from error

    @contextlib.contextmanager
    def _transaction(self, is_writing: bool) -> Iterator[Session]:
        session = Session(self._engine, expire_on_commit=False)
        with self.reporting_errors(), session, session.begin():
            self._begin(session, is_writing)
            yield session

    @abstractmethod
    def _begin(self, session: Session, is_writing: bool) -> None: ...

    @abstractmethod
    def _explain(self, error: Exception) -> StoreError: ...
