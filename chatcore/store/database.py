"""Opens the database, and words conditions for it. With upgrade.py, this is all that knows SQLite."""

from __future__ import annotations

import contextlib
import json
import sqlite3
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import URL, ColumnElement, create_engine, event, func, or_, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import InstrumentedAttribute, Session

from chatcore.errors import StoreError
from chatcore.store.upgrade import LOCK_SECONDS, upgrade

_MAX_SEARCHED_CHARACTERS = 1000  # SQLite refuses a very long pattern.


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
            session.connection().exec_driver_sql(begin)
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


def holds_words(column: InstrumentedAttribute[str], words: str) -> ColumnElement[bool]:
    """In either case. All in SQLite, since a Python function would take the GIL for each row."""
    words = words[:_MAX_SEARCHED_CHARACTERS]
    if all(each.isascii() or each.lower() == each.upper() for each in words):
        return column.contains(words, autoescape=True)  # LIKE is quicker, but folds ASCII alone.
    # GLOB skips ahead quickly to a plain character, but not to one of a set.
    rest = "".join(_one_of(_cases_of(each)) for each in words[1:])
    patterns = (f"*{_one_of(first)}{rest}*" for first in _cases_of(words[0]))
    return or_(*map(column.bool_op("GLOB"), patterns))


def is_among(
    column: InstrumentedAttribute[Any], values: Iterable[int | str]
) -> ColumnElement[bool]:
    """For any number of values, as one parameter: a statement can have only so many."""
    listed = func.json_each(json.dumps(list(values))).table_valued("value")
    return column.in_(select(listed.c.value))


def _cases_of(character: str) -> str:
    forms = (character, character.lower(), character.upper(), character.casefold())
    return "".join({each for each in forms if len(each) == 1})


def _one_of(characters: str) -> str:
    return f"[{characters}]" if len(characters) > 1 or characters in "*?[" else characters


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    for setting in ("foreign_keys = ON", "synchronous = FULL", "secure_delete = ON"):
        connection.execute(f"PRAGMA {setting}")
