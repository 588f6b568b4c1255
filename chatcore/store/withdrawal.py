"""Takes documents away from those who may read them no longer."""

from __future__ import annotations

from collections.abc import Iterable

from sqlalchemy import ColumnElement, delete, select
from sqlalchemy.orm import Session

from chatcore.store.dialects import is_among
from chatcore.store.erasure import record
from chatcore.store.notes import erase_notes
from chatcore.store.tables import IS_PUBLIC, AttachmentRow, ChatRow, DocumentRow, MemberRow


def withdraw(session: Session, rows: Iterable[DocumentRow]) -> None:
    """Record their deletion. Until a row is erased, no upload may be taken for the same content."""
    ids = []
    for row in rows:
        row.is_shared, row.digest = False, row.id
        ids.append(row.id)
    session.connection().execute(delete(MemberRow).where(is_among(MemberRow.document_id, ids)))
    detach(session, ids)
    record(session, "document", ids)


def take_from_others(session: Session, owner_id: str, document_ids: Iterable[str]) -> None:
    """Those that are not shared in any way leave other people's chats, with the notes on them."""
    private = select(DocumentRow.id).where(is_among(DocumentRow.id, document_ids), ~IS_PUBLIC)
    detach(session, ids := session.scalars(private).all(), ChatRow.owner_id != owner_id)
    for document_id in ids:
        erase_notes(session, document_id, ChatRow.owner_id != owner_id)


def detach(session: Session, document_ids: Iterable[str], *on_chats: ColumnElement[bool]) -> None:
    is_attached = is_among(AttachmentRow.document_id, document_ids)
    chats = select(ChatRow.id).join(AttachmentRow).where(is_attached, *on_chats).distinct()
    chat_ids = session.scalars(chats).all()
    removal = delete(AttachmentRow).where(is_attached, is_among(AttachmentRow.chat_id, chat_ids))
    session.connection().execute(removal)
    record(session, "kv", chat_ids)
