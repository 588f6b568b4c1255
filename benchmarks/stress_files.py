"""Checks of the server's folders, for while it is at rest or dead."""

from __future__ import annotations

import re
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from sqlalchemy import text

from chatcore.store.files import vectors_file
from chatcore.store.opening import open_database

_DATABASE = "chatcore.db"
_FIXED = re.compile(
    r"chatcore\.db(-wal|-shm)?|choices\.json|documents|jobs|kv-cache(/index-\d+\.db)?"
    r"|database\.url|reserve|vectors"
)
_IN_A_JOB = re.compile(r"jobs/(\w+)(/input(/[^/]+)?|/results\.jsonl|/lock)?")


def listing(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*")}


def stray_files(data: Path) -> list[str]:
    """Those that neither the database nor the cache's index accounts for."""
    documents, jobs = (_ids(data, table) for table in ("documents", "jobs"))
    known = {f"documents/{each}.original" for each in documents}
    known |= {vectors_file(data, each).relative_to(data).as_posix() for each in documents}
    for index in data.glob("kv-cache/index-*.db"):
        known |= {f"kv-cache/{each}.kv" for each in _column(index, "lower(hex(digest))", "blocks")}
    return [
        name
        for name in sorted(listing(data) - known)
        if not _FIXED.fullmatch(name)
        and not ((found := _IN_A_JOB.fullmatch(name)) and found[1] in jobs)
    ]


def users_files(data: Path) -> list[str]:
    return [name for name in sorted(listing(data)) if not _FIXED.fullmatch(name)]


def database_damage(data: Path) -> list[str]:
    """Of a copy: opening the original would recover it, which is for the server to show."""
    with tempfile.TemporaryDirectory() as folder:
        for path in data.glob(f"{_DATABASE}*"):
            shutil.copy(path, folder)
        try:
            with closing(sqlite3.connect(Path(folder, _DATABASE))) as database:
                rows = database.execute("PRAGMA integrity_check").fetchall()
                rows += database.execute("PRAGMA foreign_key_check")
        except sqlite3.DatabaseError as error:
            return [str(error)]
    return [str(row) for row in rows if row != ("ok",)]


def count_jobs_part_done(data: Path) -> int:
    """A journal and a table both have one line before their rows."""
    return sum(
        1 < len(journal.read_bytes().splitlines()) < len(table.read_bytes().splitlines())
        for journal in data.glob("jobs/*/results.jsonl")
        for table in journal.parent.glob("input/*")
    )


def count_running_jobs(data: Path) -> int:
    return len(_ids(data, "jobs WHERE state = 'running'"))


def _ids(data: Path, rows: str) -> set[str]:
    with closing(open_database(data)) as database:
        return {key for (key,) in database.rows(text(f"SELECT id FROM {rows}"))}


def _column(path: Path, column: str, rows: str) -> set[str]:
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
        return {value for (value,) in database.execute(f"SELECT {column} FROM {rows}")}
