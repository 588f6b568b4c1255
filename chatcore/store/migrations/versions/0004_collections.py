"""Collections of documents, and the chats that are about one."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "collections",
        sa.Column("id", sa.String(32), nullable=False),
        sa.Column("owner_id", sa.String(32), nullable=False, index=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("folder", sa.Text, nullable=False),
        sa.Column("is_shared", sa.Boolean, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_collections"),
        _part_of("collections", "owner_id", "owners.id"),
    )
    op.create_table(
        "members",
        sa.Column("collection_id", sa.String(32), nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("document_id", sa.String(32), index=True),
        sa.Column("problem", sa.Text, nullable=False),
        sa.Column("stamp", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("collection_id", "name", name="pk_members"),
        _part_of("members", "collection_id", "collections.id"),
        _part_of("members", "document_id", "documents.id"),
    )
    op.add_column("chats", sa.Column("collection_id", sa.String(32)))
    op.create_index("ix_chats_collection_id", "chats", ["collection_id"])
    op.add_column(
        "documents",
        sa.Column("came_in_collection", sa.Boolean, nullable=False, server_default=sa.false()),
    )


def _part_of(table: str, column: str, target: str) -> sa.Constraint:
    return sa.ForeignKeyConstraint([column], [target], f"fk_{table}_{column}", ondelete="CASCADE")
