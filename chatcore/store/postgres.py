"""A database on a PostgreSQL server. Documents' and jobs' files stay in the data folder."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from sqlalchemy import (
    JSON,
    URL,
    Connection,
    MetaData,
    NullPool,
    create_engine,
    event,
    inspect,
    make_url,
    select,
)
from sqlalchemy.exc import ArgumentError
from sqlalchemy.orm import Session

from chatcore.errors import DiskFullError, StoreError
from chatcore.store.changes import EVERYONE
from chatcore.store.database import Database, Result
from chatcore.store.sqlite import SqliteDatabase
from chatcore.store.sqlite_file import LOCK_SECONDS, engine_for
from chatcore.store.upgrade import known_revision, migrate
from chatcore.text import well_formed

_CONNECT_SECONDS = 5
_MAX_CONNECTIONS = 20  # A server allows 100 by default.
_ROWS_AT_ONCE = 20  # A row may hold a whole document's text.
_WHOLE, _PART = 0x43484154, 0x43484155  # These are the classes of our advisory locks.
_ESCAPED_NUL = re.compile(r"(\\\\)|\\u0000")
_DISK_FULL = "53100"
_Values = dict[str, Any] | Sequence[dict[str, Any]]


class PostgresDatabase(Database):
    def __init__(self, folder: Path, address: str) -> None:
        url = _parse(address)
        self._name = url.set(query={}).render_as_string(hide_password=True)
        try:
            engine = create_engine(
                url.set(drivername="postgresql+psycopg"),
                connect_args={"connect_timeout": _CONNECT_SECONDS, "client_encoding": "utf8"},
                json_serializer=_as_json,
                pool_size=_MAX_CONNECTIONS,
                max_overflow=0,
                pool_pre_ping=True,  # After the server's restart, the first request must work.
                hide_parameters=True,
            )
        except ImportError as error:
            raise StoreError("--database needs psycopg: pip install '.[cluster]'.") from error
        event.listen(engine, "before_cursor_execute", _without_nul, retval=True)
        super().__init__(folder, engine)

    def prepare(self) -> None:
        """The migration is one transaction, so a failure changes nothing."""
        with self.writing() as session:
            connection = session.connection()
            if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8":
                raise StoreError(f"{self._name} is in {encoding}. Make it with ENCODING 'UTF8'.")
            known_revision(connection, self._name)
            migrate(connection)

    def open_unchanged(self) -> None:
        with self.reading() as session:
            if not known_revision(session.connection(), self._name):
                raise StoreError(f"{self._name} is empty.")

    def copy_to(self, target: Path) -> None:
        target.unlink(missing_ok=True)
        target.touch(mode=0o600)
        with self.reading() as session, engine_for(target, poolclass=NullPool).begin() as copy:
            copy.exec_driver_sql("BEGIN")
            migrate(copy, known_revision(session.connection(), self._name) or "head")
            _copy_rows(session.connection(), copy)

    def require_empty(self) -> None:
        with self.reading() as session:
            if inspect(session.connection()).get_table_names():
                raise StoreError(
                    f"{self._name} is not empty. Nothing was restored. Make a new one."
                )

    def fill_from(self, path: Path) -> None:
        """Take all of an SQLite file's rows, or none. The file is migrated first."""
        self.require_empty()
        with closing(SqliteDatabase(path)) as source:
            source.prepare()
            with source.reading() as old, self.writing() as new:
                migrate(new.connection())
                _copy_rows(old.connection(), new.connection())
                for table in ("messages", "erasures"):
                    new.connection().exec_driver_sql(
                        f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}"
                    )

    def truncate_log(self, patience_seconds: float) -> bool:
        """The server's log is not ours to empty, so there is nothing to wait for."""
        return True

    def with_reserve_if_needed(self, attempt: Callable[[], Result]) -> Result:
        try:
            return attempt()
        except DiskFullError:
            with self.reserve.released():
                return attempt()

    def _begin(self, session: Session, is_writing: bool) -> None:
        """A writer's every statement sees what was committed while it waited for its lock."""
        if not is_writing:
            session.connection(execution_options={"isolation_level": "REPEATABLE READ"})
            return
        locks = f"SELECT pg_advisory_xact_lock({_WHOLE}, 0)"
        if self._part != EVERYONE:
            key = zlib.crc32(self._part.encode()) >> 1
            locks = f"SELECT pg_advisory_xact_lock_shared({_WHOLE}, 0); "
            locks += f"SELECT pg_advisory_xact_lock({_PART}, {key})"
        session.connection().exec_driver_sql(f"SET LOCAL lock_timeout = '{LOCK_SECONDS}s'; {locks}")

    def _explain(self, error: Exception) -> StoreError:
        cause = getattr(error, "orig", error)
        kind = DiskFullError if getattr(cause, "sqlstate", "") == _DISK_FULL else StoreError
        first_line = str(cause).strip().partition("\n")[0].rstrip(".")
        return kind(f"Cannot use the database {self._name}: {first_line}.")


def _as_json(value: object) -> str:
    """PostgreSQL would store NUL and half a surrogate pair, but then refuse to look inside."""
    return _ESCAPED_NUL.sub(r"\1", well_formed(json.dumps(value, ensure_ascii=False)))


def _parse(address: str) -> URL:
    try:
        url = make_url(address.strip())
    except (ArgumentError, ValueError):
        url = None
    if not url or url.drivername.partition("+")[0] not in ("postgresql", "postgres"):
        raise StoreError("--database needs a URL such as postgresql://USER:PASSWORD@HOST/NAME.")
    return url


def _without_nul(
    _connection: object,
    _cursor: object,
    statement: str,
    values: _Values,
    *_: object,
) -> tuple[str, _Values]:
    """PostgreSQL refuses NUL in a text, and a model or an address may hold one."""

    def cleaned(row: dict[str, Any]) -> dict[str, Any]:
        return {
            key: it.replace("\0", "\ufffd") if isinstance(it, str) else it
            for key, it in row.items()
        }

    return statement, cleaned(values) if isinstance(values, dict) else list(map(cleaned, values))


def _copy_rows(source: Connection, target: Connection) -> None:
    """The tables are reflected, since a backup may be made before an upgrade."""
    (schema := MetaData()).reflect(target, only=lambda name, _: name != "alembic_version")
    for table in schema.sorted_tables:
        for column in table.columns:
            is_json = isinstance(column.type, JSON)
            column.type = JSON(none_as_null=True) if is_json else column.type.as_generic()
        # In this order a message comes after the one that it follows.
        query = (
            select(table).order_by(*table.primary_key).execution_options(yield_per=_ROWS_AT_ONCE)
        )
        for rows in source.execute(query).mappings().partitions():
            target.execute(table.insert(), list(map(dict, rows)))
