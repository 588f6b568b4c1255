"""Opens and copies an SQLite file, and says in plain words why one cannot be used."""

from __future__ import annotations

import sqlite3
from contextlib import closing
from pathlib import Path

from sqlalchemy import URL, Engine, create_engine

from chatcore.errors import StoreError, disk_full

LOCK_SECONDS = 30
# A user's quota shows as a failed write, and a full disk also as a failure to size the log's index.
_DISK_FULL = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")


def engine_for(path: Path, **pooling: object) -> Engine:
    # The driver's own transactions would begin only at the first write.
    options = {"isolation_level": None, "timeout": LOCK_SECONDS}
    return create_engine(URL.create("sqlite", database=str(path)), connect_args=options, **pooling)


def copy_database(source: Path, target: Path) -> None:
    """The copy shows one moment, whatever is written meanwhile."""
    target.touch(mode=0o600)
    with (
        closing(sqlite3.connect(source, timeout=LOCK_SECONDS)) as old,
        closing(sqlite3.connect(target)) as new,
    ):
        old.backup(new)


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
