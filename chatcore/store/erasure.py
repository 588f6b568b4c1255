"""Deletes in two phases: commit a record of what someone deleted, then erase what it names.

Nothing else removes a stored file, so a lost or an older database cannot cost one. A record stays
until no trace of its subject is left, and whoever opens the store next takes up the work.
"""

from __future__ import annotations

import contextlib
import json
import logging
import shutil
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from filelock import Timeout
from sqlalchemy import ColumnElement, LargeBinary, delete, exists, func, select
from sqlalchemy.orm import Session

from chatcore.errors import DiskFullError, NotFoundError, StoreError
from chatcore.store import files
from chatcore.store.database import Database, is_among
from chatcore.store.notes import erase_notes
from chatcore.store.tables import ChatRow, DocumentRow, ErasureRow, JobRow, MessageRow, OwnerRow
from chatcore.store.turns import add_message_bytes
from chatcore.store.upgrade import copies_of

# "kv" names a chat that lives on, but whose cached KV was computed from a withdrawn document.
Kind = Literal["chat", "document", "job", "owner", "kv"]
STORED: tuple[Kind, ...] = ("chat", "document", "job", "owner")
_PATIENCE_SECONDS = 1.0
# Deleting a row writes about as much as the row holds, and a full disk has room for only so many.
_MESSAGES_AT_ONCE = 200
_log = logging.getLogger(__name__)


def record(session: Session, kind: Kind, ids: Iterable[str]) -> None:
    session.add_all(ErasureRow(kind=kind, subject_id=each) for each in ids)


def is_recorded(session: Session, subject_id: str) -> bool:
    """Whether it has been deleted, though its row may not be erased yet."""
    is_it = (ErasureRow.subject_id == subject_id) & (ErasureRow.kind != "kv")
    return bool(session.scalar(select(exists().where(is_it))))


def require_owner(session: Session, owner_id: str) -> None:
    """A file that was stored while its owner is being erased would be left behind."""
    if is_recorded(session, owner_id):
        raise NotFoundError("This account has been removed.")


class Eraser:
    def __init__(self, database: Database, data_dir: Path) -> None:
        self._database = database
        self._data_dir = data_dir
        self._lock = threading.Lock()

    def pending(self, *kinds: Kind) -> list[ErasureRow]:
        query = select(ErasureRow).where(ErasureRow.kind.in_(kinds)).order_by(ErasureRow.id)
        with self._database.reading() as session:
            return list(session.scalars(query))

    def mark_done(self, erasures: list[ErasureRow]) -> None:
        done = delete(ErasureRow).where(is_among(ErasureRow.id, (each.id for each in erasures)))
        if erasures:
            self._database.insist(lambda session: session.execute(done))

    def finish(self) -> bool:
        """Erase all that is recorded, except KV. False if another's hold has kept some of it."""
        with self._lock, self._database.reporting_errors():
            if not (erasures := self.pending(*STORED)):
                return True
            for erasure in erasures:  # Files go first, since that gives room for the rest.
                self._erase_files(erasure)
            for erasure in erasures:
                delete_rows(self._database, erasure.kind, erasure.subject_id)
            for path in copies_of(self._database.path):
                _erase_in_copy(path, erasures)
            document_ids = [each.subject_id for each in erasures if each.kind == "document"]
            are_jobs_clean = self._erase_quoted_passages(document_ids)
            if not (self._database.truncate_log(_PATIENCE_SECONDS) and are_jobs_clean):
                return False
            self.mark_done(erasures)
            self._database.reserve.fill()
            return True

    def try_to_finish(self) -> bool:
        """Finish as far as possible, where nobody waits to be told of a failure."""
        try:
            return self.finish()
        except StoreError as error:
            _log.info("What was deleted is not erased yet. %s", error)
            return False

    def _erase_files(self, erasure: ErasureRow) -> None:
        if erasure.kind == "document":
            files.document_file(self._data_dir, erasure.subject_id).unlink(missing_ok=True)
        elif erasure.kind == "job":
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(files.job_folder(self._data_dir, erasure.subject_id))

    def _erase_quoted_passages(self, document_ids: list[str]) -> bool:
        """Jobs keep their answers, as chats do. False while one of them is still running."""
        query = select(JobRow.id).where(
            JobRow.form["kind"].as_string() == "ask",
            is_among(JobRow.form["document_id"].as_string(), document_ids),
        )
        with self._database.reading() as session:
            job_ids = session.scalars(query).all() if document_ids else []
        for job_id in job_ids:
            journal = files.job_folder(self._data_dir, job_id) / files.JOURNAL_NAME
            rewritten = journal.with_suffix(".part")
            if not journal.parent.exists():
                continue
            try:
                with (
                    files.job_lock(journal.parent).acquire(_PATIENCE_SECONDS),
                    contextlib.suppress(FileNotFoundError),  # It may have no results yet.
                ):
                    rewritten.unlink(missing_ok=True)
                    files.write_durably(rewritten, _without_passages(journal))
                    rewritten.replace(journal)
            except Timeout:
                return False
        return True


def delete_rows(database: Database, kind: str, subject_id: str) -> None:
    """This also runs on copies in older formats, so it names only columns that all formats have."""

    def delete_subject(session: Session) -> None:
        if kind == "document":
            erase_notes(session, subject_id)
        elif kind == "owner":
            session.execute(delete(ChatRow).where(ChatRow.owner_id == subject_id))
            session.execute(delete(DocumentRow).where(DocumentRow.owner_id == subject_id))
        row = {"chat": ChatRow, "document": DocumentRow, "job": JobRow, "owner": OwnerRow}[kind]
        session.execute(delete(row).filter_by(id=subject_id))

    if kind in ("chat", "owner"):
        _delete_messages(
            database, (ChatRow.id if kind == "chat" else ChatRow.owner_id) == subject_id
        )
    database.insist(delete_subject)


def _delete_messages(database: Database, of_chats: ColumnElement[bool]) -> None:
    """The newest go first, since each refers to the one before."""
    query = select(MessageRow.id).join(ChatRow).where(of_chats).order_by(MessageRow.id.desc())
    with database.reading() as session:
        ids = list(session.scalars(query))

    def delete_some(session: Session) -> None:
        is_due = is_among(MessageRow.id, ids[:_MESSAGES_AT_ONCE])
        sizes = select(MessageRow.chat_id, func.sum(func.length(MessageRow.text.cast(LargeBinary))))
        for chat_id, size in session.execute(
            sizes.where(is_due).group_by(MessageRow.chat_id)
        ).all():
            add_message_bytes(session, chat_id, -size)
        session.connection().execute(delete(MessageRow).where(is_due))

    while ids:
        database.insist(delete_some)
        del ids[:_MESSAGES_AT_ONCE]


def _erase_in_copy(path: Path, erasures: list[ErasureRow]) -> None:
    try:
        with contextlib.closing(Database(path)) as copy:
            for erasure in erasures:
                delete_rows(copy, erasure.kind, erasure.subject_id)
    except DiskFullError:
        raise
    except StoreError as error:  # A damaged copy must not make every deletion fail.
        _log.warning("%s It may still hold what was deleted.", error)


def _without_passages(journal: Path) -> Iterator[bytes]:
    with journal.open("rb") as lines:
        for line in lines:
            try:
                result = dict(json.loads(line))
            except (ValueError, TypeError):  # It is damaged, but may still quote the document.
                yield b"\n"
            else:
                erased: dict[str, object] = {
                    key: [] for key in ("sources", "given") if result.get(key)
                }
                yield json.dumps(result | erased).encode() + b"\n"
