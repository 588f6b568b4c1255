"""The usual database: one SQLite file in the data folder."""

from __future__ import annotations

import contextlib
import sqlite3
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from sqlalchemy import event, text
from sqlalchemy.exc import DatabaseError, DBAPIError, OperationalError
from sqlalchemy.orm import Session

from chatcore.errors import DiskFullError, StoreError
from chatcore.store.database import Database, Result
from chatcore.store.sqlite_file import LOCK_SECONDS, copy_database, engine_for, explain_error
from chatcore.store.upgrade import require_known_format, upgrade

_SHRINK_SECONDS = 0.2


class SqliteDatabase(Database):
    def __init__(self, path: Path) -> None:
        super().__init__(path.parent, engine_for(path, max_overflow=-1))
        self.path = path
        event.listen(self._engine, "connect", _configure)

    def prepare(self) -> None:
        self.with_reserve_if_needed(self._prepare)

    def open_unchanged(self) -> None:
        def connect() -> None:
            require_known_format(self.path)
            with self.reading() as session:  # The log's index, which takes room, then stays open.
                session.connection().exec_driver_sql("PRAGMA schema_version")

        self.with_reserve_if_needed(connect)

    def copy_to(self, target: Path) -> None:
        copy_database(self.path, target)

    def truncate_log(self, patience_seconds: float) -> bool:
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

    def with_reserve_if_needed(self, attempt: Callable[[], Result]) -> Result:
        with contextlib.suppress(DiskFullError):
            return attempt()
        with self.reserve.released():
            self._shrink_log()
            try:
                return attempt()
            finally:
                self._shrink_log()

    def _begin(self, session: Session, is_writing: bool) -> None:
        """A writer takes the file's one lock first, since a reader that asks later may be refused."""
        session.connection().exec_driver_sql("BEGIN IMMEDIATE" if is_writing else "BEGIN")

    def _explain(self, error: Exception) -> StoreError:
        return explain_error(self.path, error)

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


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    for setting in ("foreign_keys = ON", "synchronous = FULL", "secure_delete = ON"):
        connection.execute(f"PRAGMA {setting}")
