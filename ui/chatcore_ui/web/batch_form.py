"""Reads what a job's page has posted."""

from __future__ import annotations

import contextlib
import re
import tempfile
from dataclasses import fields
from pathlib import Path
from typing import Any

from starlette.datastructures import FormData, UploadFile

from chatcore.chat.options import MAX_ANSWER_TOKENS
from chatcore.errors import JobError, reporting_os_errors
from chatcore.jobs.form import Form
from chatcore.jobs.queue import JobQueue
from chatcore.jobs.sources import read_examples
from chatcore.text import well_formed


def fill_in(queue: JobQueue, owner_id: str, job_id: str, posted: FormData) -> None:
    names = [each.name for each in fields(Form) if each.type == "str"]
    typed: dict[str, Any] = {name: well_formed(str(posted.get(name, ""))) for name in names}
    if "keep_examples" in posted:
        before = Form(**queue.get(owner_id, job_id).form)
        typed |= {"examples": before.examples, "corrections": before.corrections}
    if posted.get("action") == "sheet":
        typed["column"] = ""
    try:
        if "max_tokens" in posted:
            typed["max_tokens"] = _token_limit(str(posted["max_tokens"]))
        if isinstance(upload := posted.get("examples"), UploadFile) and upload.filename:
            typed["examples"] = _examples_in(upload)
    finally:  # A bad limit or file of examples must not lose the rest of what was typed.
        queue.fill_in(owner_id, job_id, Form(**typed))


def corrections_in(posted: FormData) -> dict[int, str]:
    """Map each corrected row's number, from 0, to its new label."""
    return {
        int(found[1]): well_formed(str(label))
        for name, label in posted.items()
        if (found := re.fullmatch(r"label-([0-9]{1,9})", name))
    }


def _examples_in(upload: UploadFile) -> list[tuple[str, str]]:
    with reporting_os_errors(tempfile.gettempdir()), tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "the file of examples")).write_bytes(upload.file.read())
        return read_examples(path)


def _token_limit(typed: str) -> int:
    with contextlib.suppress(ValueError):
        if 1 <= int(typed) <= MAX_ANSWER_TOKENS:
            return int(typed)
    raise JobError(f"The longest answer needs a whole number from 1 to {MAX_ANSWER_TOKENS:,}.")
