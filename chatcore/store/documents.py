"""The documents that one owner may read: their text in rows, and the file as it was given."""

from __future__ import annotations

import contextlib
import hashlib
import json
import shutil
import time
import uuid
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, bindparam, exists, select, true
from sqlalchemy.orm import Session

from chatcore.errors import DocumentError, NotFoundError, RequestError, disk_full
from chatcore.store.changes import EVERYONE
from chatcore.store.database import Database
from chatcore.store.dialects import is_among
from chatcore.store.erasure import Eraser, is_recorded, require_owner
from chatcore.store.files import document_file, size_of, vectors_file, write_durably
from chatcore.store.matching import holds_each_word, holds_words
from chatcore.store.tables import (
    AccountRow,
    CollectionRow,
    DocumentRow,
    DocumentTextRow,
    MemberRow,
    is_kept,
    readable_by,
)
from chatcore.store.withdrawal import take_from_others, withdraw

NO_SUCH_DOCUMENT = "There is no such document. It may have been deleted, or be shared no longer."
_LARGE = 1 << 20  # The usual reserve covers a document of fewer bytes.
_IS_LOOSE = ~DocumentRow.came_in_collection | ~exists().where(
    MemberRow.document_id == DocumentRow.id
)
# These are built once, since building a statement costs more than running it.
_LISTING = (
    select(DocumentRow.id, DocumentRow.name, DocumentRow.warning, DocumentRow.num_bytes)
    .add_columns(DocumentRow.is_shared, DocumentRow.owner_id == bindparam("asker"), AccountRow.name)
    .add_columns(DocumentRow.added_at)
    .outerjoin(AccountRow, AccountRow.owner_id == DocumentRow.owner_id)
    .where(is_kept(DocumentRow.id))
    .order_by(DocumentRow.added_at.desc())
)
_ONE = _LISTING.where(DocumentRow.id == bindparam("key"), readable_by(bindparam("asker")))
_CONTENT = (
    select(DocumentRow.name, DocumentRow.warning, DocumentTextRow.text, DocumentTextRow.places)
    .add_columns(DocumentTextRow.structure, DocumentTextRow.moves)
    .join(DocumentTextRow)
)


class ListedDocument(NamedTuple):
    id: str
    name: str
    warning: str
    num_bytes: int
    is_shared: bool
    is_own: bool
    owner_name: str | None
    added_at: float


class StoredDocument(NamedTuple):
    name: str
    warning: str
    text: str
    places: list[Any]
    structure: dict[str, Any] | None  # None means that it must be read again.
    moves: list[Any] | None = None

    @property
    def num_bytes(self) -> int:
        tables = (self.structure or {}).get("tables")
        return len(self.text.encode()) + (len(json.dumps(tables)) if tables else 0)


