"""What a user has filled in for a job of the server's, and the batch that it stands for."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from chatcore.errors import JobError
from chatcore.jobs.batch import Batch
from chatcore.jobs.classify import Classify
from chatcore.jobs.extract import Extract, parse_schema, schema_of_fields
from chatcore.jobs.journal import Journal
from chatcore.jobs.questions import Questions
from chatcore.jobs.sources import Source, lines_source, table_source
from chatcore.jobs.tables.reading import read_table
from chatcore.jobs.task import Task
from chatcore.settings import DEFAULT_MAX_TOKENS
from chatcore.store.jobs import Job
from chatcore.text import split_list

TRIAL_ROWS = 5


@dataclass(frozen=True)
class Form:
    kind: str = "classify"  # The others are "extract" and "ask".
    column: str = ""  # With none, the whole row is the text.
    labels: str = ""
    examples: list[tuple[str, str]] = field(default_factory=list)
    fields: str = ""  # This may be a JSON schema too.
    instructions: str = ""
    document_id: str = ""
    max_tokens: int = DEFAULT_MAX_TOKENS
    sources: str = ""  # This is a tick box, which is on with any text.
    sheet: str = ""  # It is named only where a workbook has several.
    # The user has given these texts their labels, so the model is not asked. They are examples too.
    corrections: dict[str, str] = field(default_factory=dict)

    def task(self) -> Task:
        if self.kind == "classify":
            return Classify(
                split_list(self.labels), self.examples, self.instructions, self.corrections
            )
        if self.kind == "extract":
            if self.fields.lstrip().startswith("{"):
                schema = parse_schema(self.fields)
            else:
                schema = schema_of_fields(split_list(self.fields))
            return Extract(schema, self.instructions, self.max_tokens, bool(self.sources))
        if self.kind != "ask" or not self.document_id:
            raise JobError("Choose the document that the questions are about.")
        return Questions([self.document_id], self.max_tokens)

    def source(self, job: Job) -> Source:
        return _source(
            job.input, self.column or None, Journal(job.journal).is_of_first_release(), self.sheet
        )


def batch_of(job: Job) -> Batch:
    form = Form(**job.form)
    return Batch(form.task(), form.source(job), Journal(job.journal))


def first_rows(job: Job) -> list[dict[str, Any]]:
    if not job.input.exists():  # An older database lists jobs that have since been deleted.
        return []
    if _is_lines(job.input):
        return [
            item.values for item in islice(_source(job.input, None, False, "").items(), TRIAL_ROWS)
        ]
    form = Form(**job.form)
    # A job that began before sheets could be chosen found its own by the column.
    wanted = None if job.state == "draft" or form.sheet else form.column or None
    return [
        row.values for row in islice(read_table(job.input, wanted, sheet=form.sheet), TRIAL_ROWS)
    ]


@lru_cache(maxsize=32)  # A job's input never changes, and a large one takes seconds to check.
def _source(path: Path, column: str | None, as_first_release: bool, sheet: str) -> Source:
    return (
        lines_source(path)
        if _is_lines(path)
        else table_source(path, column, as_first_release, sheet)
    )


def _is_lines(path: Path) -> bool:
    """A .txt file has a text on each line, unless it is a spreadsheet's "Unicode text"."""
    if path.suffix.lower() != ".txt":
        return False
    with path.open("rb") as file:
        return b"\t" not in file.readline(10_000)
