"""The server's jobs. Each user's run one after the other, behind all chats, across restarts."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, replace
from itertools import islice
from typing import Any

from filelock import Timeout

from chatcore.accounts.quotas import Quotas
from chatcore.engine.protocol import IsReady, IsRunning
from chatcore.errors import ChatcoreError, JobError, StoreError, reporting_os_errors
from chatcore.jobs.batch import Batch
from chatcore.jobs.calls import Calls
from chatcore.jobs.extract import Extract
from chatcore.jobs.form import TRIAL_ROWS, Form, batch_of, first_rows
from chatcore.jobs.held_back import HeldBack
from chatcore.jobs.tables.reading import sheets_of
from chatcore.jobs.task import results_of
from chatcore.library.cleanup import Cleaner
from chatcore.library.library import Library
from chatcore.store.files import job_lock
from chatcore.store.jobs import Job
from chatcore.store.store import Store
from chatcore.text import counted, one_line, split_list, well_formed

_RETRY_SECONDS = 2
_ROWS_BETWEEN_CHECKS = 500  # The user's storage is checked this often.


class JobQueue:
    def __init__(
        self, store: Store, quotas: Quotas, cleaner: Cleaner, library_of: Callable[[str], Library]
    ) -> None:
        self._store = store
        self._quotas = quotas
        self._cleaner = cleaner
        self._library_of = library_of
        self._lock = threading.Lock()
        self._busy_owners: set[str] = set()
        self._calls: dict[str, Calls] = {}  # Only jobs that are being worked on are here.
        self._batches: dict[str, Batch] = {}
        for owner_id in store.owners_of_running_jobs():
            self._wake(owner_id)

    def add(self, owner_id: str, name: str, data: bytes) -> Job:
        rows = self._store.jobs(owner_id)
        with self._quotas.locks[owner_id]:
            self._quotas.require_storage(owner_id, len(data))
            job = rows.add(well_formed(name), data)
        try:
            if len(sheets := sheets_of(job.input)) > 1:
                job = self.fill_in(owner_id, job.id, Form(sheet=sheets[0]))
            if not first_rows(job):
                raise JobError(f"{job.name} has no rows. It needs a header, and rows below it.")
        except JobError:
            rows.delete(job)
            raise
        return job

    def all(self, owner_id: str) -> list[Job]:
        return self._store.jobs(owner_id).all()

    def get(self, owner_id: str, job_id: str) -> Job:
        return self._store.jobs(owner_id).get(job_id)

    def progress(self, job: Job) -> str:
        if job.state != "running":
            return job.summary
        batch = self._batches.get(job.id)
        return batch.progress if batch else "Waiting for its turn"

    def share_done(self, job: Job) -> float:
        batch = self._batches.get(job.id)
        return batch.num_done / batch.num_rows if batch else 0

    def fill_in(self, owner_id: str, job_id: str, form: Form) -> Job:
        job = self.get(owner_id, job_id)
        if job.state != "draft":
            raise JobError("This job has begun. Start it again to change it.")
        self._store.jobs(owner_id).change(job, form=asdict(form))
        return self.get(owner_id, job_id)

    def try_out(self, owner_id: str, job_id: str) -> list[dict[str, Any]]:
        """Run the job's first rows at once. Their results are not kept."""
        job = self.get(owner_id, job_id)
        batch = batch_of(job)
        library = self._library_of(owner_id)
        self._quotas.require_free_requests(library.llm, TRIAL_ROWS)
        items = islice(batch.source.items(), TRIAL_ROWS)
        results = results_of(batch.task, Calls(library, job.id), items)
        return [batch.join(item.values, result) for item, result in results]

    def check_examples(self, owner_id: str, job_id: str) -> dict[str, Any]:
        """Classify some of the job's examples by the others, and report how that went."""
        form, library = Form(**self.get(owner_id, job_id).form), self._library_of(owner_id)
        self._quotas.require_free_requests(library.llm, TRIAL_ROWS)
        trial = HeldBack(split_list(form.labels), form.examples, form.instructions)
        return trial.measure(Calls(library, job_id))

    def correct(self, owner_id: str, job_id: str, labels: dict[int, str]) -> None:
        """Make examples of the rows with these numbers, from 0, and run the whole job again."""
        job = self.get(owner_id, job_id)
        form = Form(**job.form)
        if form.kind != "classify" or not labels:
            raise JobError("Change a label first.")
        items = enumerate(islice(form.source(job).items(), max(labels) + 1))
        new = {one_line(item.text()): labels[number] for number, item in items if number in labels}
        kept = [(text, label) for text, label in form.examples if one_line(text) not in new]
        corrected = replace(
            form, examples=[*kept, *new.items()], corrections=form.corrections | new
        )
        corrected.task()  # A label that is refused must not cost the results.
        self.start_again(owner_id, job_id)
        self.fill_in(owner_id, job_id, corrected)
        self.run(owner_id, job_id)

    def run(self, owner_id: str, job_id: str) -> None:
        job = self.get(owner_id, job_id)
        # A slip is told now, while the form is still open.
        if isinstance(task := batch_of(job).task, Extract):
            task.require_grammar(self._library_of(owner_id).llm)
        if job.state != "done":
            self._store.jobs(owner_id).change(job, state="running")
            self._wake(owner_id)

    def pause(self, owner_id: str, job_id: str) -> None:
        job = self.get(owner_id, job_id)
        with self._lock:
            if job.state == "running":
                batch = self._batches.get(job.id)
                summary = f"{batch.num_done:,} of {batch.num_rows:,} rows" if batch else job.summary
                self._store.jobs(owner_id).change(job, state="paused", summary=summary)
            if calls := self._calls.pop(job.id, None):
                calls.stop()

    def start_again(self, owner_id: str, job_id: str) -> None:
        """Delete the job's results, so that its form can be changed."""
        self.pause(owner_id, job_id)
        job = self.get(owner_id, job_id)
        with reporting_os_errors(job.folder), job_lock(job.folder):
            self._store.jobs(owner_id).change(job, state="draft", summary="")
            job.journal.unlink(missing_ok=True)  # Only now is it on record that the user asked.

    def delete(self, owner_id: str, job_id: str) -> None:
        self.pause(owner_id, job_id)
        with self._cleaner.deleting("The job was deleted."):
            self._store.jobs(owner_id).delete(self.get(owner_id, job_id))

    def _wake(self, owner_id: str) -> None:
        with self._lock:
            if owner_id not in self._busy_owners:
                self._busy_owners.add(owner_id)
                threading.Thread(
                    target=self._work, args=[owner_id], name="jobs", daemon=True
                ).start()

    def _work(self, owner_id: str) -> None:
        rows = self._store.jobs(owner_id)
        while True:
            library = self._library_of(owner_id)  # The model may have been changed.
            try:
                with self._lock:
                    is_running = self._library_of(owner_id).llm.engine.call(IsRunning())
                    due = (
                        [job for job in rows.all() if job.state == "running"] if is_running else []
                    )
                    if not due:
                        return self._busy_owners.remove(owner_id)
                    self._calls[due[0].id] = calls = Calls(library, due[0].id, is_background=True)
            except StoreError:  # The database's server may be starting again.
                time.sleep(_RETRY_SECONDS)
                continue
            try:
                with job_lock(due[0].folder).acquire(timeout=0):
                    self._work_on(due[0], calls)
            except (Timeout, OSError, ChatcoreError):  # Another server has it, or the disk is full.
                time.sleep(_RETRY_SECONDS)
            finally:
                self._calls.pop(due[0].id, None)
                self._batches.pop(due[0].id, None)

    def _work_on(self, job: Job, calls: Calls) -> None:
        owner_id = calls.library.owner_id
        rows = self._store.jobs(owner_id)
        try:
            self._batches[job.id] = batch = batch_of(job)
            with reporting_os_errors(job.folder), closing(batch.run(calls)) as done:
                for number, _ in enumerate(done, 1):
                    if number % _ROWS_BETWEEN_CHECKS == 0:
                        rows.change(job)
                        self._quotas.require_storage(owner_id, 0)
        except Exception as error:
            # Unless it was paused, or the server is stopping: then it goes on at the next start.
            if job.id in self._calls and calls.llm.engine.call(IsRunning()):
                if not calls.llm.engine.call(IsReady()):  # It goes on when a replica is back.
                    return time.sleep(_RETRY_SECONDS)
                if not isinstance(error, ChatcoreError | OSError):
                    logging.getLogger(__name__).exception("A job failed")
                rows.change(job, state="failed", summary=str(error))
        else:
            failed = f", of which {batch.num_failed:,} failed" if batch.num_failed else ""
            rows.change(job, state="done", summary=counted(batch.num_rows, "row") + failed)
