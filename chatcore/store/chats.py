"""One owner's chats and their messages."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from sqlalchemy import delete, exists, func, select
from sqlalchemy.orm import Session

from chatcore.errors import NotFoundError, RequestError
from chatcore.store.database import Database, holds_words, is_among
from chatcore.store.documents import NO_SUCH_DOCUMENT
from chatcore.store.erasure import Eraser, is_recorded, record
from chatcore.store.tables import (
    AttachmentRow,
    ChatRow,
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
MAX_DOCUMENTS = 1000  # One chat may hold this many.
# Each new tab makes an empty chat, which is not listed until it holds something.
_MAX_EMPTY_CHATS = 200
_IS_EMPTY = (ChatRow.title == "") & ~exists().where(AttachmentRow.chat_id == ChatRow.id)

# A choice gives the ids of the turns to read, so that a long chat need not be read whole.
Choice = Callable[[TurnTree], list[int]]


class ListedChat(NamedTuple):
    id: str
    title: str
    document_ids: list[str]


class StoredChat(NamedTuple):
    title: str
    document_ids: list[str]
    options: dict[str, Any]
    tree: TurnTree
    turns: list[Turn]  # Only the chosen turns are read.


def whole_branch(tree: TurnTree) -> list[int]:
    return tree.branch


class ChatStore:
    def __init__(self, database: Database, eraser: Eraser, owner_id: str) -> None:
        self._database = database
        self._eraser = eraser
        self._owner_id = owner_id
        self._is_own = (ChatRow.owner_id == owner_id) & is_kept(ChatRow.id)

    def create(self, chat_id: str) -> None:
        """This works on a full disk, since a tab needs a chat before it shows anything to delete."""
        unused = select(ChatRow.id).where(self._is_own, _IS_EMPTY, ChatRow.options.is_(None))
        oldest = unused.order_by(ChatRow.updated_at.desc()).offset(_MAX_EMPTY_CHATS)

        def add(session: Session) -> None:
            session.execute(delete(ChatRow).where(ChatRow.id.in_(session.scalars(oldest).all())))
            session.add(
                ChatRow(id=chat_id, owner_id=self._owner_id, title="", updated_at=time.time())
            )

        self._database.insist(add)

    def load(self, chat_id: str, tokenizer: str, choose: Choice = whole_branch) -> StoredChat:
        with self._database.reading() as session:
            chat = self._find(session, chat_id)
            tree = TurnTree(session, chat)
            turns = read_turns(session, choose(tree), tokenizer)
            return StoredChat(chat.title, _attached(session, chat), chat.options or {}, tree, turns)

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

    def holds_any(self, chat_id: str, message_ids: list[int]) -> bool:
        is_held = exists().where(MessageRow.chat_id == chat_id, MessageRow.id.in_(message_ids))
        with self._database.reading() as session:
            self._find(session, chat_id)
            return bool(session.scalar(select(is_held)))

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

    def version(self, chat_id: str) -> str:
        """The version changes with each question, and with the chat's title, branch and documents."""
        attached = select(DocumentRow.id, DocumentRow.is_shared).join(AttachmentRow)
        with self._database.reading() as session:
            chat = self._find(session, chat_id)
            documents = session.execute(attached.where(AttachmentRow.chat_id == chat_id)).all()
            return f"{chat.updated_at} {chat.last_answer_id} {chat.title} {documents}"

    def find_unused(self, document_id: str) -> str | None:
        query = (
            select(ChatRow)
            .where(self._is_own, ChatRow.title == "")
            .join(AttachmentRow)
            .where(AttachmentRow.document_id == document_id)
        )
        with self._database.reading() as session:
            chats = session.scalars(query).all()
            return next((chat.id for chat in chats if len(_attached(session, chat)) == 1), None)

    def search(self, words: str, limit: int, skip: int = 0) -> list[ListedChat]:
        """List the chats whose title, messages or documents' names hold `words`, newest first."""
        query = (
            select(ChatRow.id, ChatRow.title)
            .where(self._is_own, ~_IS_EMPTY)
            .order_by(ChatRow.updated_at.desc())
            .limit(limit)
            .offset(skip)
        )
        attached = select(AttachmentRow.chat_id, DocumentRow.id, DocumentRow.name).join(DocumentRow)
        if words:
            title, name, text = (
                holds_words(column, words)
                for column in (ChatRow.title, DocumentRow.name, MessageRow.text)
            )
            has_name = attached.where(AttachmentRow.chat_id == ChatRow.id, name).exists()
            query = query.where(
                title | has_name | exists().where(MessageRow.chat_id == ChatRow.id, text)
            )
        with self._database.reading() as session:
            titles = {row.id: row.title for row in session.execute(query)}
            names: dict[str, dict[str, str]] = {chat_id: {} for chat_id in titles}
            attached = attached.where(AttachmentRow.chat_id.in_(titles))
            for row in session.execute(attached.order_by(AttachmentRow.position)):
                names[row.chat_id][row.id] = row.name
        return [
            ListedChat(key, titles[key] or ", ".join(found.values()), list(found))
            for key, found in names.items()
        ]

    def find_turn(self, chat_id: str, words: str) -> int | None:
        """The number, from 0, of the branch's first turn whose question or answer holds `words`."""
        with self._database.reading() as session:
            branch = TurnTree(session, self._find(session, chat_id)).branch
            found = first_holding(session, branch, words)
        return None if found is None else branch.index(found)

    def attach(self, chat_id: str, document_id: str) -> list[str]:
        """Add the document last, unless the chat has it. Return the ids that it had before."""
        with self._database.writing() as session:
            if document_id in (attached := _attached(session, self._touch(session, chat_id))):
                return attached
            is_readable = exists().where(DocumentRow.id == document_id, readable_by(self._owner_id))
            if not session.scalar(select(is_readable)):
                raise NotFoundError(NO_SUCH_DOCUMENT)
            if len(attached) >= MAX_DOCUMENTS:
                raise RequestError(
                    f"A chat can hold {MAX_DOCUMENTS:,} documents. Remove one first."
                )
            last = session.scalar(
                select(func.max(AttachmentRow.position)).filter_by(chat_id=chat_id)
            )
            session.add(
                AttachmentRow(chat_id=chat_id, document_id=document_id, position=(last or 0) + 1)
            )
        return attached

    def detach(self, chat_id: str, document_id: str) -> None:
        with self._database.writing() as session:
            self._touch(session, chat_id)
            session.execute(
                delete(AttachmentRow).filter_by(chat_id=chat_id, document_id=document_id)
            )
            record(session, "kv", [chat_id])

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

    def _find(self, session: Session, chat_id: str) -> ChatRow:
        chat = session.get(ChatRow, chat_id) if chat_id.isascii() else None
        if not chat or chat.owner_id != self._owner_id or is_recorded(session, chat_id):
            raise NotFoundError("There is no such chat. It may have been deleted.")
        return chat

    def _touch(self, session: Session, chat_id: str) -> ChatRow:
        chat = self._find(session, chat_id)
        chat.updated_at = time.time()
        return chat


def _attached(session: Session, chat: ChatRow) -> list[str]:
    query = select(AttachmentRow.document_id).filter_by(chat_id=chat.id)
    return list(session.scalars(query.order_by(AttachmentRow.position)))


def _title(text: str) -> str:
    return one_line(text)[:MAX_TITLE_CHARACTERS]
