"""Deletes in two phases: commit a record of what someone deleted, then erase what it names.

Nothing else removes a user's file, so a lost or an older database cannot cost one. A record stays
until no trace of its subject is left, and whoever opens the store next takes up the work.
"""

from __future__ import annotations

import contextlib
import logging
import shutil
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from filelock import Timeout
from sqlalchemy import ColumnElement, bindparam, delete, exists, func, inspect, select
from sqlalchemy.orm import Session

from chatcore.errors import DiskFullError, NotFoundError, StoreError
from chatcore.store import files
from chatcore.store.database import Database
from chatcore.store.dialects import count_bytes, is_among
from chatcore.store.notes import erase_notes
from chatcore.store.quotes import erase_quotes, jobs_about, recovered_jobs_quoting
from chatcore.store.sqlite import SqliteDatabase
from chatcore.store.tables import (
    Base,
    ChatRow,
    CollectionRow,
    DocumentRow,
    ErasureRow,
    JobRow,
    MessageRow,
    OwnerRow,
    ResponseRow,
)
from chatcore.store.turns import add_message_bytes
from chatcore.store.upgrade import copies_of

# "kv" names a chat or a chain of responses that lives on, but whose KV holds something withdrawn.
Kind = Literal["chat", "collection", "document", "job", "owner", "response", "kv"]
STORED: tuple[Kind, ...] = ("chat", "collection", "document", "job", "owner", "response")
_IS_RECORDED = select(
    exists().where(ErasureRow.subject_id == bindparam("key"), ErasureRow.kind != "kv")
)
_ROWS: dict[str, type[Base]] = {
    "chat": ChatRow,
    "collection": CollectionRow,
    "document": DocumentRow,
    "job": JobRow,
    "owner": OwnerRow,
    "response": ResponseRow,
}
_PATIENCE_SECONDS = 1.0
# Deleting a row writes about as much as the row holds, and a full disk has room for only so many.
_MESSAGES_AT_ONCE = 200
_log = logging.getLogger(__name__)


class _BusyError(StoreError):
    """A job is still running, so its results cannot be rewritten yet."""


def record(session: Session, kind: Kind, ids: Iterable[str]) -> None:
    session.add_all(ErasureRow(kind=kind, subject_id=each) for each in ids)


def is_recorded(session: Session, subject_id: str) -> bool:
    """Whether it has been deleted, though its row may not be erased yet."""
    return bool(session.connection().scalar(_IS_RECORDED, {"key": subject_id}))


def require_owner(session: Session, owner_id: str) -> None:
    """A file that was stored while its owner is being erased would be left behind."""
    if is_recorded(session, owner_id):
        raise NotFoundError("This account has been removed.")


