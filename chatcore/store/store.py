"""A data folder, opened."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from sqlalchemy import select, union_all
from sqlalchemy.orm import Session

from chatcore.errors import StoreError
from chatcore.store.accounts import AccountStore
from chatcore.store.chats import ChatStore
from chatcore.store.database import Database, is_among
from chatcore.store.documents import DocumentStore, remove_stray_files
from chatcore.store.jobs import JobStore, remove_stray_folders
from chatcore.store.tables import LOCAL_OWNER, ChatRow, DocumentRow, JobRow, OwnerRow

DATABASE_NAME = "chatcore.db"


class Store:
    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(
                f"Cannot make the data folder {folder}: {error.strerror}. See --data-dir."
            ) from error
        self.database = Database(folder / DATABASE_NAME)
        self.accounts = AccountStore(self.database)
        self._files, self._jobs = folder / "documents", folder / "jobs"
        with self.database.writing() as session:
            session.merge(OwnerRow(id=LOCAL_OWNER))
            self._remove_leftovers(session)

    def chats(self, owner_id: str = LOCAL_OWNER) -> ChatStore:
        return ChatStore(self.database, owner_id)

    def documents(self, owner_id: str = LOCAL_OWNER) -> DocumentStore:
        return DocumentStore(self.database, self._files, owner_id)

    def jobs(self, owner_id: str = LOCAL_OWNER) -> JobStore:
        return JobStore(self.database, self._jobs, owner_id)

    def owners_of_running_jobs(self) -> set[str]:
        with self.database.reading() as session:
            return set(session.scalars(select(JobRow.owner_id).filter_by(state="running")))

    def count_bytes(self, owner_id: str) -> int:
        kinds = self.documents(owner_id), self.chats(owner_id), self.jobs(owner_id)
        return sum(kind.count_bytes() for kind in kinds)

    def remove_owner(self, owner_id: str) -> list[str]:
        """With their account and all that they stored. Returns others' chats that held their documents."""
        with self.database.writing() as session:
            self.chats(owner_id).delete_all(session)
            chat_ids = self.documents(owner_id).delete_all(session)
            session.delete(session.get_one(OwnerRow, owner_id))
        with self.database.writing() as session:
            self._remove_leftovers(session)
        self.database.erase_deleted()
        return chat_ids

    def all_ids(self, among: Collection[str] | None = None) -> set[str]:
        """Of every owner, chat, document and job."""
        queries = [
            select(row.id) if among is None else select(row.id).where(is_among(row.id, among))
            for row in (OwnerRow, ChatRow, DocumentRow, JobRow)
        ]
        with self.database.reading() as session:
            return set(session.scalars(union_all(*queries)))

    def close(self) -> None:
        self.database.close()

    def _remove_leftovers(self, session: Session) -> None:
        remove_stray_files(session, self._files)
        remove_stray_folders(session, self._jobs)
