"""The schema. A change here needs a migration, and a test compares the two."""

from __future__ import annotations

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    BindParameter,
    ColumnElement,
    Double,
    ForeignKey,
    Index,
    LargeBinary,
    MetaData,
    String,
    Text,
    UniqueConstraint,
    exists,
    false,
    select,
    text,
)
from sqlalchemy.orm import (
    DeclarativeBase,
    InstrumentedAttribute,
    Mapped,
    MappedColumn,
    mapped_column,
)

from chatcore.store.dialects import ByDialect

# The one user where there is no sign-in, and the admin where there is.
LOCAL_OWNER = "local"
# A query must use these very words, or the index of summaries will not be used.
_IS_SUMMARY_IN_SQLITE = text("json_extract(grounding, '$.mode') = 'summary'")
_IS_SUMMARY_IN_POSTGRES = text("grounding ->> 'mode' = 'summary'")
IS_SUMMARY = ByDialect(_IS_SUMMARY_IN_SQLITE, _IS_SUMMARY_IN_POSTGRES)


class Base(DeclarativeBase):
    """Times are seconds since 1970."""

    # SQLite can only alter a constraint that has a name.
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_name)s",
        }
    )


def _part_of(key: str, *, primary_key: bool = False, index: bool = False) -> MappedColumn[Any]:
    """Refer to another row, whose deletion deletes this one too."""
    return mapped_column(ForeignKey(key, ondelete="CASCADE"), primary_key=primary_key, index=index)


class OwnerRow(Base):
    __tablename__ = "owners"

    id: Mapped[str] = mapped_column(String(32), primary_key=True)
    # The size of their messages is kept, since they are too many to add up before each question.
    message_bytes: Mapped[int] = mapped_column(BigInteger, default=0)


class AccountRow(Base):
    __tablename__ = "accounts"

    owner_id: Mapped[str] = _part_of("owners.id", primary_key=True)
    name: Mapped[str] = mapped_column(Text)
    folded_name: Mapped[str] = mapped_column(Text, unique=True)
    password_hash: Mapped[str | None] = mapped_column(Text)  # A guest may have none.
    created_at: Mapped[float] = mapped_column(Double)


class CredentialRow(Base):
    """A sign-in or an API key."""

    __tablename__ = "credentials"

    digest: Mapped[str] = mapped_column(String(64), primary_key=True)  # It is the secret's SHA-256.
    owner_id: Mapped[str] = _part_of("owners.id", index=True)
    kind: Mapped[str] = mapped_column(String(16))
    label: Mapped[str] = mapped_column(Text)
    created_at: Mapped[float] = mapped_column(Double)


class InvitationRow(Base):
    """There is at most one. Its secret is kept as it is, since the admin shows it again."""

    __tablename__ = "invitations"

    secret: Mapped[str] = mapped_column(String(64), primary_key=True)


class DocumentRow(Base):
    __tablename__ = "documents"
    __table_args__ = (
        UniqueConstraint("owner_id", "digest"),
        Index("ix_documents_newest", "owner_id", "added_at"),
        Index("ix_documents_shared", "is_shared", "added_at"),
    )

    id: Mapped[str] = mapped_column(String(32), primary_key=True)
    owner_id: Mapped[str] = mapped_column(ForeignKey("owners.id"))
    digest: Mapped[str] = mapped_column(String(64))  # SHA-256 of the file and its text
    name: Mapped[str] = mapped_column(Text)
    warning: Mapped[str] = mapped_column(Text)
    added_at: Mapped[float] = mapped_column(Double)
    num_bytes: Mapped[int] = mapped_column(BigInteger)  # This counts the file and the text.
    is_shared: Mapped[bool] = mapped_column(default=False)
    # Such a document is listed only in its collections, and is deleted with the last of them.
    came_in_collection: Mapped[bool] = mapped_column(default=False, server_default=false())


class CollectionRow(Base):
    __tablename__ = "collections"

    id: Mapped[str] = mapped_column(String(32), primary_key=True)
    owner_id: Mapped[str] = _part_of("owners.id", index=True)
    name: Mapped[str] = mapped_column(Text)
    folder: Mapped[str] = mapped_column(Text)  # It is empty unless the collection follows one.
    is_shared: Mapped[bool]
    created_at: Mapped[float] = mapped_column(Double)


class MemberRow(Base):
    """A file of a collection. Two files with the same content have the same document."""

    __tablename__ = "members"

    collection_id: Mapped[str] = _part_of("collections.id", primary_key=True)
    name: Mapped[str] = mapped_column(Text, primary_key=True)
    document_id: Mapped[str | None] = _part_of("documents.id", index=True)
    problem: Mapped[str] = mapped_column(Text)
    stamp: Mapped[str] = mapped_column(Text)


IS_PUBLIC = DocumentRow.is_shared | exists().where(
    MemberRow.document_id == DocumentRow.id,
    MemberRow.collection_id == CollectionRow.id,
    CollectionRow.is_shared,
)


def readable_by(owner_id: str | BindParameter[str]) -> ColumnElement[bool]:
    return (DocumentRow.owner_id == owner_id) | IS_PUBLIC


