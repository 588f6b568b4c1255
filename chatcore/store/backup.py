"""Writes a data folder into one ZIP archive, while others go on using the folder.

The archive holds the folder's files under their own names, and a manifest that lists them with
their sizes. Every later release must restore it, so a change to this layout needs a new FORMAT.
"""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from sqlalchemy import func, inspect, select, update

from chatcore.errors import StoreError, reporting_os_errors
from chatcore.store import files
from chatcore.store.database import Database
from chatcore.store.erasure import delete_rows, is_recorded
from chatcore.store.files import size_of
from chatcore.store.opening import open_database
from chatcore.store.sqlite import SqliteDatabase
from chatcore.store.sqlite_file import damaged
from chatcore.store.strays import find_strays
from chatcore.store.tables import AccountRow, ChatRow, DocumentRow, ErasureRow, JobRow

FORMAT = 1
MANIFEST_NAME = "backup.json"
_CHUNK_BYTES = 1 << 20

# It is called with the bytes that are done, and the bytes in all.
OnProgress = Callable[[int, int], None]


class Contents(NamedTuple):
    num_chats: int
    num_documents: int
    num_accounts: int
    num_jobs: int


def back_up(data_dir: Path, target: Path, on_progress: OnProgress) -> tuple[Contents, list[str]]:
    """Return what was saved, and warnings about what the folder has lost.

    `target` appears only once it is whole. The folder is not migrated, so a backup can be made
    before an upgrade.
    """
    if target.resolve().is_relative_to(data_dir.resolve()):
        raise StoreError(f"{target} is inside the data folder. Choose a place outside it.")
    with (
        reporting_os_errors(target),
        tempfile.TemporaryDirectory(".part", f"{target.name}.", target.parent) as scratch,
        contextlib.closing(open_database(data_dir)) as live,
    ):
        live.open_unchanged()
        if target.exists() and (warning := find_strays(live).warning(data_dir)):
            raise StoreError(f"{target} is not replaced, since it may hold more. {warning}")
        part = Path(scratch, "archive")
        part.touch(mode=0o600)
        while True:
            accounts = set(live.scalars(select(AccountRow.owner_id)))
            with part.open("wb") as file:
                with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                    backup = _Backup(live, archive, on_progress)
                    contents = backup.write(Path(scratch, files.DATABASE_NAME))
                file.flush()
                os.fsync(file.fileno())
            # A user who was removed meanwhile would be in the archive with only some of their files.
            if accounts.issubset(live.scalars(select(AccountRow.owner_id))):
                break
        part.replace(target)
        files.sync_folder(target.parent)
    return contents, backup.warnings


def count_contents(database: Database) -> Contents:
    chats = select(func.count(ChatRow.id)).where(ChatRow.title != "")
    others = (select(func.count()).select_from(row) for row in (DocumentRow, AccountRow, JobRow))
    with database.reading() as session:
        return Contents(*(session.scalar(query) or 0 for query in (chats, *others)))


def read_chunks(file: IO[bytes], size: int) -> Iterator[bytes]:
    while size > 0 and (chunk := file.read(min(size, _CHUNK_BYTES))):
        size -= len(chunk)
        yield chunk


