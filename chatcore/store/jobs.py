"""One owner's batch jobs: a row each, and a folder with its input and its journal."""

from __future__ import annotations

import re
import shutil
import time
import uuid
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from chatcore.errors import NotFoundError
from chatcore.store.database import Database
from chatcore.store.files import write_durably
from chatcore.store.tables import JobRow

State = Literal["draft", "running", "paused", "done"]


class Job(NamedTuple):
    id: str
    name: str
    created_at: float
    state: State
    form: dict[str, Any]
    summary: str
    folder: Path

    @property
    def input(self) -> Path:
        """It keeps a safe form of its name, since messages about it give that."""
        return self.folder / "input" / (re.sub(r"[^\w. -]|^\.+", "_", self.name)[-60:] or "_")

    @property
    def journal(self) -> Path:
        return self.folder / "results.jsonl"


class JobStore:
    def __init__(self, database: Database, folder: Path, owner_id: str) -> None:
        self._database = database
        self._folder = folder
        self._owner_id = owner_id

    def add(self, name: str, data: bytes) -> Job:
        row = JobRow(
            id=uuid.uuid4().hex, owner_id=self._owner_id, name=name, created_at=time.time()
        )
        row.state, row.form, row.summary, row.num_bytes = "draft", {}, "", len(data)
        job = self._job(row)
        with self._database.writing() as session:
            session.add(row)
            for folder in (self._folder, job.folder, job.input.parent):
                folder.mkdir(mode=0o700, exist_ok=True)
            write_durably(job.input, data)
        return job

    def get(self, job_id: str) -> Job:
        query = select(JobRow).filter_by(owner_id=self._owner_id, id=job_id)
        with self._database.reading() as session:
            if row := session.scalar(query):
                return self._job(row)
        raise NotFoundError("There is no such job. It may have been deleted.")

    def all(self) -> list[Job]:
        """Oldest first."""
        query = select(JobRow).filter_by(owner_id=self._owner_id).order_by(JobRow.created_at)
        with self._database.reading() as session:
            return list(map(self._job, session.scalars(query)))

    def change(self, job: Job, **values: object) -> None:
        with self._database.writing() as session:
            size = sum(path.stat().st_size for path in (job.input, job.journal) if path.exists())
            session.execute(update(JobRow).filter_by(id=job.id).values(num_bytes=size, **values))

    def count_bytes(self) -> int:
        query = select(func.sum(JobRow.num_bytes)).where(JobRow.owner_id == self._owner_id)
        with self._database.reading() as session:
            return session.scalar(query) or 0

    def delete(self, job: Job) -> None:
        with self._database.writing() as session:
            session.execute(delete(JobRow).filter_by(id=job.id))
        shutil.rmtree(job.folder, ignore_errors=True)
        self._database.erase_deleted()

    def _job(self, row: JobRow) -> Job:
        state, folder = cast(State, row.state), self._folder / row.id
        return Job(row.id, row.name, row.created_at, state, row.form, row.summary, folder)


def remove_stray_folders(session: Session, folder: Path) -> None:
    """They are made only under the write lock, so one without a row is a leftover."""
    ids = set(session.scalars(select(JobRow.id)))
    for path in folder.glob("[0-9a-f]" * 32):
        if path.name not in ids:
            shutil.rmtree(path, ignore_errors=True)
