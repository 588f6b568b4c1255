"""A document's tables and headings, and where the words of an earlier reading of it have moved."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    # Both stay NULL here. Reading every file again would hold up the start, so each waits for its use.
    op.add_column("document_texts", sa.Column("structure", sa.JSON))
    op.add_column("document_texts", sa.Column("moves", sa.JSON))
