"""Brings a database to this release's schema, or refuses it untouched."""

from __future__ import annotations

import time
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, NullPool, inspect
from sqlalchemy.exc import DBAPIError

from chatcore.errors import StoreError
from chatcore.store.files import size_of
from chatcore.store.sqlite_file import copy_database, engine_for, explain_error

MIGRATIONS = Path(__file__).with_name("migrations")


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


def copies_of(path: Path) -> list[Path]:
    """The copies that were kept before migrations."""
    return sorted(path.parent.glob(f"{path.name}.*.backup"))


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
