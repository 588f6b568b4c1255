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
from sqlalchemy import URL, NullPool, create_engine, inspect

from chatcore.errors import StoreError

MIGRATIONS = Path(__file__).with_name("migrations")
LOCK_SECONDS = 30


def upgrade(path: Path) -> None:
    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    scripts = ScriptDirectory.from_config(config)
    # Foreign keys stay off here: SQLite alters a table by dropping it, which would cascade.
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        poolclass=NullPool,
        connect_args={"isolation_level": None, "timeout": LOCK_SECONDS},
    )
    with engine.begin() as connection:
        # Of two processes that start together, one migrates and the other finds it done.
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        revision = MigrationContext.configure(connection).get_current_revision()
        if revision == scripts.get_current_head():
            return
        if revision is None and inspect(connection).get_table_names():
            raise StoreError(f"{path} is not a Chatcore database. It was left as it is.")
        if revision not in (None, *(script.revision for script in scripts.walk_revisions())):
            raise StoreError(
                f"{path} was written by a newer release of Chatcore (format {revision}). It was "
                "left as it is. Upgrade Chatcore, or choose another --data-dir."
            )
        if revision:
            _back_up(path, revision)
        config.attributes["connection"] = connection
        command.upgrade(config, "head")


def _back_up(path: Path, revision: str) -> None:
    backup = path.with_name(f"{path.name}.{revision}.{time.strftime('%Y%m%d-%H%M%S')}.backup")
    part = path.with_name(f"{path.name}.part")
    part.unlink(missing_ok=True)
    part.touch(mode=0o600)
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(part)) as target:
        source.backup(target)
    part.replace(backup)