class Eraser:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()

    def pending(self, *kinds: Kind) -> list[ErasureRow]:
        query = select(ErasureRow).where(ErasureRow.kind.in_(kinds)).order_by(ErasureRow.id)
        return self._database.scalars(query)

    def mark_done(self, erasures: list[ErasureRow]) -> None:
        done = delete(ErasureRow).where(is_among(ErasureRow.id, (each.id for each in erasures)))
        if erasures:
            self._database.insist(lambda session: session.execute(done))

    def finish(self, awaited_id: str = "") -> bool:
        """Erase all that is recorded, except KV. False if some of it must be tried again later.

        One record's failure holds up no other, and is raised only for the subject `awaited_id`.
        """
        with self._lock:
            if not (erasures := self.pending(*STORED)):
                return True
            failures: dict[str, StoreError] = {}
            # The files go first, which makes room for erasing the rest.
            for step in (self._erase_files, self._erase_rest):
                for erasure in (each for each in erasures if each.subject_id not in failures):
                    try:
                        with self._database.reporting_errors():
                            step(erasure)
                    except StoreError as error:
                        failures[erasure.subject_id] = error
            if is_log_empty := self._database.truncate_log(_PATIENCE_SECONDS):
                self.mark_done([each for each in erasures if each.subject_id not in failures])
                self._database.reserve.fill()
            if (failure := failures.get(awaited_id)) and not isinstance(failure, _BusyError):
                raise type(failure)(f"It is deleted, but not all of it is erased yet. {failure}")
            return is_log_empty and not failures

    def try_to_finish(self) -> bool:
        """Finish as far as possible, where nobody waits to be told of a failure."""
        try:
            return self.finish()
        except StoreError as error:
            _log.info("What was deleted is not erased yet. %s", error)
            return False

    def _erase_files(self, erasure: ErasureRow) -> None:
        if erasure.kind == "document":
            files.document_file(self._database.folder, erasure.subject_id).unlink(missing_ok=True)
            files.vectors_file(self._database.folder, erasure.subject_id).unlink(missing_ok=True)
        elif erasure.kind == "job":
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(files.job_folder(self._database.folder, erasure.subject_id))

    def _erase_rest(self, erasure: ErasureRow) -> None:
        database, key = self._database, erasure.subject_id
        is_document = erasure.kind == "document"
        if is_document:  # A recovered job is known by the text, so it comes before the rows.
            for folder in recovered_jobs_quoting(database, key):
                self._erase_quotes(folder)
        delete_rows(database, erasure.kind, key)
        for path in copies_of(database.folder / files.DATABASE_NAME):
            _erase_in_copy(path, erasure)
        for folder in jobs_about(database, key) if is_document else ():
            self._erase_quotes(folder)

    def _erase_quotes(self, job_folder: Path) -> None:
        def attempt() -> None:
            with self._database.reporting_errors():
                try:
                    with files.job_lock(job_folder).acquire(_PATIENCE_SECONDS):
                        erase_quotes(job_folder / files.JOURNAL_NAME)
                except Timeout as error:
                    raise _BusyError from error

        self._database.with_reserve_if_needed(attempt)


def delete_rows(database: Database, kind: str, subject_id: str) -> None:
    """This also runs on copies in older formats, so it names only columns that all formats have."""

    def delete_subject(session: Session) -> None:
        if kind == "document":
            erase_notes(session, subject_id)
        elif kind == "owner":
            session.execute(delete(ChatRow).where(ChatRow.owner_id == subject_id))
            session.execute(delete(DocumentRow).where(DocumentRow.owner_id == subject_id))
        if inspect(session.connection()).has_table(_ROWS[kind].__tablename__):
            session.execute(delete(_ROWS[kind]).filter_by(id=subject_id))

    if kind in ("chat", "owner"):
        _delete_messages(
            database, (ChatRow.id if kind == "chat" else ChatRow.owner_id) == subject_id
        )
    database.insist(delete_subject)


def _delete_messages(database: Database, of_chats: ColumnElement[bool]) -> None:
    """The newest go first, since each refers to the one before."""
    query = select(MessageRow.id).join(ChatRow).where(of_chats).order_by(MessageRow.id.desc())
    ids = database.scalars(query)

    def delete_some(session: Session) -> None:
        is_due = is_among(MessageRow.id, ids[:_MESSAGES_AT_ONCE])
        sizes = select(MessageRow.chat_id, func.sum(count_bytes(MessageRow.text)))
        sizes = sizes.where(is_due).group_by(MessageRow.chat_id)
        for chat_id, size in session.execute(sizes).all():
            add_message_bytes(session, chat_id, -size)
        session.connection().execute(delete(MessageRow).where(is_due))

    while ids:
        database.insist(delete_some)
        del ids[:_MESSAGES_AT_ONCE]


def _erase_in_copy(path: Path, erasure: ErasureRow) -> None:
    try:
        with contextlib.closing(SqliteDatabase(path)) as copy:
            delete_rows(copy, erasure.kind, erasure.subject_id)
    except DiskFullError:
        raise
    except StoreError as error:  # A damaged copy must not make every deletion fail.
        _log.warning("%s It may still hold what was deleted.", error)
