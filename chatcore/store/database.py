"""Opens the database. With upgrade.py, this is all that is particular to SQLite."""

from __future__ import annotations

import contextlib
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import URL, create_engine, event, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from chatcore.errors import StoreError
from chatcore.store.upgrade import LOCK_SECONDS, upgrade


class Database:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._engine = create_engine(
            URL.create("sqlite", database=str(path)),
            # The driver's own transactions would begin only at the first write.
            connect_args={"isolation_level": None, "timeout": LOCK_SECONDS},
            max_overflow=-1,
        )
        event.listen(self._engine, "connect", _configure)
        with self.reporting_errors():
            if not path.exists():
                path.touch(mode=0o600)  # SQLite gives its other files the same mode.
            upgrade(path)
            self._use_write_ahead_log()

    def reading(self) -> contextlib.AbstractContextManager[Session]:
        return self._transaction("BEGIN")

    def writing(self) -> contextlib.AbstractContextManager[Session]:
        """Takes the write lock first, since a reader that asks for it later may be refused."""
        return self._transaction("BEGIN IMMEDIATE")

    def erase_deleted(self) -> None:
        """The write-ahead log still holds what was deleted."""
        with self.reporting_errors(), self._engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._engine.dispose()

    @contextlib.contextmanager
    def reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, sqlite3.Error, OSError) as error:
            cause = getattr(error, "orig", None) or getattr(error, "strerror", None) or error
            raise StoreError(f"Cannot use {self._path} and its folder: {cause}.") from error

    @contextlib.contextmanager
    def _transaction(self, begin: str) -> Iterator[Session]:
        session = Session(self._engine, expire_on_commit=False)
        with self.reporting_errors(), session, session.begin():
            session.execute(text(begin))
            yield session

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


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    for setting in ("foreign_keys = ON", "synchronous = FULL", "secure_delete = ON"):
        connection.execute(f"PRAGMA {setting}")
    # SQLite's own knows only ASCII, so searches would miss other alphabets' capitals.
    connection.create_function("lower", 1, lambda text: text and text.lower(), deterministic=True)
