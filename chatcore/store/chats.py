"""One owner's chats and their messages."""

from __future__ import annotations

import re
import struct
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import delete, exists, func, select
from sqlalchemy.orm import Session

from chatcore.errors import RequestError
from chatcore.store.database import Database
from chatcore.store.tables import AnswerTokensRow, AttachmentRow, ChatRow, DocumentRow, MessageRow

MAX_TITLE_CHARACTERS = 200
MAX_DOCUMENTS = 100  # In one chat


class ListedChat(NamedTuple):
    id: str
    title: str
    document_ids: list[str]


@dataclass(frozen=True)
class SavedAnswer:
    text: str = ""
    finish_reason: str = "interrupted"
    error: str = ""
    receipt: dict[str, Any] | None = None
    tokens: tuple[int, ...] = ()  # Empty where they are another tokenizer's
    grounding: dict[str, Any] | None = None


class Turn(NamedTuple):
    question: str
    answer_id: int
    answer: SavedAnswer


class StoredChat(NamedTuple):
    document_ids: list[str]
    turns: list[Turn]
    num_dropped_turns: int


class ChatStore:
    """A chat's id is chosen by its page, and its row is made when it first holds something."""

    def __init__(self, database: Database, owner_id: str) -> None:
        self._database = database
        self._owner_id = owner_id

    def load(self, chat_id: str, tokenizer: str) -> StoredChat:
        is_usable = (AnswerTokensRow.message_id == MessageRow.id) & (
            AnswerTokensRow.tokenizer == tokenizer
        )
        query = (
            select(MessageRow, AnswerTokensRow.tokens)
            .outerjoin(AnswerTokensRow, is_usable)
            .where(MessageRow.chat_id == chat_id)
        )
        with self._database.reading() as session:
            document_ids = self._attached(session, chat_id)
            rows = {row.id: (row, tokens) for row, tokens in session.execute(query)}
        turns = []
        answer_id = newest = max(rows, default=None)
        while answer_id is not None:
            row, packed = rows[answer_id]
            assert row.parent_id and row.finish_reason
            question = rows[row.parent_id][0]
            tokens = struct.unpack(f"<{len(packed) // 4}I", packed) if packed else ()
            answer = SavedAnswer(
                row.text, row.finish_reason, row.error or "", row.receipt, tokens, row.grounding
            )
            turns.append(Turn(question.text, answer_id, answer))
            answer_id = question.parent_id
        num_dropped = rows[newest][0].num_dropped_turns if newest else 0
        return StoredChat(document_ids, turns[::-1], num_dropped or 0)

    def document_ids(self, chat_id: str) -> list[str]:
        with self._database.reading() as session:
            return self._attached(session, chat_id)

    def version(self, chat_id: str) -> str:
        with self._database.reading() as session:
            chat = self._find(session, chat_id)
            return f"{chat.updated_at} {self._attached(session, chat_id)}" if chat else ""

    def find_unused(self, document_id: str) -> str | None:
        query = (
            select(ChatRow.id)
            .filter_by(owner_id=self._owner_id, title="")
            .join(AttachmentRow)
            .where(AttachmentRow.document_id == document_id)
        )
        with self._database.reading() as session:
            chat_ids = session.scalars(query).all()
            return next(
                (each for each in chat_ids if len(self._attached(session, each)) == 1), None
            )

    def search(self, words: str, limit: int) -> list[ListedChat]:
        """The newest first, of those whose title, messages or documents' names hold `words`."""
        query = (
            select(ChatRow.id, ChatRow.title)
            .where(ChatRow.owner_id == self._owner_id)
            .order_by(ChatRow.updated_at.desc())
            .limit(limit)
        )
        attached = select(AttachmentRow.chat_id, DocumentRow.id, DocumentRow.name).join(DocumentRow)
        if words:
            title, name, text = (
                column.icontains(words, autoescape=True)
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
            ListedChat(key, titles[key] or ", ".join(found.values()) or "Empty chat", list(found))
            for key, found in names.items()
        ]

    def attach(self, chat_id: str, document_id: str) -> None:
        """After the chat's other documents, unless it is one of them."""
        with self._database.writing() as session:
            self._touch(session, chat_id)
            if document_id in (attached := self._attached(session, chat_id)):
                return
            if len(attached) >= MAX_DOCUMENTS:
                raise RequestError(f"A chat can hold {MAX_DOCUMENTS} documents. Remove one first.")
            last = session.scalar(
                select(func.max(AttachmentRow.position)).filter_by(chat_id=chat_id)
            )
            session.add(
                AttachmentRow(chat_id=chat_id, document_id=document_id, position=(last or 0) + 1)
            )

    def detach(self, chat_id: str, document_id: str) -> None:
        with self._database.writing() as session:
            self._touch(session, chat_id)
            session.execute(
                delete(AttachmentRow).filter_by(chat_id=chat_id, document_id=document_id)
            )

    def add_turn(self, chat_id: str, parent_id: int | None, question: str, num_dropped: int) -> int:
        """Saves a question, and returns the id of its answer, which is still empty."""
        with self._database.writing() as session:
            chat = self._touch(session, chat_id)
            chat.title = chat.title or _title(question)
            common = {"chat_id": chat_id, "created_at": time.time()}
            asked = MessageRow(parent_id=parent_id, role="user", text=question, **common)
            session.add(asked)
            session.flush()
            answer = MessageRow(parent_id=asked.id, role="assistant", text="", **common)
            answer.finish_reason, answer.num_dropped_turns = "interrupted", num_dropped
            session.add(answer)
        return answer.id

    def save_answers(self, answers: dict[int, SavedAnswer], tokenizer: str) -> None:
        with self._database.writing() as session:
            for answer_id, answer in answers.items():
                if row := session.get(MessageRow, answer_id):
                    row.text, row.finish_reason = answer.text, answer.finish_reason
                    row.error, row.receipt, row.grounding = (
                        answer.error,
                        answer.receipt,
                        answer.grounding,
                    )
                    packed = struct.pack(f"<{len(answer.tokens)}I", *answer.tokens)
                    session.merge(
                        AnswerTokensRow(message_id=answer_id, tokenizer=tokenizer, tokens=packed)
                    )

    def rename(self, chat_id: str, title: str) -> None:
        if not 0 < len(title.strip()) <= MAX_TITLE_CHARACTERS:
            raise RequestError(f"A title needs 1 to {MAX_TITLE_CHARACTERS} characters.")
        with self._database.writing() as session:
            if not (chat := self._find(session, chat_id)):
                raise RequestError("There is no such chat. It may have been deleted.")
            chat.title = _title(title)

    def delete(self, chat_id: str) -> None:
        with self._database.writing() as session:
            session.execute(delete(ChatRow).filter_by(id=chat_id, owner_id=self._owner_id))
        self._database.erase_deleted()

    def _find(self, session: Session, chat_id: str) -> ChatRow | None:
        is_valid = re.fullmatch("[0-9a-f]{32}", chat_id)
        chat = session.get(ChatRow, chat_id) if is_valid else None
        if not is_valid or (chat and chat.owner_id != self._owner_id):
            raise RequestError("There is no such chat.")
        return chat

    def _attached(self, session: Session, chat_id: str) -> list[str]:
        self._find(session, chat_id)
        query = select(AttachmentRow.document_id).filter_by(chat_id=chat_id)
        return list(session.scalars(query.order_by(AttachmentRow.position)))

    def _touch(self, session: Session, chat_id: str) -> ChatRow:
        chat = self._find(session, chat_id) or ChatRow(
            id=chat_id, owner_id=self._owner_id, title=""
        )
        chat.updated_at = time.time()
        session.add(chat)
        session.flush()
        return chat


def _title(text: str) -> str:
    return " ".join(text.split())[:MAX_TITLE_CHARACTERS]
