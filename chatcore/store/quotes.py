"""Finds and erases a document's passages in jobs' results. Jobs keep their answers, as chats do."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import select

from chatcore.store import files
from chatcore.store.database import Database
from chatcore.store.tables import DocumentTextRow, JobRow
from chatcore.text import letters_of

_TELLING_LETTERS = 25


def jobs_about(database: Database, document_id: str) -> list[Path]:
    kind, subject = (JobRow.form[key].as_string() for key in ("kind", "document_id"))
    ids = database.scalars(select(JobRow.id).where(kind == "ask", subject == document_id))
    return [folder for each in ids if (folder := files.job_folder(database.folder, each)).exists()]


def recovered_jobs_quoting(database: Database, document_id: str) -> list[Path]:
    """A recovered job has results but is a draft, whose form does not name their document."""
    with database.reading() as session:
        drafts = session.scalars(select(JobRow.id).filter_by(state="draft"))
        journals = [files.job_folder(database.folder, each) / files.JOURNAL_NAME for each in drafts]
        if not (journals := [each for each in journals if each.exists()]):
            return []
        text = session.scalar(select(DocumentTextRow.text).filter_by(document_id=document_id)) or ""

    letters = letters_of(text)

    def is_in_it(quote: str, start: int) -> bool:
        # The document may have been read again since. A short quote is in many others too.
        wanted = letters_of(quote)
        return text.startswith(quote, start) or (
            len(wanted) >= _TELLING_LETTERS and wanted in letters
        )

    def quotes_it(journal: Path) -> bool:
        sources = (each for result in _results(journal) for each in _listed(result, "sources"))
        return any(is_in_it(each["text"], each["start"]) for each in sources)

    return [journal.parent for journal in journals if quotes_it(journal)]


def erase_quotes(journal: Path) -> None:
    def lines() -> Iterator[bytes]:
        for result in _results(journal):
            erased = {key: list[object]() for key in ("sources", "given") if _listed(result, key)}
            # A damaged line may still quote the document, so it is emptied.
            yield b"\n" if result is None else json.dumps(result | erased).encode() + b"\n"

    if journal.exists():
        (rewritten := journal.with_suffix(".part")).unlink(missing_ok=True)
        files.write_durably(rewritten, lines())
        rewritten.replace(journal)


def _results(journal: Path) -> Iterator[dict[str, Any] | None]:
    with journal.open("rb") as lines:
        for line in lines:
            try:
                yield dict(json.loads(line))
            except (ValueError, TypeError):
                yield None


def _listed(result: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    """Only the results of questions count. An extraction may have a field of the same name."""
    return (result.get(key) or []) if result and "false_quotes" in result else []
