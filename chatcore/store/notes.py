"""Erases a summary's notes on a document. They retell it, so they must not outlive it."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from sqlalchemy import ColumnElement, Text, select, update
from sqlalchemy.orm import Session

from chatcore.store.tables import IS_SUMMARY, ChatRow, MessageRow


def noted_documents(evidence: dict[str, Any]) -> set[str]:
    return {document_id for section in evidence["sections"] for document_id, *_ in section}


def without_notes_on(document_ids: Collection[str], evidence: dict[str, Any]) -> dict[str, Any]:
    """An erased note is left as an empty one, so that the others stay beside their sections."""
    notes = [
        "" if any(document_id in document_ids for document_id, *_ in section) else note
        for note, section in zip(evidence["notes"], evidence["sections"], strict=False)
    ]
    return evidence | {"notes": notes if any(notes) else []}


def erase_notes(session: Session, document_id: str, *on_chats: ColumnElement[bool]) -> None:
    """Erase them in all chats that meet the conditions, whether or not it is still attached."""
    summaries = select(MessageRow.id, MessageRow.evidence).join(ChatRow)
    is_on_it = MessageRow.evidence.cast(Text).contains(document_id)
    for message_id, old in session.execute(summaries.where(IS_SUMMARY, is_on_it, *on_chats)).all():
        assert old
        erased = {MessageRow.evidence: without_notes_on([document_id], old)}
        session.connection().execute(update(MessageRow).filter_by(id=message_id).values(erased))
