"""Owners, documents, chats, messages and answers' tokens."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _reference(table: str, column: str, target: str, ondelete: str | None = None) -> sa.Constraint:
    return sa.ForeignKeyConstraint([column], [target], f"fk_{table}_{column}", ondelete=ondelete)


def upgrade() -> None:
    op.create_table(
        "owners",
        sa.Column("id", sa.String(32), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_owners"),
    )
    op.create_table(
        "documents",
        sa.Column("id", sa.String(32), nullable=False),
        sa.Column("owner_id", sa.String(32), nullable=False),
        sa.Column("digest", sa.String(64), nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("warning", sa.Text, nullable=False),
        sa.Column("added_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_documents"),
        sa.UniqueConstraint("owner_id", "digest", name="uq_documents_owner_id_digest"),
        _reference("documents", "owner_id", "owners.id"),
    )
    op.create_table(
        "chats",
        sa.Column("id", sa.String(32), nullable=False),
        sa.Column("owner_id", sa.String(32), nullable=False),
        sa.Column("document_id", sa.String(32), index=True),
        sa.Column("title", sa.Text, nullable=False),
        sa.Column("updated_at", sa.Double, nullable=False, index=True),
        sa.PrimaryKeyConstraint("id", name="pk_chats"),
        _reference("chats", "owner_id", "owners.id"),
        _reference("chats", "document_id", "documents.id", "SET NULL"),
    )
    op.create_table(
        "messages",
        sa.Column("id", sa.Integer, nullable=False),
        sa.Column("chat_id", sa.String(32), nullable=False, index=True),
        sa.Column("parent_id", sa.Integer, index=True),
        sa.Column("role", sa.String(16), nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("finish_reason", sa.String(16)),
        sa.Column("error", sa.Text),
        sa.Column("receipt", sa.JSON),
        sa.Column("num_dropped_turns", sa.Integer),
        sa.PrimaryKeyConstraint("id", name="pk_messages"),
        _reference("messages", "chat_id", "chats.id", "CASCADE"),
        _reference("messages", "parent_id", "messages.id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "answer_tokens",
        sa.Column("message_id", sa.Integer, nullable=False),
        sa.Column("tokenizer", sa.String(64), nullable=False),
        sa.Column("tokens", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("message_id", name="pk_answer_tokens"),
        _reference("answer_tokens", "message_id", "messages.id", "CASCADE"),
    )
