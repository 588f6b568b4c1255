"""A chat holds several documents, a document has places, and an answer has sources."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "attachments",
        sa.Column("chat_id", sa.String(32), nullable=False),
        sa.Column("document_id", sa.String(32), nullable=False, index=True),
        sa.Column("position", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("chat_id", "document_id", name="pk_attachments"),
        *(
            sa.ForeignKeyConstraint(
                [f"{kind}_id"], [f"{kind}s.id"], f"fk_attachments_{kind}_id", ondelete="CASCADE"
            )
            for kind in ("chat", "document")
        ),
    )
    op.execute(
        "INSERT INTO attachments SELECT id, document_id, 0 FROM chats WHERE document_id IS NOT NULL"
    )
    with op.batch_alter_table("chats") as chats:
        chats.drop_index("ix_chats_document_id")
        chats.drop_constraint("fk_chats_document_id", type_="foreignkey")
        chats.drop_column("document_id")
    op.add_column("documents", sa.Column("places", sa.JSON))
    op.add_column("messages", sa.Column("grounding", sa.JSON))
