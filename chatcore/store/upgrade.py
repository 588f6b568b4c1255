"""Brings a database to this release's schema, or refuses it untouched."""

from __future__ import annotations

import sqlite3
import time
from contextlib import closing
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, inspect
from sqlalchemy.exc import DBAPIError

from chatcore.errors import StoreError, disk_full
from chatcore.store.files import size_of

MIGRATIONS = Path(__file__).with_name("migrations")
LOCK_SECONDS = 30
# A user's quota shows as a failed write, and a full disk also as a failure to size the log's index.
_DISK_FULL = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")


class NewerFormatError(StoreError):
    """A later release has written the database."""


def upgrade(path: Path) -> None:
    _refuse_lone_log(path)
    if not path.exists():
        path.touch(mode=0o600)  # SQLite gives its other files the same mode.
    # Foreign keys stay off here: SQLite alters a table by dropping it, which would cascade.
    with engine_for(path, poolclass=NullPool).begin() as connection:
        # Of two processes that start together, one migrates and the other finds it done.
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        revision = known_revision(connection, path)
        if revision == ScriptDirectory.from_config(_config()).get_current_head():
            return
        if revision:
            _keep_copy(path, revision)
        migrate(connection)


def migrate(connection: Connection, revision: str = "head") -> None:
    config = _config()
    config.attributes["connection"] = connection
    command.upgrade(config, revision)


def require_known_format(path: Path) -> None:
    """Refuse what is not a database of this release or an earlier one, and change nothing."""
    if not size_of(path):
        raise StoreError(f"There is no database at {path}. See --data-dir.")
    try:
        with engine_for(path, poolclass=NullPool).connect() as connection:
            if not known_revision(connection, path):
                raise StoreError(f"{path} is empty.")
    except DBAPIError as error:
        raise explain_error(path, error) from error


def copy_database(source: Path, target: Path) -> None:
    """The copy shows one moment, whatever is written meanwhile."""
    target.touch(mode=0o600)
    with (
        closing(sqlite3.connect(source, timeout=LOCK_SECONDS)) as old,
        closing(sqlite3.connect(target)) as new,
    ):
        old.backup(new)


def copies_of(path: Path) -> list[Path]:
    """The copies that were kept before migrations."""
    return sorted(path.parent.glob(f"{path.name}.*.backup"))


def damaged(path: Path, cause: str) -> StoreError:
    return StoreError(
        f"{path} is damaged: {cause}. Restore a backup into a new folder; or stop Chatcore, move "
        f"{path.name} and its -wal file away, and run `chatcore recover` to keep the documents."
    )


def explain_error(path: Path, error: Exception) -> StoreError:
    cause = getattr(error, "orig", error)
    if (code := getattr(cause, "sqlite_errorname", "")) in _DISK_FULL:
        return disk_full(path.parent)
    if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        return damaged(path, str(cause))
    return StoreError(f"Cannot use {path} and its folder: {cause}.")


def known_revision(connection: Connection, path: Path | str) -> str | None:
    """Return the database's format, or None if it is empty. Raises StoreError if it is unknown."""
    revision = MigrationContext.configure(connection).get_current_revision()
    known = (script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions())
    if revision is None and inspect(connection).get_table_names():
        raise StoreError(f"{path} is not a Chatcore database. It was left as it is.")
    if revision not in (None, *known):
        raise NewerFormatError(
            f"{path} was written by a newer release of Chatcore (format {revision}). It was "
            "left as it is. Upgrade Chatcore, or choose another --data-dir."
        )
    return revision


def _refuse_lone_log(path: Path) -> None:
    """SQLite would discard the log, and with it the newest changes to the missing database."""
    log = path.with_name(f"{path.name}-wal")
    if size_of(log) and not size_of(path):
        raise StoreError(
            f"{path} is missing or empty, but its newest changes are in {log.name}. Every file was "
            f"left as it is. Put the database back; or move {log.name} away, and run "
            "`chatcore recover` on this folder to take its documents back into the library."
        )


def _keep_copy(path: Path, revision: str) -> None:
    part = path.with_name(f"{path.name}.part")
    part.unlink(missing_ok=True)
    try:
        copy_database(path, part)
        part.replace(f"{path}.{revision}.{time.strftime('%Y%m%d-%H%M%S')}.backup")
    finally:
        part.unlink(missing_ok=True)


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    return config


def engine_for(path: Path, **pooling: object) -> Engine:
    # The driver's own transactions would begin only at the first write.
    options = {"isolation_level": None, "timeout": LOCK_SECONDS}
    return create_engine(URL.create("sqlite", database=str(path)), connect_args=options, **pooling)
