"""`chatcore backup`, `chatcore restore` and `chatcore recover`."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import DownloadColumn, Progress

from chatcore.errors import DocumentError, StoreError
from chatcore.sizes import format_size
from chatcore.text import counted
from chatcore_ui.cli import options
from chatcore_ui.cli.console import console, warn
from chatcore_ui.cli.startup import exit_on_signals

if TYPE_CHECKING:
    from chatcore.store.backup import Contents, OnProgress

_LINE_SECONDS = 5  # Away from a terminal, progress is printed this often.


def backup(
    file: Annotated[Path, typer.Argument(help="The ZIP archive to write.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the archive.")] = False,
    data_dir: options.DataDirOption = options.DEFAULT_DATA_DIR,
) -> None:
    """Save chats, documents, accounts and jobs in one archive. A server may go on running."""
    from chatcore.store.backup import back_up

    if file.is_dir():
        raise StoreError(f"{file} is a folder. Name a file, such as {file / 'chatcore.zip'}.")
    if not file.parent.is_dir():
        raise StoreError(f"{file} cannot be written: there is no folder {file.parent}.")
    if file.exists() and not overwrite:
        raise StoreError(f"{file} exists. Choose another name, or add --overwrite.")
    exit_on_signals(143)
    with _progress("Saving") as on_progress:
        contents, warnings = back_up(data_dir, file, on_progress)
    for warning in warnings:
        warn(warning)
    print(f"Saved {_describe(contents)} in {file} ({format_size(file.stat().st_size)})")


def restore(
    file: Annotated[Path, typer.Argument(help="An archive from `chatcore backup`.")],
    data_dir: options.DataDirOption = options.DEFAULT_DATA_DIR,
    database: options.DatabaseOption = None,
) -> None:
    """Make a new data folder from a backup, once all of the archive has proved sound."""
    from chatcore.store.restore import restore

    exit_on_signals(143)
    with _progress("Checking and unpacking") as on_progress:
        contents = restore(file, data_dir, on_progress, database)
    print(f"Restored {_describe(contents)} to {data_dir}")


def recover(data_dir: options.DataDirOption = options.DEFAULT_DATA_DIR) -> None:
    """Take documents and jobs that the database does not list back into the admin's library."""
    from chatcore.library.recovery import recover_document
    from chatcore.store.files import DATABASE_NAME, DOCUMENTS, JOBS
    from chatcore.store.store import Store

    if not any((data_dir / name).exists() for name in (DATABASE_NAME, DOCUMENTS, JOBS)):
        raise StoreError(f"There is no data folder at {data_dir}. See --data-dir.")
    num_unread = 0
    with contextlib.closing(Store(data_dir)) as store:
        strays = store.strays()
        for document_id, path in strays.documents.items():
            try:
                print(f"Document: {recover_document(store, document_id, path)}", flush=True)
            except DocumentError as error:
                warn(f"{error} It stays at {path}.")
                num_unread += 1
        for job_id, path in strays.jobs.items():
            store.jobs().adopt(job_id, path)
            print(f"Job: {path.name}")
    if num_unread:
        raise DocumentError(f"{counted(num_unread, 'file')} could not be taken back.")
    if not any(strays):
        print("The database lists every file. There is nothing to recover.")


def _describe(contents: Contents) -> str:
    *most, last = map(counted, contents, ("chat", "document", "account", "job"))
    return f"{', '.join(most)} and {last}"


@contextlib.contextmanager
def _progress(activity: str) -> Iterator[OnProgress]:
    due = 0.0

    def show(done: int, total: int) -> None:
        nonlocal due
        bar.update(task, completed=done, total=total)
        if not console.is_terminal and time.monotonic() > due:
            console.print(f"{activity}: {format_size(done)} of {format_size(total)}")
            due = time.monotonic() + _LINE_SECONDS

    columns = (*Progress.get_default_columns(), DownloadColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(activity, total=None)
        yield show