class DocumentStore:
    def __init__(self, database: Database, eraser: Eraser, owner_id: str) -> None:
        self._database = database.about(owner_id, of_library=True)
        self._for_vectors = database.within("vectors")  # No page shows them.
        self._eraser = eraser
        self._data_dir = database.folder
        self._owner_id = owner_id
        self._is_own = DocumentRow.owner_id == owner_id

    def add(
        self, digest: str, data: bytes, stored: StoredDocument, in_collection: bool = False
    ) -> DocumentRow:
        """The same content again is the same document, which keeps the name that it has."""
        with contextlib.ExitStack() as undo:
            with self._database.writing() as session:
                require_owner(session, self._owner_id)
                row = self._with_digest(session, digest)
                if is_new := row is None:
                    self._require_room(len(data), stored)
                    row = self._insert(session, uuid.uuid4().hex, digest, len(data), stored)
                row.added_at = time.time()
                row.came_in_collection = in_collection and (is_new or row.came_in_collection)
                if not (path := self._path(row.id)).exists():
                    write_durably(path, [data])
                    undo.callback(path.unlink)
            undo.pop_all()
        if is_new:
            self.fill_reserve()
        return row

    def replace_text(
        self, document_id: str, digest: str | None, stored: StoredDocument
    ) -> StoredDocument:
        """Store a new reading, and return it. If another process was first, return that one's."""
        query = select(DocumentRow, DocumentTextRow).join(DocumentTextRow)
        query = query.where(DocumentRow.id == document_id, is_kept(DocumentRow.id))
        with self._database.within(EVERYONE).writing() as session:  # It may be another's.
            for row, content in session.execute(query.where(DocumentTextRow.structure.is_(None))):
                self._require_room(0, stored)
                row.num_bytes += stored.num_bytes - len(content.text.encode())
                row.warning, content.text, content.places = (
                    stored.warning,
                    stored.text,
                    stored.places,
                )
                content.structure, content.moves = stored.structure, stored.moves
                twins = select(DocumentRow.id).filter_by(owner_id=row.owner_id, digest=digest)
                if digest and not session.scalar(twins):
                    row.digest = digest
        self.fill_reserve()
        return self.get(document_id)

    def to_read_again(self, name: str) -> list[str]:
        """List the owner's documents of this name that still have the text of 0.1.0."""
        is_old = DocumentTextRow.structure.is_(None)
        query = select(DocumentRow.id).join(DocumentTextRow).where(self._is_own, is_old)
        return self._database.scalars(
            query.where(DocumentRow.name == name, is_kept(DocumentRow.id))
        )

    def fill_reserve(self) -> None:
        """Deleting a document writes as much as its text, and frees only its file first."""
        query = select(DocumentRow.id, DocumentRow.num_bytes).where(DocumentRow.num_bytes > _LARGE)
        needs = (size - 2 * size_of(self._path(key)) for key, size in self._database.rows(query))
        self._database.reserve.fill(max([0, *needs]))

    def adopt(self, document_id: str, digest: str, document: StoredDocument) -> None:
        """List a stray file where it lies, so that the database that it came with still finds it."""
        with self._database.writing() as session:
            if not session.get(DocumentRow, document_id):
                # A second copy needs a row of its own, or its file could never be deleted.
                digest = document_id if self._with_digest(session, digest) else digest
                size = self._path(document_id).stat().st_size
                self._insert(session, document_id, digest, size, document)

    def get(self, document_id: str) -> StoredDocument:
        query = _CONTENT.where(readable_by(self._owner_id), DocumentRow.id == document_id)
        if not (found := self._database.rows(query)):
            raise NotFoundError(NO_SUCH_DOCUMENT)
        return StoredDocument(*found[0])

    def describe(self, document_ids: Iterable[str]) -> dict[str, ListedDocument]:
        """Documents that the owner may not read are left out. The rest keep their order."""
        if not (wanted := list(document_ids)):
            return {}
        if len(set(wanted)) == 1:  # Most chats have one, and each question asks for it five times.
            rows = self._database.rows(_ONE, key=wanted[0], asker=self._owner_id)
            return {row.id: ListedDocument(*row) for row in rows}
        listed = self._list(is_among(DocumentRow.id, wanted) & readable_by(self._owner_id))
        found = {each.id: each for each in listed}
        return {each: found[each] for each in wanted if each in found}

    def read_file(self, document_id: str) -> bytes:
        if not self.describe([document_id]):
            raise NotFoundError(NO_SUCH_DOCUMENT)
        with self._database.reporting_errors():
            try:
                return self._path(document_id).read_bytes()
            except FileNotFoundError as error:
                raise DocumentError(
                    "Its file is missing from the data folder. Add it again."
                ) from error

    def read_vectors(self, document_id: str, key: bytes) -> bytes:
        """Vectors are disposable, so any that are damaged or have another key count as missing."""
        with contextlib.suppress(OSError):
            stored = vectors_file(self._data_dir, document_id).read_bytes()
            if stored[:32] == hashlib.sha256(key + stored[32:]).digest():
                return stored[32:]
        return b""

    def write_vectors(self, document_id: str, key: bytes, vectors: bytes) -> None:
        """The transaction keeps a deletion from passing between the check and the write."""
        path = vectors_file(self._data_dir, document_id)
        with self._for_vectors.writing() as session:
            if session.get(DocumentRow, document_id) and not is_recorded(session, document_id):
                path.parent.mkdir(mode=0o700, exist_ok=True)
                path.unlink(missing_ok=True)
                write_durably(path, [hashlib.sha256(key + vectors).digest(), vectors])

    def search(self, words: str, limit: int | None = None, skip: int = 0) -> list[ListedDocument]:
        """List the owner's documents whose names hold `words`, but not a collection's."""
        return self._list(self._is_own & _IS_LOOSE, limit, skip, words)

    def search_others(
        self, words: str, limit: int | None = None, skip: int = 0
    ) -> list[ListedDocument]:
        """List the documents that others have shared and whose names hold `words`."""
        return self._list(DocumentRow.is_shared & ~self._is_own, limit, skip, words)

    def all_readable(self) -> list[ListedDocument]:
        return self._list(readable_by(self._owner_id))

    def file_size(self, document_id: str) -> int:
        return size_of(self._path(document_id))

    def newest_shared(self, limit: int) -> list[ListedDocument]:
        """The owner's own shared documents are listed too."""
        return self._list(DocumentRow.is_shared == true(), limit)

    def share(self, document_id: str, is_shared: bool) -> None:
        """Unsharing takes it out of others' chats, with the notes of their summaries."""

        def change(session: Session) -> None:
            self._own(session, document_id).is_shared = is_shared
            take_from_others(session, self._owner_id, [document_id])

        self._database.about(EVERYONE).insist(change)

    def delete(self, document_id: str) -> None:
        watched = select(CollectionRow.name).join(MemberRow).where(CollectionRow.folder != "")

        def delete(session: Session) -> None:
            row = self._own(session, document_id)
            if name := session.scalar(watched.where(MemberRow.document_id == document_id)):
                raise RequestError(
                    f"It would come back, since {name} follows a folder that has it. "
                    "Delete it there, or delete that collection."
                )
            withdraw(session, [row])

        self._database.about(EVERYONE).insist(delete)
        self._eraser.finish(document_id)

    def withdraw_all(self, session: Session) -> None:
        withdraw(session, session.scalars(select(DocumentRow).where(self._is_own)).all())

    def _with_digest(self, session: Session, digest: str) -> DocumentRow | None:
        return session.scalar(select(DocumentRow).where(self._is_own, DocumentRow.digest == digest))

    def _insert(
        self, session: Session, document_id: str, digest: str, size: int, stored: StoredDocument
    ) -> DocumentRow:
        row = DocumentRow(id=document_id, owner_id=self._owner_id, digest=digest)
        row.name, row.warning, row.added_at = stored.name, stored.warning, time.time()
        row.num_bytes = size + stored.num_bytes
        session.add(row)
        session.flush()
        content = DocumentTextRow(document_id=row.id, text=stored.text, places=stored.places)
        content.structure = stored.structure
        session.add(content)
        return row

    def _require_room(self, num_file_bytes: int, stored: StoredDocument) -> None:
        # The text is written twice, first to the log. A disk that took only the first copy would
        # have no room left for deleting it.
        if shutil.disk_usage(self._data_dir).free < num_file_bytes + 2 * stored.num_bytes:
            raise disk_full(self._data_dir)

    def _own(self, session: Session, document_id: str) -> DocumentRow:
        query = select(DocumentRow).where(self._is_own, DocumentRow.id == document_id)
        if row := session.scalar(query):
            return row
        raise NotFoundError("You have no such document. It may have been deleted.")

    def _list(
        self,
        condition: ColumnElement[bool],
        limit: int | None = None,
        skip: int = 0,
        words: str = "",
    ) -> list[ListedDocument]:
        """The newest come first, but behind any whose name holds `words` just as they were typed."""
        holds = partial(holds_words, DocumentRow.name)
        query = _LISTING.where(condition, holds_each_word(words, holds)).limit(limit).offset(skip)
        # Ranking reads every name, and with one word it would change nothing.
        if len(words.split()) > 1:
            query = query.order_by(None).order_by(holds(words).desc(), DocumentRow.added_at.desc())
        return [ListedDocument(*row) for row in self._database.rows(query, asker=self._owner_id)]

    def _path(self, document_id: str) -> Path:
        return document_file(self._data_dir, document_id)
