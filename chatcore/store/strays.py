"""Finds files that the database does not list, as after it was lost or an older one put back."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from sqlalchemy import select

from chatcore.store import files
from chatcore.store.database import Database
from chatcore.store.tables import DocumentRow, JobRow
from chatcore.text import counted


class Strays(NamedTuple):
    """Each file by the id that it was stored under. A job's file is its input."""

    documents: dict[str, Path]
    jobs: dict[str, Path]

    def warning(self, data_dir: Path) -> str | None:
        kinds = ((self.documents, "document"), (self.jobs, "job"))
        if not (found := [counted(len(paths), noun) for paths, noun in kinds if paths]):
            return None
        return (
            f"{data_dir} holds {' and '.join(found)} that its database does not list. The database "
            "may have been lost, or replaced by an older one. Every file is kept. Stop Chatcore and "
            f"put the right {files.DATABASE_NAME} back, with its own -wal file or none; or run "
            "`chatcore recover` on this folder to take the files back into the library."
        )


def find_strays(database: Database) -> Strays:
    # Files are added under the write lock, so holding it hides those whose rows are on their way.
    with database.writing() as session:
        documents = {path.stem: path for path in files.document_files(database.folder)}
        strays = Strays(documents, files.job_inputs(database.folder))
        for paths, column in zip(strays, (DocumentRow.id, JobRow.id), strict=True):
            for listed in session.scalars(select(column)):
                paths.pop(listed, None)
    return strays
