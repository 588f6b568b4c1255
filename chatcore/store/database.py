"""Opens the database, and words conditions for it. With upgrade.py, this is all that knows SQLite."""

from __future__ import annotations

import contextlib
import copy
import json
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Executable, Select, event, func, select, text
from sqlalchemy.exc import DatabaseError, DBAPIError, OperationalError
from sqlalchemy.orm import InstrumentedAttribute, Session

from chatcore.errors import DiskFullError, StoreError, reporting_os_errors
from chatcore.store.changes import Changes
from chatcore.store.reserve import Reserve
from chatcore.store.upgrade import (
    LOCK_SECONDS,
    engine_for,
    explain_error,
    require_known_format,
    upgrade,
)

_SHRINK_SECONDS = 0.2
Result = TypeVar("Result")


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.folder = path.parent
        self.reserve = Reserve(self.folder)
        self._engine = engine_for(path, max_overflow=-1)
        event.listen(self._engine, "connect", _configure)
        self.changes = Changes()
        self._concerned: str | None = None

    def about(self, owner_id: str) -> Database:
        """Return the same database, whose writes are told as changes of that owner's things."""
        view = copy.copy(self)
        view._concerned = owner_id
        return view

    def prepare(self) -> None:
        """Create the database, or bring it to this release's format."""
        self.with_reserve_if_needed(self._prepare)

    def open_unchanged(self) -> None:
        """Connect without creating or migrating. Raises StoreError unless the format is known."""

        def connect() -> None:
            require_known_format(self.path)
            with self.reading() as session:  # The log's index, which takes room, then stays open.
                session.connection().exec_driver_sql("PRAGMA schema_version")

        self.with_reserve_if_needed(connect)

    def reading(self) -> contextlib.AbstractContextManager[Session]:
        return self._transaction("BEGIN")

    @contextlib.contextmanager
    def writing(self) -> Iterator[Session]:
        """Take the write lock first, since a reader that asks for it later may be refused."""
        with self._transaction("BEGIN IMMEDIATE") as session:
            yield session
        if self._concerned:
            self.changes.tell(self._concerned)

    def rows(self, query: Executable) -> Sequence[Any]:
        with self.reading() as session:
            return session.execute(query).all()

    def scalars(self, query: Select[Result]) -> list[Result]:
        with self.reading() as session:
            return list(session.scalars(query))

    def insist(self, write: Callable[[Session], Result]) -> Result:
        """Commit a write on a full disk too. It is for deleting, and for what must come first."""

        def attempt() -> Result:
            with self.writing() as session:
                return write(session)

        return self.with_reserve_if_needed(attempt)

    def truncate_log(self, patience_seconds: float) -> bool:
        """Empty the write-ahead log, which holds deleted text. False while a reader prevents it."""
        return self.with_reserve_if_needed(partial(self._checkpoint, patience_seconds))

    def is_sound(self) -> bool:
        """Read all of the database, and check its structure."""
        with self.reading() as session:
            try:
                return session.scalar(text("PRAGMA integrity_check")) == "ok"
            except DatabaseError as error:
                if isinstance(error, OperationalError):  # The disk has failed, not the file.
                    raise
                return False

    def close(self) -> None:
        self._engine.dispose()

    @contextlib.contextmanager
    def reporting_errors(self) -> Iterator[None]:
        try:
            with reporting_os_errors(self.folder):
                yield
        except (DBAPIError, sqlite3.Error) as error:
            raise explain_error(self.path, error) from error

    @contextlib.contextmanager
    def _transaction(self, begin: str) -> Iterator[Session]:
        session = Session(self._engine, expire_on_commit=False)
        with self.reporting_errors(), session, session.begin():
            session.connection().exec_driver_sql(begin)
            yield session

    def with_reserve_if_needed(self, attempt: Callable[[], Result]) -> Result:
        with contextlib.suppress(DiskFullError):
            return attempt()
        with self.reserve.released():
            self._shrink_log()
            try:
                return attempt()
            finally:
                self._shrink_log()

    def _shrink_log(self) -> None:
        with contextlib.suppress(StoreError):
            self._checkpoint(_SHRINK_SECONDS)

    def _checkpoint(self, patience_seconds: float) -> bool:
        with self.reporting_errors(), self._engine.connect() as connection:
            # Writers wait as long as the checkpoint does, so it gives up sooner than they would.
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {patience_seconds * 1000:.0f}")
            try:
                return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {LOCK_SECONDS * 1000}")

    def _prepare(self) -> None:
        with self.reporting_errors():
            upgrade(self.path)
            self._use_write_ahead_log()

    def _use_write_ahead_log(self) -> None:
        # The switch does not wait for a lock, and another process may be starting too.
        deadline = time.monotonic() + LOCK_SECONDS
        while True:
            try:
                with self._engine.connect() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                return
            except DBAPIError as error:
                if "locked" not in str(error.orig) or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)


def is_among(
    column: InstrumentedAttribute[Any] | ColumnElement[Any], values: Iterable[int | str]
) -> ColumnElement[bool]:
    """Pass all the values as one parameter, since a statement can have only so many."""
    listed = func.json_each(json.dumps(list(values))).table_valued("value")
    return column.in_(select(listed.c.value))


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    for setting in ("foreign_keys = ON", "synchronous = FULL", "secure_delete = ON"):
        connection.execute(f"PRAGMA {setting}")
