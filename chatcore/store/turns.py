"""A chat's messages as turns: the tree that they form, reading some of them, and saving answers."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, bindparam, func, select, update
from sqlalchemy.orm import Session, aliased

from chatcore.errors import NotFoundError
from chatcore.store.database import Database
from chatcore.store.dialects import is_among
from chatcore.store.matching import holds_each_word, holds_words
from chatcore.store.notes import noted_documents, without_notes_on
from chatcore.store.tables import (
    AnswerTokensRow,
    ChatRow,
    DocumentRow,
    MessageRow,
    OwnerRow,
    readable_by,
)

NO_SUCH_ANSWER = "This chat has no such answer."
_Question = aliased(MessageRow)
# These are built once, since each question runs them several times.
_TREE = (
    select(MessageRow.id, _Question.parent_id, MessageRow.num_dropped_turns)
    .join(_Question, _Question.id == MessageRow.parent_id)
    .where(MessageRow.chat_id == bindparam("key"), MessageRow.role == "assistant")
    .order_by(MessageRow.id)
)
_TURNS = (
    select(_Question, MessageRow, AnswerTokensRow.tokens)
    .select_from(MessageRow)
    .join(_Question, _Question.id == MessageRow.parent_id)
    .outerjoin(
        AnswerTokensRow,
        (AnswerTokensRow.message_id == MessageRow.id)
        & (AnswerTokensRow.tokenizer == bindparam("tokenizer")),
    )
    .order_by(MessageRow.id)
)


@dataclass(frozen=True)
class SavedAnswer:
    text: str = ""
    finish_reason: str = "interrupted"
    error: str = ""
    receipt: dict[str, Any] | None = None
    tokens: tuple[int, ...] = ()  # Another tokenizer's tokens are left out.
    evidence: dict[str, Any] | None = None


class Turn(NamedTuple):
    """A turn is known by its answer's id."""

    question: str
    answer_id: int
    answer: SavedAnswer
    parent_id: int | None = None
    asked_at: float = 0.0


class TurnTree:
    """The tree holds only ids. An edited or repeated question is a new turn with the same parent."""

    def __init__(self, session: Session, chat: ChatRow) -> None:
        self.parents: dict[int, int | None] = {}  # The oldest turn comes first.
        self.children: dict[int | None, list[int]] = {}
        self._num_dropped: dict[int, int] = {}
        for answer_id, parent_id, num_dropped in session.execute(_TREE, {"key": chat.id}):
            self.parents[answer_id], self._num_dropped[answer_id] = parent_id, num_dropped or 0
            self.children.setdefault(parent_id, []).append(answer_id)
        # The next question continues this branch.
        self.branch = self._path_to(chat.last_answer_id or max(self.parents, default=None))

    def before(self, answer_id: int | None) -> list[int]:
        """The turns that lead up to this one, or with None to the next question."""
        return self.branch if answer_id is None else self._path_to(answer_id)[:-1]

    def count_dropped(self, path: list[int]) -> int:
        """How many of its oldest turns the model no longer sees."""
        return self._num_dropped[path[-1]] if path else 0

    def newest_after(self, answer_id: int) -> int:
        """Return the newest among this turn and all that follow from it."""
        below = self._path_to(answer_id)[-1:]
        for each in below:
            below += self.children.get(each, [])
        return max(below)

    def _path_to(self, answer_id: int | None) -> list[int]:
        if answer_id is not None and answer_id not in self.parents:
            raise NotFoundError(NO_SUCH_ANSWER)
        path = []
        while answer_id is not None:
            path.append(answer_id)
            answer_id = self.parents[answer_id]
        return path[::-1]


def read_turns(session: Session, answer_ids: list[int], tokenizer: str) -> list[Turn]:
    """The oldest turn comes first."""
    if not answer_ids:
        return []
    query = _TURNS.where(is_among(MessageRow.id, answer_ids))
    return [_turn(*found) for found in session.execute(query, {"tokenizer": tokenizer})]


def first_holding(session: Session, answer_ids: list[int], words: str) -> int | None:
    """The oldest of these turns that has `words` as they stand, or else all of them apart."""

    def holds(word: str) -> ColumnElement[bool]:
        return holds_words(_Question.text, word) | holds_words(MessageRow.text, word)

    oldest = (
        select(func.min(MessageRow.id))
        .join(_Question, _Question.id == MessageRow.parent_id)
        .where(is_among(MessageRow.id, answer_ids))
    )
    return session.scalar(oldest.where(holds(words))) or session.scalar(
        oldest.where(holds_each_word(words, holds))
    )


def save_answers(database: Database, answers: dict[int, SavedAnswer], tokenizer: str) -> None:
    """Save the answers of any owners. One whose chat has been deleted is passed over."""
    if not answers:  # A write would wait for other writers, and hold them up.
        return
    with database.within("answers").writing() as session:
        for answer_id, answer in answers.items():
            if row := session.get(MessageRow, answer_id):
                _overwrite(session, row, answer, tokenizer)


def add_message_bytes(session: Session, chat_id: str, num_bytes: int) -> None:
    """Add to the stored bytes of the chat's owner."""
    owner_id = select(ChatRow.owner_id).where(ChatRow.id == chat_id).scalar_subquery()
    change = update(OwnerRow).where(OwnerRow.id == owner_id)
    if num_bytes:
        session.connection().execute(
            change.values(message_bytes=OwnerRow.message_bytes + num_bytes)
        )


def _overwrite(session: Session, row: MessageRow, answer: SavedAnswer, tokenizer: str) -> None:
    add_message_bytes(session, row.chat_id, len(answer.text.encode()) - len(row.text.encode()))
    row.text, row.finish_reason, row.error = answer.text, answer.finish_reason, answer.error
    row.receipt = answer.receipt
    row.evidence = answer.evidence and _without_withdrawn_notes(
        session, row.chat_id, answer.evidence
    )
    if answer.tokens:
        packed = struct.pack(f"<{len(answer.tokens)}I", *answer.tokens)
        session.merge(AnswerTokensRow(message_id=row.id, tokenizer=tokenizer, tokens=packed))


def _without_withdrawn_notes(
    session: Session, chat_id: str, evidence: dict[str, Any]
) -> dict[str, Any]:
    """A document may be deleted or unshared while its summary is still being written."""
    if not (noted := noted_documents(evidence)):
        return evidence
    is_readable = readable_by(session.get_one(ChatRow, chat_id).owner_id)
    readable = session.scalars(
        select(DocumentRow.id).where(is_among(DocumentRow.id, noted), is_readable)
    )
    return without_notes_on(noted - set(readable), evidence)


def _turn(question: MessageRow, row: MessageRow, packed: bytes | None) -> Turn:
    assert row.finish_reason
    tokens = struct.unpack(f"<{len(packed) // 4}I", packed) if packed else ()
    answer = SavedAnswer(
        row.text, row.finish_reason, row.error or "", row.receipt, tokens, row.evidence
    )
    return Turn(question.text, row.id, answer, question.parent_id, question.created_at)
