"""The collections that one owner may read: named sets of files, each a document or a problem."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable, Collection
from typing import NamedTuple

from sqlalchemy import ColumnElement, delete, exists, false, func, insert, literal, select, true
from sqlalchemy.orm import Session

from chatcore.errors import NotFoundError, RequestError
from chatcore.store.changes import EVERYONE
from chatcore.store.chats import MAX_DOCUMENTS, MAX_TITLE_CHARACTERS
from chatcore.store.database import Database
from chatcore.store.dialects import is_among
from chatcore.store.documents import NO_SUCH_DOCUMENT
from chatcore.store.erasure import Eraser, is_recorded, record, require_owner
from chatcore.store.matching import holds_each_word, holds_words
from chatcore.store.tables import (
    AccountRow,
    AttachmentRow,
    ChatRow,
    CollectionRow,
    DocumentRow,
    DocumentTextRow,
    MemberRow,
    is_kept,
)
from chatcore.store.withdrawal import detach, take_from_others, withdraw
from chatcore.text import one_line

NO_SUCH_COLLECTION = (
    "There is no such collection. It may have been deleted, or be shared no longer."
)
_IS_ITS_MEMBER = MemberRow.collection_id == CollectionRow.id


class ListedCollection(NamedTuple):
    id: str
    name: str
    folder: str  # It follows this folder, if any.
    is_shared: bool
    is_own: bool
    owner_name: str | None
    num_files: int


class Member(NamedTuple):
    name: str  # This is the file's path within its folder or archive.
    document_id: str | None  # A file that has never been readable has none.
    problem: str = ""
    stamp: str = ""  # It changes when a watched file does.


class CollectionStore:
    def __init__(self, database: Database, eraser: Eraser, owner_id: str) -> None:
        self._database = database.about(owner_id, of_library=True)
        self._eraser = eraser
        self._owner_id = owner_id
        self._is_own = CollectionRow.owner_id == owner_id

    def create(self, name: str, folder: str = "") -> str:
        row = CollectionRow(id=uuid.uuid4().hex, owner_id=self._owner_id, name=_checked(name))
        row.folder, row.is_shared, row.created_at = folder, False, time.time()
        with self._database.writing() as session:
            require_owner(session, self._owner_id)
            session.add(row)
        return row.id

    def get(self, collection_id: str) -> ListedCollection:
        if collection_id.isalnum() and (found := self._list(CollectionRow.id == collection_id)):
            return found[0]
        raise NotFoundError(NO_SUCH_COLLECTION)

    def search(self, words: str, limit: int | None = None) -> list[ListedCollection]:
        """List those whose name, or a file's, holds each of the words, newest first."""

        def holds(word: str) -> ColumnElement[bool]:
            in_a_file = exists().where(_IS_ITS_MEMBER, holds_words(MemberRow.name, word))
            return holds_words(CollectionRow.name, word) | in_a_file

        return self._list(holds_each_word(words, holds), limit)

    def members(self, collection_id: str, words: str = "") -> list[Member]:
        """List the files whose name or text holds each of the words, by name."""

        def holds(word: str) -> ColumnElement[bool]:
            is_its_text = DocumentTextRow.document_id == MemberRow.document_id
            in_text = exists().where(is_its_text, holds_words(DocumentTextRow.text, word))
            return holds_words(MemberRow.name, word) | in_text

        self.get(collection_id)
        query = (
            select(MemberRow.name, MemberRow.document_id, MemberRow.problem, MemberRow.stamp)
            .where(MemberRow.collection_id == collection_id, holds_each_word(words, holds))
            .order_by(MemberRow.name)
        )
        return [Member(*row) for row in self._database.rows(query)]

    def put(self, collection_id: str, member: Member) -> bool:
        """Add a file, or replace that of its name. Return whether a document was let go.

        The chats about the collection follow. A file that can no longer be read keeps its last text.
        """

        def put(session: Session, collection: CollectionRow) -> bool:
            if not (row := session.get(MemberRow, (collection_id, member.name))):
                count = select(func.count()).where(MemberRow.collection_id == collection_id)
                if (session.scalar(count) or 0) >= MAX_DOCUMENTS:
                    raise RequestError(f"A collection can hold {MAX_DOCUMENTS:,} files.")
                session.add(row := MemberRow(collection_id=collection_id, name=member.name))
            old, new = row.document_id, member.document_id
            row.problem, row.stamp = member.problem, member.stamp
            if not new or new == old:
                return False
            if is_recorded(session, new) or not session.get(DocumentRow, new):
                raise NotFoundError(NO_SUCH_DOCUMENT)
            row.document_id = new
            session.flush()
            _attach(session, collection, new, instead_of=old)
            return bool(old) and self._let_go(session, collection, [str(old)])

        return self._change(collection_id, put)

    def remove(self, collection_id: str, names: Collection[str]) -> None:
        def remove(session: Session, collection: CollectionRow) -> bool:
            is_named = is_among(MemberRow.name, names)
            return self._let_go(session, collection, _take_out(session, collection_id, is_named))

        self._change(collection_id, remove)

    def rename(self, collection_id: str, name: str) -> None:
        with self._database.about(EVERYONE).writing() as session:
            self._own(session, collection_id).name = _checked(name)

    def share(self, collection_id: str, is_shared: bool) -> None:
        def share(session: Session, collection: CollectionRow) -> bool:
            collection.is_shared = is_shared
            ids = select(MemberRow.document_id).where(MemberRow.collection_id == collection_id)
            take_from_others(session, self._owner_id, filter(None, session.scalars(ids).all()))
            return True

        self._change(collection_id, share)

    def delete(self, collection_id: str) -> None:
        def delete(session: Session, collection: CollectionRow) -> bool:
            record(session, "collection", [collection_id])
            self._let_go(session, collection, _take_out(session, collection_id, true()))
            return True

        self._change(collection_id, delete)

    def _change(self, collection_id: str, change: Callable[[Session, CollectionRow], bool]) -> bool:
        """`change` returns whether it may have taken something away, which is then erased."""

        def attempt(session: Session) -> tuple[bool, bool]:
            collection = self._own(session, collection_id)
            return change(session, collection), collection.is_shared

        has_taken, is_shared = self._database.within(EVERYONE).insist(attempt)
        if has_taken or is_shared:
            self._database.changes.tell(EVERYONE)
        if has_taken:
            self._eraser.finish(collection_id)
        return has_taken

    def _let_go(self, session: Session, collection: CollectionRow, document_ids: list[str]) -> bool:
        """Documents that came in a collection are deleted once they are in none."""
        staying = select(MemberRow.document_id).where(MemberRow.collection_id == collection.id)
        gone = set(document_ids) - set(session.scalars(staying))
        detach(session, gone, ChatRow.collection_id == collection.id)
        is_held = exists().where(MemberRow.document_id == DocumentRow.id)
        unheld = select(DocumentRow).where(is_among(DocumentRow.id, gone), ~is_held)
        withdraw(session, session.scalars(unheld.where(DocumentRow.came_in_collection)).all())
        take_from_others(session, self._owner_id, gone)
        return bool(gone)

    def _own(self, session: Session, collection_id: str) -> CollectionRow:
        query = select(CollectionRow).where(self._is_own, is_kept(CollectionRow.id))
        if collection_id.isalnum() and (row := session.scalar(query.filter_by(id=collection_id))):
            return row
        raise NotFoundError(NO_SUCH_COLLECTION)

    def _list(
        self, condition: ColumnElement[bool], limit: int | None = None
    ) -> list[ListedCollection]:
        row = CollectionRow
        count = select(func.count(MemberRow.document_id)).where(_IS_ITS_MEMBER).scalar_subquery()
        query = (
            select(
                row.id, row.name, row.folder, row.is_shared, self._is_own, AccountRow.name, count
            )
            .outerjoin(AccountRow, AccountRow.owner_id == row.owner_id)
            .where(self._is_own | row.is_shared, is_kept(row.id), is_kept(row.owner_id), condition)
            .order_by(row.created_at.desc())
        )
        return [ListedCollection(*found) for found in self._database.rows(query.limit(limit))]