class _Backup:
    """The database is copied first, and goes into the archive last.

    In between, the copy is told of each deletion or change of a job that the files already show.
    """

    def __init__(self, live: Database, archive: zipfile.ZipFile, on_progress: OnProgress) -> None:
        self.warnings: list[str] = []
        self._live = live
        self._data_dir = live.folder
        self._archive = archive
        self._on_progress = on_progress
        self._num_done_bytes = self._num_bytes = 0

    def write(self, snapshot_path: Path) -> Contents:
        strays = find_strays(self._live)
        self.warnings += filter(None, [strays.warning(self._data_dir)])
        with contextlib.closing(SqliteDatabase(snapshot_path)) as snapshot:
            with snapshot.reporting_errors():
                self._live.copy_to(snapshot_path)
            if not snapshot.is_sound():
                raise damaged(
                    self._data_dir / files.DATABASE_NAME,
                    "it fails SQLite's check, so no backup was made",
                )
            folders = (self._data_dir / name for name in (files.DOCUMENTS, files.JOBS))
            paths = (path for folder in folders for path in folder.rglob("*"))
            self._num_bytes = sum(map(size_of, [snapshot_path, *filter(Path.is_file, paths)]))
            for document_id, name in snapshot.rows(
                select(DocumentRow.id, DocumentRow.name).order_by(DocumentRow.added_at)
            ):
                if not self._add(files.document_file(self._data_dir, document_id)):
                    self._account_for_missing(snapshot, "document", document_id, name)
            for job_id, name in snapshot.rows(select(JobRow.id, JobRow.name)):
                self._add_job(snapshot, job_id, name)
            for path in strays.documents.values():
                self._add(path)
            for path in strays.jobs.values():
                self._add(path)
                self._add(path.parents[1] / files.JOURNAL_NAME)
            contents = count_contents(snapshot)
        with snapshot_path.open("rb") as file:
            self._copy(file, files.DATABASE_NAME)
        sizes = {each.filename: each.file_size for each in self._archive.infolist()}
        self._archive.writestr(MANIFEST_NAME, json.dumps({"format": FORMAT, "files": sizes}))
        return contents

    def _add_job(self, snapshot: Database, job_id: str, name: str) -> None:
        folder = files.job_folder(self._data_dir, job_id)
        paths = files.job_input(folder, name), folder / files.JOURNAL_NAME
        query = select(JobRow.state, JobRow.form, JobRow.summary).filter_by(id=job_id)
        opened: dict[Path, IO[bytes]] = {}
        with contextlib.ExitStack() as stack:
            # While the write lock is held, the job cannot end, be deleted or be started again.
            with self._live.writing() as session:
                row = session.execute(query).first()
                for path in paths:
                    with contextlib.suppress(FileNotFoundError):
                        opened[path] = stack.enter_context(path.open("rb"))
            if not row or _is_deleted(self._live, "job", job_id):
                return delete_rows(snapshot, "job", job_id)
            if paths[0] not in opened:
                self._account_for_missing(snapshot, "job", job_id, name)
            with snapshot.writing() as session:
                session.execute(update(JobRow).filter_by(id=job_id).values(row._asdict()))
            for path, file in opened.items():
                self._copy(file, self._name_of(path))

    def _account_for_missing(self, snapshot: Database, kind: str, key: str, name: str) -> None:
        """A missing file was either deleted since the snapshot, or lost before it."""
        if _is_deleted(self._live, kind, key):
            delete_rows(snapshot, kind, key)
        else:
            self.warnings.append(
                f"The file of {name} is missing from the data folder, and so from the backup."
            )

    def _add(self, path: Path) -> bool:
        try:
            file = path.open("rb")
        except FileNotFoundError:
            return False
        with file:
            self._copy(file, self._name_of(path))
        return True

    def _copy(self, file: IO[bytes], name: str) -> None:
        with self._archive.open(name, "w", force_zip64=True) as member:
            # A running job's journal grows, so only what it holds now is copied.
            for chunk in read_chunks(file, os.fstat(file.fileno()).st_size):
                member.write(chunk)
                self._num_done_bytes += len(chunk)
                self._on_progress(self._num_done_bytes, max(self._num_bytes, self._num_done_bytes))

    def _name_of(self, path: Path) -> str:
        return path.relative_to(self._data_dir).as_posix()


def _is_deleted(live: Database, kind: str, key: str) -> bool:
    with live.reading() as session:
        row = DocumentRow if kind == "document" else JobRow
        if not session.scalar(select(row.id).filter_by(id=key)):
            return True
        # A file goes a moment before its row. The first format has no record of that.
        has_records = inspect(session.connection()).has_table(ErasureRow.__tablename__)
        return has_records and is_recorded(session, key)
