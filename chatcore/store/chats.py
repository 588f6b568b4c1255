"""One owner's chats and their messages."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, bindparam, delete, exists, func, insert, select
from sqlalchemy.orm import Session

from chatcore.errors import NotFoundError, RequestError
from chatcore.store.database import Database
from chatcore.store.dialects import is_among
from chatcore.store.documents import NO_SUCH_DOCUMENT
from chatcore.store.erasure import Eraser, record
from chatcore.store.matching import holds_each_word, holds_words
from chatcore.store.tables import (
    AttachmentRow,
    ChatRow,
    CollectionRow,
    DocumentRow,
    MessageRow,
    is_kept,
    readable_by,
)
from chatcore.store.turns import (
    NO_SUCH_ANSWER,
    Turn,
    TurnTree,
    add_message_bytes,
    first_holding,
    read_turns,
)
from chatcore.text import one_line

MAX_TITLE_CHARACTERS = 200
MAX_DOCUMENTS = 10_000  # One chat, or one collection, may hold this many.
_NAMES_IN_TITLE = 5
# Each new tab makes an empty chat, which is not listed until it holds something.
_MAX_EMPTY_CHATS = 200
_IS_EMPTY = (
    (ChatRow.title == "")
    & ChatRow.options.is_(None)
    & ~exists().where(AttachmentRow.chat_id == ChatRow.id)
)
# Each question runs these several times, and building a statement costs more than running it.
_CHAT = select(ChatRow).where(ChatRow.id == bindparam("key"), is_kept(ChatRow.id))
_ATTACHED = (
    select(AttachmentRow.document_id)
    .where(AttachmentRow.chat_id == bindparam("key"))
    .order_by(AttachmentRow.position)
)

# A choice gives the ids of the turns to read, so that a long chat need not be read whole.
Choice = Callable[[TurnTree], list[int]]


class ListedChat(NamedTuple):
    id: str
    title: str


class StoredChat(NamedTuple):
    title: str
    document_ids: list[str]
    options: dict[str, Any]
    tree: TurnTree
    turns: list[Turn]  # Only the chosen turns are read.
    collection_id: str | None = None


def whole_branch(tree: TurnTree) -> list[int]:
    return tree.branch


class ChatStore:
    def __init__(self, database: Database, eraser: Eraser, owner_id: str) -> None:
        self._database = database.about(owner_id)
        self._eraser = eraser
        self._owner_id = owner_id
        self._is_own = (ChatRow.owner_id == owner_id) & is_kept(ChatRow.id)

    def create(self, chat_id: str, collection_id: str | None = None) -> None:
        """This works on a full disk, since a tab needs a chat before it shows anything to delete."""
        unused = select(ChatRow.id).where(self._is_own, _IS_EMPTY)
        oldest = unused.order_by(ChatRow.updated_at.desc()).offset(_MAX_EMPTY_CHATS)

        def add(session: Session) -> None:
            session.execute(delete(ChatRow).where(ChatRow.id.in_(session.scalars(oldest).all())))
            session.add(
                ChatRow(
                    id=chat_id,
                    owner_id=self._owner_id,
                    title="",
                    updated_at=time.time(),
                    collection_id=collection_id,
                )
            )

        self._database.insist(add)

    def load(self, chat_id: str, tokenizer: str, choose: Choice = whole_branch) -> StoredChat:
        with self._database.reading() as session:
            chat = self._find(session, chat_id)
            tree = TurnTree(session, chat)
            turns = read_turns(session, choose(tree), tokenizer)
            return StoredChat(
                chat.title,
                _attached(session, chat),
                chat.options or {},
                tree,
                turns,
                chat.collection_id,
            )

    def question_of(self, chat_id: str, answer_id: int) -> str:
        answer = select(MessageRow.parent_id).filter_by(id=answer_id, role="assistant")
        query = select(MessageRow.text).filter_by(chat_id=chat_id, id=answer.scalar_subquery())
        with self._database.reading() as session:
            self._find(session, chat_id)
            if question := session.scalar(query):
                return question
        raise NotFoundError(NO_SUCH_ANSWER)

    def ids(self) -> list[str]:
        """The oldest chat comes first, and empty ones are left out."""
        query = select(ChatRow.id).where(self._is_own, ~_IS_EMPTY).order_by(ChatRow.updated_at)
        return self._database.scalars(query)

    def titles(self, chat_ids: list[str]) -> dict[str, str]:
        """Chats of other owners are left out."""
        query = select(ChatRow.id, ChatRow.title, self._is_own)
        rows = self._database.rows(query.where(is_among(ChatRow.id, chat_ids)))
        return {chat_id: title for chat_id, title, is_own in rows if is_own}

    def require(self, chat_id: str) -> None:
        with self._database.reading() as session:
            self._find(session, chat_id)

    def document_ids(self, chat_id: str) -> list[str]:
        with self._database.reading() as session:
            return _attached(session, self._find(session, chat_id))

    def find_unused(self, document_id: str) -> str | None:
        """Find a chat about only this document that has no question yet."""
        unused = (ChatRow.title == "") & ChatRow.collection_id.is_(None)
        return next(iter(self._with_exactly([document_id], unused)), None)

    def any_has_exactly(self, document_ids: list[str]) -> bool:
        return bool(document_ids and self._with_exactly(document_ids))

    def search(self, words: str, limit: int, skip: int = 0) -> list[ListedChat]:
        """List the chats that have each word in a title, message or file's name, newest first."""
        names = select(DocumentRow.name).join(AttachmentRow)

        def holds(word: str) -> ColumnElement[bool]:
            is_named = holds_words(DocumentRow.name, word)
            is_said = holds_words(MessageRow.text, word)
            return (
                holds_words(ChatRow.title, word)
                | names.where(AttachmentRow.chat_id == ChatRow.id, is_named).exists()
                | exists().where(MessageRow.chat_id == ChatRow.id, is_said)
            )

        is_readable = (CollectionRow.owner_id == self._owner_id) | CollectionRow.is_shared
        query = (
            select(ChatRow.id, ChatRow.title, CollectionRow.name)
            .outerjoin(CollectionRow, (CollectionRow.id == ChatRow.collection_id) & is_readable)
            .where(self._is_own, ~_IS_EMPTY, holds_each_word(words, holds))
            .order_by(ChatRow.updated_at.desc())
            .limit(limit)
            .offset(skip)
        )
        with self._database.reading() as session:

            def stand_in(chat_id: str) -> str:
                first = names.where(AttachmentRow.chat_id == chat_id).limit(_NAMES_IN_TITLE)
                found = ", ".join(session.scalars(first.order_by(AttachmentRow.position)))
                options = {} if found else session.get_one(ChatRow, chat_id).options or {}
                return found or _title(options.get("instructions", "")) or "New chat"

            return [
                ListedChat(key, title or collection or stand_in(key))
                for key, title, collection in session.execute(query).all()
            ]

    def find_turn(self, chat_id: str, words: str) -> int | None:
        """The number, from 0, of the branch's first turn whose question or answer holds `words`."""
        with self._database.reading() as session:
            branch = TurnTree(session, self._find(session, chat_id)).branch
            found = first_holding(session, branch, words)
        return None if found is None else branch.index(found)

    def change_documents(
        self, chat_id: str, added: list[str], removed: list[str]
    ) -> tuple[list[str], list[str]]:
        """New ones come last. Return the ids that the chat had before, and those that it has now."""
        with self._database.writing() as session:
            before = _attached(session, self._touch(session, chat_id))
            had, gone = set(before), set(removed).intersection(before)
            new = [each for each in dict.fromkeys(added) if each not in had]
            readable = select(func.count()).where(
                is_among(DocumentRow.id, new), is_kept(DocumentRow.id)
            )
            if session.scalar(readable.where(readable_by(self._owner_id))) != len(new):
                raise NotFoundError(NO_SUCH_DOCUMENT)
            after = [*(each for each in before if each not in gone), *new]
            if new and len(after) > MAX_DOCUMENTS:
                raise RequestError(
                    f"A chat can hold {MAX_DOCUMENTS:,} documents. Remove one first."
                )
            is_its = AttachmentRow.chat_id == chat_id
            last = session.scalar(select(func.max(AttachmentRow.position)).where(is_its)) or 0
            if rows := [
                {"chat_id": chat_id, "document_id": each, "position": position}
                for position, each in enumerate(new, last + 1)
            ]:
                session.execute(insert(AttachmentRow), rows)
            if gone:
                removal = delete(AttachmentRow).where(
                    is_its, is_among(AttachmentRow.document_id, gone)
                )
                session.connection().execute(removal)
                record(session, "kv", [chat_id])
        return before, after

    def add_turn(
        self, chat_id: str, parent_id: int | None, question: str, num_dropped: int, title: str
    ) -> int:
        """Save a question, and return the id of its answer, which is still empty.

        The title is taken only by a chat that has none.
        """
        with self._database.writing() as session:
            chat = self._touch(session, chat_id)
            chat.title = chat.title or _title(title)
            chat.last_answer_id = None
            common = {"chat_id": chat_id, "created_at": time.time()}
            asked = MessageRow(parent_id=parent_id, role="user", text=question, **common)
            session.add(asked)
            session.flush()
            answer = MessageRow(parent_id=asked.id, role="assistant", text="", **common)
            answer.finish_reason, answer.num_dropped_turns = "interrupted", num_dropped
            session.add(answer)
            add_message_bytes(session, chat_id, len(question.encode()))
        return answer.id

    def choose_branch(self, chat_id: str, last_answer_id: int) -> None:
        with self._database.writing() as session:
            self._find(session, chat_id).last_answer_id = last_answer_id

    def set_options(self, chat_id: str, options: dict[str, Any]) -> None:
        with self._database.writing() as session:
            self._touch(session, chat_id).options = options

    def rename(self, chat_id: str, title: str) -> None:
        if not 0 < len(title.strip()) <= MAX_TITLE_CHARACTERS:
            raise RequestError(f"A title needs 1 to {MAX_TITLE_CHARACTERS} characters.")
        with self._database.writing() as session:
            self._find(session, chat_id).title = _title(title)

    def delete(self, chat_id: str) -> None:
        self._database.insist(
            lambda session: record(session, "chat", [self._find(session, chat_id).id])
        )
        self._eraser.finish(chat_id)

    def _with_exactly(self, document_ids: list[str], *conditions: ColumnElement[bool]) -> list[str]:
        count = select(func.count()).where(AttachmentRow.chat_id == ChatRow.id).scalar_subquery()
        has_last = select(AttachmentRow.chat_id).filter_by(document_id=document_ids[-1])
        query = select(ChatRow).where(ChatRow.id.in_(has_last), self._is_own, *conditions)
        with self._database.reading() as session:
            chats = session.scalars(query.where(count == len(document_ids))).all()
            return [chat.id for chat in chats if _attached(session, chat) == document_ids]

    def _find(self, session: Session, chat_id: str) -> ChatRow:
        chat = session.scalar(_CHAT, {"key": chat_id}) if chat_id.isascii() else None
        if not chat or chat.owner_id != self._owner_id:
            raise NotFoundError("There is no such chat. It may have been deleted.")
        return chat

    def _touch(self, session: Session, chat_id: str) -> ChatRow:
        chat = self._find(session, chat_id)
        chat.updated_at = time.time()
        return chat


def _attached(session: Session, chat: ChatRow) -> list[str]:
    return list(session.connection().scalars(_ATTACHED, {"key": chat.id}))


def _title(text: str) -> str:
    return one_line(text)[:MAX_TITLE_CHARACTERS]
