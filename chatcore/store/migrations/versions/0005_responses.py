"""Stored responses of the API."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "responses",
        sa.Column("id", sa.String(32), nullable=False),
        sa.Column("owner_id", sa.String(32), nullable=False),
        sa.Column("previous_id", sa.String(32)),
        sa.Column("first_id", sa.String(32), nullable=False),
        sa.Column("used_at", sa.Double, nullable=False),
        sa.Column("num_bytes", sa.BigInteger, nullable=False),
        sa.Column("tokenizer", sa.String(64), nullable=False),
        sa.Column("messages", sa.JSON, nullable=False),
        sa.Column("body", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_responses"),
        sa.ForeignKeyConstraint(
            ["owner_id"], ["owners.id"], "fk_responses_owner_id", ondelete="CASCADE"
        ),
    )
    op.create_index("ix_responses_used", "responses", ["owner_id", "used_at"])