def _take_out(session: Session, collection_id: str, condition: ColumnElement[bool]) -> list[str]:
    """Delete these members, and return the ids of their documents."""
    condition &= MemberRow.collection_id == collection_id
    ids = session.scalars(select(MemberRow.document_id).where(condition)).all()
    session.connection().execute(delete(MemberRow).where(condition))
    return [each for each in ids if each]


def _attach(
    session: Session, collection: CollectionRow, document_id: str, instead_of: str | None
) -> None:
    """A file's new version joins only the chats in which the old one is ticked."""
    is_old = DocumentRow.id == instead_of
    is_held = exists().where(MemberRow.document_id == DocumentRow.id)
    will_go = (
        exists().where(is_old, DocumentRow.came_in_collection, ~is_held) if instead_of else false()
    )
    is_its = AttachmentRow.chat_id == ChatRow.id
    last = select(func.coalesce(func.max(AttachmentRow.position), 0)).where(is_its)
    chats = select(ChatRow.id, literal(document_id), last.scalar_subquery() + 1).where(
        (ChatRow.collection_id == collection.id) | will_go,
        true() if collection.is_shared else ChatRow.owner_id == collection.owner_id,
        ~exists().where(is_its, AttachmentRow.document_id == document_id),
        exists().where(is_its, AttachmentRow.document_id == instead_of) if instead_of else true(),
    )
    columns = ["chat_id", "document_id", "position"]
    session.connection().execute(insert(AttachmentRow).from_select(columns, chats))


def _checked(name: str) -> str:
    if not 0 < len(name := one_line(name)) <= MAX_TITLE_CHARACTERS:
        raise RequestError(f"A collection's name needs 1 to {MAX_TITLE_CHARACTERS} characters.")
    return name
