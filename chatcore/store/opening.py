"""Finds a data folder's database. One on a server is remembered, so that every command uses it."""

from __future__ import annotations

from pathlib import Path

from chatcore.errors import StoreError, reporting_os_errors
from chatcore.store import files
from chatcore.store.database import Database
from chatcore.store.sqlite import SqliteDatabase


def open_database(folder: Path, url: str | None = None) -> Database:
    with reporting_os_errors(folder):
        if not url and (folder / files.URL_NAME).exists():
            url = (folder / files.URL_NAME).read_text("utf-8")
    if url is None:
        return SqliteDatabase(folder / files.DATABASE_NAME)
    if (folder / files.DATABASE_NAME).exists():
        raise StoreError(
            f"{folder} keeps its chats in {files.DATABASE_NAME}, and cannot use a server too. To move "
            "them, run `chatcore backup`, and `chatcore restore --database` with a new --data-dir."
        )
    from chatcore.store.postgres import PostgresDatabase

    return PostgresDatabase(folder, url)


def remember_url(folder: Path, url: str) -> None:
    with reporting_os_errors(folder):
        path = folder / files.URL_NAME
        if not path.exists() or path.read_text("utf-8") != url:
            (part := path.with_suffix(".part")).unlink(missing_ok=True)
            files.write_durably(part, [url.encode()])
            part.replace(path)
