"""A data folder, opened."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from sqlalchemy import delete, func, select, true, union_all
from sqlalchemy.orm import Session

from chatcore.errors import StoreError
from chatcore.store.accounts import AccountStore
from chatcore.store.changes import EVERYONE
from chatcore.store.chats import ChatStore
from chatcore.store.collections import CollectionStore
from chatcore.store.dialects import is_among
from chatcore.store.documents import DocumentStore
from chatcore.store.erasure import Eraser, record
from chatcore.store.files import DOCUMENTS
from chatcore.store.jobs import JobStore
from chatcore.store.opening import open_database, remember_url
from chatcore.store.responses import ResponseStore
from chatcore.store.strays import Strays, find_strays
from chatcore.store.tables import (
    LOCAL_OWNER,
    AccountRow,
    ChatRow,
    DocumentRow,
    JobRow,
    OwnerRow,
    ResponseRow,
    is_kept,
)


class Store:
    def __init__(self, folder: Path, url: str | None = None) -> None:
        """`url` names a database on a server, which the folder then remembers."""
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(
                f"Cannot make the data folder {folder}: {error.strerror}. See --data-dir."
            ) from error
        self.folder = folder
        self.database = open_database(folder, url)
        self.database.prepare()
        if url:
            remember_url(folder, url)
        self.changes = self.database.changes
        self.accounts = AccountStore(self.database)
        self.eraser = Eraser(self.database)
        with self.database.writing() as session:
            session.merge(OwnerRow(id=LOCAL_OWNER))
            (folder / DOCUMENTS).mkdir(mode=0o700, exist_ok=True)
        self.eraser.try_to_finish()  # A crash may have cut a deletion short.
        self.documents().fill_reserve()

    def chats(self, owner_id: str = LOCAL_OWNER) -> ChatStore:
        return ChatStore(self.database, self.eraser, owner_id)

    def collections(self, owner_id: str = LOCAL_OWNER) -> CollectionStore:
        return CollectionStore(self.database, self.eraser, owner_id)

    def documents(self, owner_id: str = LOCAL_OWNER) -> DocumentStore:
        return DocumentStore(self.database, self.eraser, owner_id)

    def jobs(self, owner_id: str = LOCAL_OWNER) -> JobStore:
        return JobStore(self.database, self.eraser, owner_id)

    def responses(self, owner_id: str = LOCAL_OWNER) -> ResponseStore:
        return ResponseStore(self.database, self.eraser, owner_id)

    def strays(self) -> Strays:
        return find_strays(self.database)

    def owners_of_running_jobs(self) -> set[str]:
        return set(self.database.scalars(select(JobRow.owner_id).filter_by(state="running")))

    def count_bytes(self, owner_id: str) -> int:
        sizes = union_all(
            select(OwnerRow.message_bytes).filter_by(id=owner_id),
            select(func.sum(DocumentRow.num_bytes)).where(DocumentRow.owner_id == owner_id),
            select(func.sum(JobRow.num_bytes)).where(JobRow.owner_id == owner_id),
            select(func.sum(ResponseRow.num_bytes)).where(ResponseRow.owner_id == owner_id),
        )
        return sum(int(size or 0) for (size,) in self.database.rows(sizes))

    def remove_owner(self, owner_id: str) -> None:
        """Delete their account and all that they stored."""

        def withdraw(session: Session) -> None:
            session.execute(delete(AccountRow).filter_by(owner_id=owner_id))
            self.documents(owner_id).withdraw_all(session)
            jobs = select(JobRow.id).filter_by(owner_id=owner_id)
            record(session, "job", session.scalars(jobs).all())
            record(session, "owner", [owner_id])

        self.database.about(EVERYONE).insist(withdraw)
        self.eraser.finish(owner_id)

    def all_ids(self, among: Collection[str] | None = None) -> set[str]:
        """The ids of every owner, chat, document, job and response, but not of deleted ones."""
        queries = [
            select(row.id).where(
                true() if among is None else is_among(row.id, among),
                is_kept(row.id),
                is_kept(owner_id),
            )
            for row, owner_id in (
                (OwnerRow, OwnerRow.id),
                (ChatRow, ChatRow.owner_id),
                (DocumentRow, DocumentRow.owner_id),
                (JobRow, JobRow.owner_id),
                (ResponseRow, ResponseRow.owner_id),
            )
        ]
        return {key for (key,) in self.database.rows(union_all(*queries))}

    def close(self) -> None:
        self.eraser.try_to_finish()
        self.database.close()