class DocumentTextRow(Base):
    """The text has its own table, or listing documents would read through all of it."""

    __tablename__ = "document_texts"

    document_id: Mapped[str] = _part_of("documents.id", primary_key=True)
    text: Mapped[str] = mapped_column(Text)
    places: Mapped[list[Any]] = mapped_column(JSON)  # [start, label, page]
    # It has the tables and headings. None means that 0.1.0 read the text, and nothing has since.
    structure: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    # Each [old start, new start, length] says where a part of the text of 0.1.0 is now.
    moves: Mapped[list[Any] | None] = mapped_column(JSON(none_as_null=True))


class ChatRow(Base):
    __tablename__ = "chats"
    __table_args__ = (
        Index("ix_chats_newest", "owner_id", "updated_at"),
        Index("ix_chats_titles", "owner_id", "title", "updated_at"),  # It finds untitled chats.
    )

    id: Mapped[str] = mapped_column(String(32), primary_key=True)
    owner_id: Mapped[str] = mapped_column(ForeignKey("owners.id"))
    title: Mapped[str] = mapped_column(Text)  # It is empty until the first question.
    updated_at: Mapped[float] = mapped_column(Double)
    last_answer_id: Mapped[int | None]  # It ends the branch that goes on. None means the newest.
    options: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    # Its attachments follow this collection's files, for as long as its owner may read them.
    collection_id: Mapped[str | None] = mapped_column(String(32), index=True)


class AttachmentRow(Base):
    __tablename__ = "attachments"

    chat_id: Mapped[str] = _part_of("chats.id", primary_key=True)
    document_id: Mapped[str] = _part_of("documents.id", primary_key=True, index=True)
    position: Mapped[int]


class MessageRow(Base):
    """A chat's messages form a tree, in which each question has one answer."""

    __tablename__ = "messages"
    __table_args__ = (
        Index(
            "ix_messages_summaries",
            "chat_id",
            sqlite_where=_IS_SUMMARY_IN_SQLITE,
            postgresql_where=_IS_SUMMARY_IN_POSTGRES,
        ),
        # An id is never given out twice, so a late save cannot land in another message.
        {"sqlite_autoincrement": True},
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    chat_id: Mapped[str] = _part_of("chats.id", index=True)
    # No cascade: SQLite gives up on one that is 1,000 deep.
    parent_id: Mapped[int | None] = mapped_column(ForeignKey("messages.id"), index=True)
    role: Mapped[str] = mapped_column(String(16))
    text: Mapped[str] = mapped_column(Text)
    created_at: Mapped[float] = mapped_column(Double)
    # The rest is for answers. Each is stored as "interrupted" until it ends, so that a crash
    # needs no repair.
    finish_reason: Mapped[str | None] = mapped_column(String(16))
    error: Mapped[str | None] = mapped_column(Text)
    receipt: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    evidence: Mapped[dict[str, Any] | None] = mapped_column("grounding", JSON(none_as_null=True))
    num_dropped_turns: Mapped[int | None]  # The prompt left out this many of the oldest turns.


class JobRow(Base):
    """Its input and its journal are files, in a folder named by its id."""

    __tablename__ = "jobs"

    id: Mapped[str] = mapped_column(String(32), primary_key=True)
    owner_id: Mapped[str] = _part_of("owners.id", index=True)
    name: Mapped[str] = mapped_column(Text)
    created_at: Mapped[float] = mapped_column(Double)
    state: Mapped[str] = mapped_column(String(16))
    form: Mapped[dict[str, Any]] = mapped_column(JSON)
    summary: Mapped[str] = mapped_column(Text)  # It says how the last run ended.
    num_bytes: Mapped[int] = mapped_column(BigInteger)


class ResponseRow(Base):
    """A response of the API. It holds spans of documents, and none of their text."""

    __tablename__ = "responses"
    __table_args__ = (Index("ix_responses_used", "owner_id", "used_at"),)

    id: Mapped[str] = mapped_column(String(32), primary_key=True)
    owner_id: Mapped[str] = _part_of("owners.id")
    previous_id: Mapped[str | None] = mapped_column(String(32))
    first_id: Mapped[str] = mapped_column(String(32))  # All of a chain has its KV under this one.
    used_at: Mapped[float] = mapped_column(Double)
    num_bytes: Mapped[int] = mapped_column(BigInteger)
    tokenizer: Mapped[str] = mapped_column(String(64))
    messages: Mapped[list[Any]] = mapped_column(JSON)
    body: Mapped[dict[str, Any]] = mapped_column(JSON)  # The client got this, with citations.


class AnswerTokensRow(Base):
    """An answer's tokens are a disposable copy: its text is the truth."""

    __tablename__ = "answer_tokens"

    message_id: Mapped[int] = _part_of("messages.id", primary_key=True)
    tokenizer: Mapped[str] = mapped_column(String(64))
    tokens: Mapped[bytes] = mapped_column(LargeBinary)  # Little-endian, four bytes each


class ErasureRow(Base):
    """Someone has deleted its subject. The row stays until all of that is erased."""

    __tablename__ = "erasures"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[str] = mapped_column(String(16))
    subject_id: Mapped[str] = mapped_column(String(32))


def is_kept(key: InstrumentedAttribute[str]) -> ColumnElement[bool]:
    """The condition fails for what has been deleted, though its row may not be erased yet."""
    return key.not_in(select(ErasureRow.subject_id).where(ErasureRow.kind != "kv"))
