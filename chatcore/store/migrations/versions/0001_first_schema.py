"""The schema of the first release."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    _create_owners()
    _create_documents()
    _create_chats()
    _create_messages()
    _create_jobs()


def _create_owners() -> None:
    op.create_table(
        "owners",
        sa.Column("id", sa.String(32), nullable=False),
        sa.Column("message_bytes", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_owners"),
    )
    op.create_table(
        "accounts",
        sa.Column("owner_id", sa.String(32), nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("folded_name", sa.Text, nullable=False),
        sa.Column("password_hash", sa.Text),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("owner_id", name="pk_accounts"),
        sa.UniqueConstraint("folded_name", name="uq_accounts_folded_name"),
        _reference("accounts", "owner_id", "owners.id", "CASCADE"),
    )
    op.create_table(
        "credentials",
        sa.Column("digest", sa.String(64), nullable=False),
        sa.Column("owner_id", sa.String(32), nullable=False, index=True),
        sa.Column("kind", sa.String(16), nullable=False),
        sa.Column("label", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_credentials"),
        _reference("credentials", "owner_id", "owners.id", "CASCADE"),
    )
    op.create_table(
        "invitations",
        sa.Column("secret", sa.String(64), nullable=False),
        sa.PrimaryKeyConstraint("secret", name="pk_invitations"),
    )


def _create_documents() -> None:
    op.create_table(
        "documents",
        sa.Column("id", sa.String(32), nullable=False),
        sa.Column("owner_id", sa.String(32), nullable=False),
        sa.Column("digest", sa.String(64), nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("warning", sa.Text, nullable=False),
        sa.Column("added_at", sa.Double, nullable=False),
        sa.Column("num_bytes", sa.BigInteger, nullable=False),
        sa.Column("is_shared", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_documents"),
        sa.UniqueConstraint("owner_id", "digest", name="uq_documents_owner_id_digest"),
        sa.Index("ix_documents_newest", "owner_id", "added_at"),
        sa.Index("ix_documents_shared", "is_shared", "added_at"),
        _reference("documents", "owner_id", "owners.id"),
    )
    op.create_table(
        "document_texts",
        sa.Column("document_id", sa.String(32), nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("places", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("document_id", name="pk_document_texts"),
        _reference("document_texts", "document_id", "documents.id", "CASCADE"),
    )


def _create_chats() -> None:
    op.create_table(
        "chats",
        sa.Column("id", sa.String(32), nullable=False),
        sa.Column("owner_id", sa.String(32), nullable=False),
        sa.Column("title", sa.Text, nullable=False),
        sa.Column("updated_at", sa.Double, nullable=False),
        sa.Column("last_answer_id", sa.Integer),
        sa.Column("options", sa.JSON),
        sa.PrimaryKeyConstraint("id", name="pk_chats"),
        sa.Index("ix_chats_newest", "owner_id", "updated_at"),
        sa.Index("ix_chats_titles", "owner_id", "title", "updated_at"),
        _reference("chats", "owner_id", "owners.id"),
    )
    op.create_table(
        "attachments",
        sa.Column("chat_id", sa.String(32), nullable=False),
        sa.Column("document_id", sa.String(32), nullable=False, index=True),
        sa.Column("position", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("chat_id", "document_id", name="pk_attachments"),
        _reference("attachments", "chat_id", "chats.id", "CASCADE"),
        _reference("attachments", "document_id", "documents.id", "CASCADE"),
    )


def _create_messages() -> None:
    op.create_table(
        "messages",
        sa.Column("id", sa.Integer, nullable=False),
        sa.Column("chat_id", sa.String(32), nullable=False, index=True),
        sa.Column("parent_id", sa.Integer, index=True),
        sa.Column("role", sa.String(16), nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("num_dropped_turns", sa.Integer),
        sa.Column("finish_reason", sa.String(16)),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("error", sa.Text),
        sa.Column("receipt", sa.JSON),
        sa.Column("grounding", sa.JSON),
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


def _create_jobs() -> None:
    op.create_table(
        "jobs",
        sa.Column("id", sa.String(32), nullable=False),
        sa.Column("owner_id", sa.String(32), nullable=False, index=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("state", sa.String(16), nullable=False),
        sa.Column("form", sa.JSON, nullable=False),
        sa.Column("summary", sa.Text, nullable=False),
        sa.Column("num_bytes", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_jobs"),
        _reference("jobs", "owner_id", "owners.id", "CASCADE"),
    )


def _reference(table: str, column: str, target: str, ondelete: str | None = None) -> sa.Constraint:
    return sa.ForeignKeyConstraint([column], [target], f"fk_{table}_{column}", ondelete=ondelete)
