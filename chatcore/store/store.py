"""A data folder, opened."""

from __future__ import annotations

from pathlib import Path

from sqlalchemy import select

from chatcore.errors import StoreError
from chatcore.store.chats import ChatStore
from chatcore.store.database import Database
from chatcore.store.documents import DocumentStore
from chatcore.store.tables import ChatRow, DocumentRow, OwnerRow

# Without accounts there is one user, who owns every chat and document.
LOCAL_OWNER = "local"


class Store:
    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(
                f"Cannot make the data folder {folder}: {error.strerror}. See --data-dir."
            ) from error
        self.database = Database(folder / "chatcore.db")
        with self.database.writing() as session:
            session.merge(OwnerRow(id=LOCAL_OWNER))
        self.documents = DocumentStore(self.database, folder / "documents", LOCAL_OWNER)
        self.chats = ChatStore(self.database, LOCAL_OWNER)

    def all_ids(self) -> set[str]:
        """Of every owner's chats and documents."""
        with self.database.reading() as session:
            return set(session.scalars(select(ChatRow.id).union_all(select(DocumentRow.id))))

    def close(self) -> None:
        self.database.close()
