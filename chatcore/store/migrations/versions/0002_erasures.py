"""Records of what was deleted, and an index by which summaries' notes are found."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_IS_SUMMARY = "json_extract(grounding, '$.mode') = 'summary'"


def upgrade() -> None:
    erasures = op.create_table(
        "erasures",
        sa.Column("id", sa.Integer, nullable=False),
        sa.Column("kind", sa.String(16), nullable=False),
        sa.Column("subject_id", sa.String(32), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_erasures"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_messages_summaries",
        "messages",
        ["chat_id"],
        sqlite_where=sa.text(_IS_SUMMARY),
        postgresql_where=sa.text("grounding ->> 'mode' = 'summary'"),
    )
    connection = op.get_bind()
    if connection.dialect.name != "sqlite":  # Release 0.1.0 had no other.
        return
    # It kept the notes on a document that was detached before it was deleted.
    summaries = connection.scalars(sa.text(f"SELECT grounding FROM messages WHERE {_IS_SUMMARY}"))
    noted = {
        document_id
        for grounding in map(json.loads, summaries)
        for section in grounding["sections"][: len(grounding["notes"])]
        for document_id, *_ in section
    }
    # It also kept a deleted document's passages in the results of jobs.
    forms = map(json.loads, connection.scalars(sa.text("SELECT form FROM jobs")))
    quoted = {form["document_id"] for form in forms if form.get("document_id")}
    deleted = (noted | quoted) - set(connection.scalars(sa.text("SELECT id FROM documents")))
    op.bulk_insert(erasures, [{"kind": "document", "subject_id": each} for each in deleted])
