"""One owner's batch jobs: a row each, and a folder with its input and its journal."""

from __future__ import annotations

import contextlib
import shutil
import time
import uuid
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from chatcore.errors import NotFoundError
from chatcore.store import files
from chatcore.store.database import Database
from chatcore.store.erasure import Eraser, record, require_owner
from chatcore.store.tables import JobRow, is_kept

State = Literal["draft", "running", "paused", "failed", "done"]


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
        return files.job_input(self.folder, self.name)

    @property
    def journal(self) -> Path:
        return self.folder / files.JOURNAL_NAME


class JobStore:
    def __init__(self, database: Database, eraser: Eraser, owner_id: str) -> None:
        self._database = database.within(owner_id)
        self._eraser = eraser
        self._owner_id = owner_id
        self._own = select(JobRow).where(JobRow.owner_id == owner_id, is_kept(JobRow.id))

    def add(self, name: str, data: bytes) -> Job:
        job = self._job(row := self._draft(uuid.uuid4().hex, name, len(data)))
        with contextlib.ExitStack() as undo:
            with self._database.writing() as session:
                require_owner(session, self._owner_id)
                session.add(row)
                undo.callback(shutil.rmtree, job.folder, ignore_errors=True)
                for folder in (job.folder.parent, job.folder, job.input.parent):
                    folder.mkdir(mode=0o700, exist_ok=True)
                    files.sync_folder(folder.parent)
                files.write_durably(job.input, [data])
            undo.pop_all()
        return job

    def adopt(self, job_id: str, path: Path) -> None:
        """List a stray job, whose input is at `path`, as a draft. Its form was in the database."""
        with self._database.writing() as session:
            if not session.get(JobRow, job_id):
                # A job's name must lead to its file, whose own name may be the end of a longer one.
                name = f"_{path.name}" if path.name.startswith(".") else path.name
                session.add(self._draft(job_id, name, path.stat().st_size))

    def get(self, job_id: str) -> Job:
        if found := self._database.scalars(self._own.filter_by(id=job_id)):
            return self._job(found[0])
        raise NotFoundError("There is no such job. It may have been deleted.")

    def all(self) -> list[Job]:
        """The oldest job comes first."""
        return list(map(self._job, self._database.scalars(self._own.order_by(JobRow.created_at))))

    def change(self, job: Job, **values: object) -> None:
        """This works on a full disk, where a job must still be paused, and say why it has stopped."""

        def change(session: Session) -> None:
            size = sum(path.stat().st_size for path in (job.input, job.journal) if path.exists())
            session.execute(update(JobRow).filter_by(id=job.id).values(num_bytes=size, **values))

        self._database.insist(change)

    def delete(self, job: Job) -> None:
        self._database.insist(lambda session: record(session, "job", [job.id]))
        self._eraser.finish(job.id)

    def _draft(self, job_id: str, name: str, num_bytes: int) -> JobRow:
        row = JobRow(id=job_id, owner_id=self._owner_id, name=name, created_at=time.time())
        row.state, row.form, row.summary, row.num_bytes = "draft", {}, "", num_bytes
        return row

    def _job(self, row: JobRow) -> Job:
        state, folder = cast(State, row.state), files.job_folder(self._database.folder, row.id)
        return Job(row.id, row.name, row.created_at, state, row.form, row.summary, folder)
