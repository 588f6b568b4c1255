"""The Batch page: upload a table, say what to do, try five rows, run, watch and download."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import RedirectResponse, StreamingResponse
from starlette.datastructures import UploadFile

from chatcore.chat.chats import Chats
from chatcore.errors import ChatcoreError, JobError, NotFoundError, reporting_os_errors
from chatcore.jobs.classify import Classify
from chatcore.jobs.form import Form, batch_of, first_rows
from chatcore.jobs.queue import JobQueue
from chatcore.jobs.tables.reading import sheets_of
from chatcore.jobs.tables.writing import require_form, write_table
from chatcore.store.store import Store
from chatcore.text import cell_text, well_formed
from chatcore_ui.forms import Posted
from chatcore_ui.gate import OwnChats
from chatcore_ui.web.batch_form import corrections_in, fill_in
from chatcore_ui.web.response_headers import PRIVATE, download_headers
from chatcore_ui.web.templating import show

_PAGE_ROWS = 50
_MAX_SHOWN_CHARACTERS = 300
_HIDDEN_COLUMNS = ("given", "false_quotes", "finish_reason")  # They are in the download.


def batch_routes(queue: JobQueue, store: Store) -> APIRouter:
    router = APIRouter(prefix="/batch")

    def listing(chats: Chats, error: ChatcoreError | None = None) -> Response:
        jobs = queue.all(chats.owner_id)
        return show("batches", error, jobs=[(job, queue.progress(job)) for job in reversed(jobs)])

    def page(
        chats: Chats,
        job_id: str,
        error: ChatcoreError | None = None,
        tried: list[dict[str, Any]] | None = None,
        checked: dict[str, Any] | None = None,
        skip: int = 0,
    ) -> Response:
        job = queue.get(chats.owner_id, job_id)
        first, form, labels = [], Form(**job.form), []
        try:
            if not (first := first_rows(job)):
                raise JobError(
                    "This sheet has no rows."
                    if job.input.exists()
                    else "Its table is missing from the data folder. Add it again."
                )
            if job.state == "done":
                batch = batch_of(job)
                tried = list(islice(batch.rows_so_far(), skip, skip + _PAGE_ROWS + 1))
                labels = batch.task.labels if isinstance(batch.task, Classify) else []
        except JobError as problem:  # Another sheet can still be chosen, or the job deleted.
            error = error or problem
        columns = _columns(first)
        if job.state == "draft" and form == Form(sheet=form.sheet):
            sizes = {name: sum(len(str(row.get(name))) for row in first) for name in columns}
            form = replace(form, column=max(sizes, key=sizes.__getitem__, default=""))
        documents = store.documents(chats.owner_id)
        return show(
            "batch",
            error,
            job=job,
            form=form,
            columns=columns,
            sheets=sheets_of(job.input) if form.sheet and job.state == "draft" else [],
            documents=documents.search_others("") + documents.search(""),
            table=_table((tried or first)[:_PAGE_ROWS]),
            has_results=bool(tried),
            labels=labels if tried else [],
            checked=checked,
            skip=skip,
            step=_PAGE_ROWS,
            goes_on=len(tried or ()) > _PAGE_ROWS,
            progress=queue.progress(job),
        )

    @router.get("")
    def list_jobs(chats: OwnChats) -> Response:
        return listing(chats)

    @router.post("")
    def upload(chats: OwnChats, posted: Posted) -> Response:
        if not isinstance(file := posted.get("file"), UploadFile):
            return listing(chats, JobError("Choose a file."))
        try:
            job = queue.add(chats.owner_id, (file.filename or "table")[-255:], file.file.read())
        except ChatcoreError as error:
            return listing(chats, error)
        return RedirectResponse(f"/batch/{job.id}", 303)

    @router.get("/{job_id}")
    def show_job(
        chats: OwnChats, job_id: str, skip: Annotated[int, Query(ge=0, le=10**9)] = 0
    ) -> Response:
        try:
            return page(chats, job_id, skip=skip)
        except ChatcoreError as error:
            return listing(chats, error)

    @router.post("/{job_id}")
    def act(chats: OwnChats, job_id: str, posted: Posted) -> Response:
        action = str(posted.get("action"))
        acts: dict[str, Callable[[str, str], None]] = {
            "run": queue.run,
            "resume": queue.run,
            "pause": queue.pause,
            "again": queue.start_again,
            "delete": queue.delete,
        }
        try:
            if action == "run" and queue.get(chats.owner_id, job_id).state != "draft":
                return RedirectResponse(f"/batch/{job_id}", 303)  # The form was sent twice.
            if action in ("try", "run", "check", "sheet"):
                fill_in(queue, chats.owner_id, job_id, posted)
            if action == "try":
                return page(chats, job_id, tried=queue.try_out(chats.owner_id, job_id))
            if action == "check":
                return page(chats, job_id, checked=queue.check_examples(chats.owner_id, job_id))
            if action == "correct":
                queue.correct(chats.owner_id, job_id, corrections_in(posted))
            elif action in acts:
                acts[action](chats.owner_id, job_id)
        except NotFoundError as error:
            return listing(chats, error)
        except ChatcoreError as error:
            return page(chats, job_id, error)
        return RedirectResponse("/batch" if action == "delete" else f"/batch/{job_id}", 303)

    @router.get("/{job_id}/progress")
    def progress(chats: OwnChats, job_id: str, response: Response) -> dict[str, object]:
        response.headers.update(PRIVATE)
        job = queue.get(chats.owner_id, job_id)
        return {"state": job.state, "text": queue.progress(job), "share": queue.share_done(job)}

    @router.get("/{job_id}/results")
    def download(chats: OwnChats, job_id: str, form: str) -> Response:
        job = queue.get(chats.owner_id, job_id)
        batch, suffix = batch_of(job), f".{form}"
        require_form(suffix, batch.num_rows)
        with reporting_os_errors(job.folder):
            file = tempfile.TemporaryFile(dir=job.folder)  # noqa: SIM115 (closed with the response)
            write_table(file, suffix, batch.columns, batch.rows_so_far())
            file.seek(0)
        headers = download_headers(f"{Path(job.name).stem} results{suffix}")
        return StreamingResponse(iter(lambda: file.read(1 << 20), b""), headers=headers)

    return router


def _table(rows: list[dict[str, Any]]) -> list[list[str]]:
    """Return the cells to show, with the header as the first row."""
    columns = [name for name in _columns(rows) if name not in _HIDDEN_COLUMNS]
    return [
        list(map(well_formed, columns)),
        *([_cell(row.get(name), name) for name in columns] for row in rows),
    ]


def _columns(rows: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _cell(value: object, column: str) -> str:
    if column == "sources" and isinstance(value, list):
        value = " ".join(str(each.get("text")) for each in value if isinstance(each, dict))
    text = cell_text(value)
    return well_formed(text[:_MAX_SHOWN_CHARACTERS]) + "…" * (len(text) > _MAX_SHOWN_CHARACTERS)
