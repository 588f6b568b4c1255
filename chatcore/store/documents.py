"""The documents that one owner may read: their text in rows, and the file as it was given."""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, bindparam, delete, func, select, true
from sqlalchemy.orm import Session

from chatcore.errors import NotFoundError
from chatcore.store.database import Database, holds_words, is_among
from chatcore.store.files import write_durably
from chatcore.store.tables import (
    AccountRow,
    AttachmentRow,
    ChatRow,
    DocumentRow,
    DocumentTextRow,
    MessageRow,
)

NO_SUCH_DOCUMENT = "There is no such document. It may have been deleted, or be shared no longer."
# Built once, since each tab's poll runs it three times.
_LISTING = (
    select(DocumentRow.id, DocumentRow.name, DocumentRow.warning, DocumentRow.num_bytes)
    .add_columns(DocumentRow.is_shared, DocumentRow.owner_id == bindparam("asker"), AccountRow.name)
    .outerjoin(AccountRow, AccountRow.owner_id == DocumentRow.owner_id)
    .order_by(DocumentRow.added_at.desc())
)


class ListedDocument(NamedTuple):
    id: str
    name: str
    warning: str
    num_bytes: int
    is_shared: bool
    is_own: bool
    owner_name: str | None


class StoredDocument(NamedTuple):
    name: str
    warning: str
    text: str
    places: list[Any]


class DocumentStore:
    def __init__(self, database: Database, folder: Path, owner_id: str) -> None:
        self._database = database
        self._folder = folder
        self._owner_id = owner_id
        self._is_own = DocumentRow.owner_id == owner_id

    def add(
        self, name: str, digest: str, data: bytes, text: str, warning: str, places: list[Any]
    ) -> DocumentRow:
        """The same content again is the same document, under its newest name."""
        with self._database.writing() as session:
            row = session.scalar(
                select(DocumentRow).where(self._is_own, DocumentRow.digest == digest)
            )
            if row is None:
                row = DocumentRow(id=uuid.uuid4().hex, owner_id=self._owner_id, digest=digest)
                session.add(row)
                write_durably(self._path(row.id), data)
            row.name, row.warning, row.added_at = name, warning, time.time()
            row.num_bytes = len(data) + len(text.encode())
            session.flush()
            session.merge(DocumentTextRow(document_id=row.id, text=text, places=places))
        return row

    def get(self, document_id: str) -> StoredDocument:
        query = (
            select(
                DocumentRow.name, DocumentRow.warning, DocumentTextRow.text, DocumentTextRow.places
            )
            .join(DocumentTextRow)
            .where(readable_by(self._owner_id), DocumentRow.id == document_id)
        )
        with self._database.reading() as session:
            if found := session.execute(query).first():
                return StoredDocument(*found)
        raise NotFoundError(NO_SUCH_DOCUMENT)

    def describe(self, document_ids: Iterable[str]) -> dict[str, ListedDocument]:
        """Those that may be read, in their order."""
        if not (wanted := list(document_ids)):
            return {}
        listed = self._list(is_among(DocumentRow.id, wanted))
        found = {each.id: each for each in listed if each.is_own or each.is_shared}
        return {each: found[each] for each in wanted if each in found}

    def read_file(self, document_id: str) -> bytes:
        if not self.describe([document_id]):
            raise NotFoundError(NO_SUCH_DOCUMENT)
        with self._database.reporting_errors():
            return self._path(document_id).read_bytes()

    def search(self, words: str, limit: int | None = None, skip: int = 0) -> list[ListedDocument]:
        """Of the owner's, by name. The newest first."""
        return self._list(self._is_own & holds_words(DocumentRow.name, words), limit, skip)

    def search_others(
        self, words: str, limit: int | None = None, skip: int = 0
    ) -> list[ListedDocument]:
        """The same, of those that others have shared."""
        matches = holds_words(DocumentRow.name, words)
        return self._list(DocumentRow.is_shared & ~self._is_own & matches, limit, skip)

    def newest_shared(self, limit: int) -> list[ListedDocument]:
        """Whoever owns them."""
        return self._list(DocumentRow.is_shared == true(), limit)

    def count_bytes(self) -> int:
        with self._database.reading() as session:
            return session.scalar(select(func.sum(DocumentRow.num_bytes)).where(self._is_own)) or 0

    def share(self, document_id: str, is_shared: bool) -> list[str]:
        """Returns the chats of others that it was taken out of."""
        with self._database.writing() as session:
            self._own(session, document_id).is_shared = is_shared
            if is_shared:
                return []
            return _detach(session, document_id, ChatRow.owner_id != self._owner_id)

    def delete(self, document_id: str) -> list[str]:
        """Returns the chats that it was attached to."""
        with self._database.writing() as session:
            row = self._own(session, document_id)
            chat_ids = _detach(session, document_id)
            session.delete(row)
        with self._database.reporting_errors():
            self._path(document_id).unlink(missing_ok=True)
        self._database.erase_deleted()
        return chat_ids

    def delete_all(self, session: Session) -> list[str]:
        """Returns the chats that they were attached to. It leaves their files."""
        document_ids = session.scalars(select(DocumentRow.id).where(self._is_own)).all()
        chat_ids = [chat_id for each in document_ids for chat_id in _detach(session, each)]
        session.execute(delete(DocumentRow).where(self._is_own))
        return chat_ids

    def _own(self, session: Session, document_id: str) -> DocumentRow:
        query = select(DocumentRow).where(self._is_own, DocumentRow.id == document_id)
        if row := session.scalar(query):
            return row
        raise NotFoundError("You have no such document. It may have been deleted.")

    def _list(
        self, condition: ColumnElement[bool], limit: int | None = None, skip: int = 0
    ) -> list[ListedDocument]:
        query = _LISTING.where(condition).limit(limit).offset(skip)
        with self._database.reading() as session:
            rows = session.connection().execute(query, {"asker": self._owner_id})
            return [ListedDocument(*row) for row in rows]

    def _path(self, document_id: str) -> Path:
        return self._folder / f"{document_id}.original"


def readable_by(owner_id: str) -> ColumnElement[bool]:
    return (DocumentRow.owner_id == owner_id) | DocumentRow.is_shared


def remove_stray_files(session: Session, folder: Path) -> None:
    """Files are written only under the write lock, so one without a row is a leftover."""
    folder.mkdir(mode=0o700, exist_ok=True)
    ids = set(session.scalars(select(DocumentRow.id)))
    for path in folder.glob("*.original"):
        if path.stem not in ids:
            path.unlink(missing_ok=True)


def _detach(session: Session, document_id: str, *conditions: ColumnElement[bool]) -> list[str]:
    """From these chats, with their summaries' notes, which retell it part by part."""
    is_attached = AttachmentRow.document_id == document_id
    chats = select(ChatRow.id).join(AttachmentRow).where(is_attached, *conditions)
    chat_ids = list(session.scalars(chats))
    is_summary = MessageRow.grounding["mode"].as_string() == "summary"
    summaries = select(MessageRow).where(MessageRow.chat_id.in_(chats), is_summary)
    for message in session.scalars(summaries).all():
        message.grounding = (message.grounding or {}) | {"notes": []}
    removal = delete(AttachmentRow).where(is_attached, is_among(AttachmentRow.chat_id, chat_ids))
    session.connection().execute(removal)
    return chat_ids
