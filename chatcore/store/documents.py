"""One owner's documents: a row with the text, and the file as it was given."""

from __future__ import annotations

import os
import time
import uuid
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import delete, select

from chatcore.errors import RequestError
from chatcore.store.database import Database
from chatcore.store.tables import AttachmentRow, DocumentRow, MessageRow


class Listed(NamedTuple):
    id: str
    name: str


class DocumentStore:
    def __init__(self, database: Database, folder: Path, owner_id: str) -> None:
        self._database = database
        self._folder = folder
        self._owner_id = owner_id
        self._is_own = DocumentRow.owner_id == owner_id
        # Files change only under the write lock, so one without a row is a crash's leftover.
        with database.writing() as session:
            folder.mkdir(mode=0o700, exist_ok=True)
            ids = set(session.scalars(select(DocumentRow.id)))
            for path in folder.glob("*.original"):
                if path.stem not in ids:
                    path.unlink()

    def add(
        self, name: str, digest: str, data: bytes, text: str, warning: str, places: list[Any]
    ) -> DocumentRow:
        """The same content again is the same document, under its newest name."""
        with self._database.writing() as session:
            row = session.scalar(
                select(DocumentRow).where(self._is_own, DocumentRow.digest == digest)
            )
            if row is None:
                row = DocumentRow(
                    id=uuid.uuid4().hex, owner_id=self._owner_id, digest=digest, text=text
                )
                session.add(row)
                _write_durably(self._path(row.id), data)
            row.name, row.warning, row.places, row.added_at = name, warning, places, time.time()
        return row

    def get(self, document_id: str) -> DocumentRow:
        with self._database.reading() as session:
            row = session.scalar(
                select(DocumentRow).where(self._is_own, DocumentRow.id == document_id)
            )
        if row is None:
            raise RequestError("There is no such document. It may have been deleted.")
        return row

    def read_file(self, document_id: str) -> bytes:
        self.get(document_id)
        with self._database.reporting_errors():
            return self._path(document_id).read_bytes()

    def search(self, words: str, limit: int) -> list[Listed]:
        query = (
            select(DocumentRow.id, DocumentRow.name)
            .where(self._is_own, DocumentRow.name.icontains(words, autoescape=True))
            .order_by(DocumentRow.added_at.desc())
            .limit(limit)
        )
        with self._database.reading() as session:
            return [Listed(*row) for row in session.execute(query)]

    def delete(self, document_id: str) -> list[str]:
        """Returns the chats that it was attached to."""
        self.get(document_id)
        with self._database.writing() as session:
            chat_ids = list(
                session.scalars(select(AttachmentRow.chat_id).filter_by(document_id=document_id))
            )
            for message in session.scalars(
                select(MessageRow).where(MessageRow.chat_id.in_(chat_ids))
            ):
                if (
                    message.grounding and message.grounding["notes"]
                ):  # They retell it, part by part.
                    message.grounding = message.grounding | {"notes": []}
            session.execute(delete(DocumentRow).filter_by(id=document_id))
        with self._database.reporting_errors():
            self._path(document_id).unlink(missing_ok=True)
        self._database.erase_deleted()
        return chat_ids

    def _path(self, document_id: str) -> Path:
        return self._folder / f"{document_id}.original"


def _write_durably(path: Path, data: bytes) -> None:
    path.touch(mode=0o600)
    try:
        with path.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError:
        path.unlink()
        raise
