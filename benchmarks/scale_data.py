"""Fills a data folder with made-up chats and documents, in bulk, since the store syncs each write."""

from __future__ import annotations

import random
from collections import defaultdict
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import insert, update

from chatcore.chat.options import ChatOptions
from chatcore.llm.generation import Receipt
from chatcore.qa.evidence import Evidence
from chatcore.retrieval.passages import Passage
from chatcore.store import tables
from chatcore.store.store import Store

LONG_CHAT = "f" * 32  # The newest
RARE_WORD = "Шторм"  # Only in the oldest chat's first question
ANSWER_TOKENS = 32  # The long chat's limit
_USUAL_TURNS = 4
_TURNS_STILL_SEEN = 3
_DOCUMENT_SENTENCES = 300
_WORDS = ("ferry", "island", "harbour", "leaves", "at", "the", "heron", "tide", "path", "beds")
_RECEIPT = asdict(Receipt({"pool": 900}, 40, 120, 0.2, 20.0))


class Size(NamedTuple):
    chats: int
    turns: int  # In the long chat
    documents: int


def numbered(kind: str, number: int) -> str:
    """The id of a chat ("c") or a document ("d"). The oldest has the number 0."""
    return f"{kind}{number:031x}"


def fill(folder: Path, size: Size) -> None:
    made = _Rows()
    for number in range(size.documents):
        made.add_document(number)
    for number in range(size.chats - 1):
        made.add_chat(numbered("c", number), number, number % size.documents, _USUAL_TURNS)
    made.add_chat(LONG_CHAT, size.chats - 1, 0, size.turns)
    message_bytes = sum(len(str(row["text"]).encode()) for row in made.rows[tables.MessageRow])
    with closing(Store(folder)) as store, store.database.writing() as session:
        for table, rows in made.rows.items():
            session.connection().execute(insert(table), rows)
        session.execute(update(tables.OwnerRow).values(message_bytes=message_bytes))
    for number in range(size.documents):
        (folder / "documents" / f"{numbered('d', number)}.original").write_text(made.text)


class _Rows:
    def __init__(self) -> None:
        # Each table follows those that it refers to.
        self.rows: defaultdict[type[tables.Base], list[dict[str, object]]] = defaultdict(list)
        choose = random.Random(0).choices
        self._sentences = [f"{' '.join(choose(_WORDS, k=12)).capitalize()}." for _ in range(499)]
        self.text = "\n".join(self._sentences[:_DOCUMENT_SENTENCES])

    def add_document(self, number: int) -> None:
        document_id = numbered("d", number)
        self._add(
            tables.DocumentRow,
            id=document_id,
            owner_id=tables.LOCAL_OWNER,
            digest=document_id,
            name=f"Report {number}.txt",
            warning="",
            added_at=number,
            num_bytes=2 * len(self.text),
            is_shared=False,
        )
        self._add(
            tables.DocumentTextRow, document_id=document_id, text=self.text, places=[], structure={}
        )

    def add_chat(self, chat_id: str, number: int, document: int, num_turns: int) -> None:
        self._add(
            tables.ChatRow,
            id=chat_id,
            owner_id=tables.LOCAL_OWNER,
            title="The long chat" if chat_id == LONG_CHAT else f"Chat {number}",
            updated_at=number,
            options=asdict(ChatOptions(max_tokens=ANSWER_TOKENS)),
        )
        document_id = numbered("d", document)
        self._add(tables.AttachmentRow, chat_id=chat_id, document_id=document_id, position=1)
        quoted = (Passage(document_id, 0, len(self._sentences[0])),)
        given = (Passage(document_id, 0, len(self.text)),)
        evidence = Evidence("whole", given, quoted, quoted, is_supported=True).to_json()
        for turn in range(num_turns):
            self._add_turn(chat_id, turn, evidence)

    def _add_turn(self, chat_id: str, turn: int, evidence: dict[str, object]) -> None:
        last_id = len(self.rows[tables.MessageRow])
        asked, first, *rest = self._sentences[last_id % 490 :][:7]
        question = {
            "id": last_id + 1,
            "chat_id": chat_id,
            "parent_id": last_id if turn else None,
            "role": "user",
            "created_at": 0,
            "text": f"Question {turn + 1}: {asked if last_id else RARE_WORD}",
        }
        answer = {
            "num_dropped_turns": max(0, turn - _TURNS_STILL_SEEN),
            "finish_reason": "stop",
            "receipt": _RECEIPT,
            "grounding": evidence,
        }
        text = "\n- ".join([f"**{first}**\n", *rest])
        place = {"id": last_id + 2, "parent_id": last_id + 1, "role": "assistant", "text": text}
        self.rows[tables.MessageRow] += [
            question | dict.fromkeys(answer),
            question | answer | place,
        ]

    def _add(self, table: type[tables.Base], **values: object) -> None:
        self.rows[table].append(values)
