"""Where a data folder keeps the files that rows refer to, and how they are written."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

DATABASE_NAME = "chatcore.db"
URL_NAME = "database.url"  # A folder has this instead if its database is on a server.
DOCUMENTS, JOBS, VECTORS = "documents", "jobs", "vectors"
JOURNAL_NAME = "results.jsonl"
_ID = "[0-9a-f]" * 32


def document_file(data_dir: Path, document_id: str) -> Path:
    return data_dir / DOCUMENTS / f"{document_id}.original"


def document_files(data_dir: Path) -> list[Path]:
    return sorted((data_dir / DOCUMENTS).glob(f"{_ID}.original"))


def vectors_file(data_dir: Path, document_id: str) -> Path:
    return data_dir / VECTORS / document_id


def job_folder(data_dir: Path, job_id: str) -> Path:
    return data_dir / JOBS / job_id


def job_input(folder: Path, name: str) -> Path:
    """The file keeps a safe form of its name, since messages about it give that name."""
    return folder / "input" / (re.sub(r"[^\w. -]|^\.+", "_", name)[-60:] or "_")


def job_inputs(data_dir: Path) -> dict[str, Path]:
    """The input file of each job that has one, by the job's id."""
    return {path.parents[1].name: path for path in sorted((data_dir / JOBS).glob(f"{_ID}/input/*"))}


def job_lock(folder: Path) -> FileLock:
    """Whoever changes a job's journal holds this lock."""
    return FileLock(folder / "lock", mode=0o600)


def write_durably(path: Path, chunks: Iterable[bytes]) -> None:
    """Create a file that outlasts a power cut. Raises FileExistsError instead of overwriting."""
    path.touch(mode=0o600, exist_ok=False)
    try:
        with path.open("wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        sync_folder(path.parent)
    except BaseException:
        path.unlink()
        raise


def sync_folder(folder: Path) -> None:
    """Make the folder's entries outlast a power cut. Windows cannot open a folder to do so."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def size_of(path: Path) -> int:
    """A missing file has the size 0."""
    with contextlib.suppress(FileNotFoundError):
        return path.stat().st_size
    return 0
