"""Reads a file that a command was given."""

import getpass
import sys
from collections.abc import Callable
from pathlib import Path

from rich.live import Live
from rich.text import Text

from chatcore.documents.document import Document, read_document
from chatcore.documents.folders import read_folder
from chatcore.errors import PasswordError
from chatcore_ui.cli.console import console, warn


def open_documents(path: Path, password: str, leave_out: Callable[[Path], bool]) -> list[Document]:
    """Read a file, or every file in a folder that can be read."""
    if not path.is_dir():
        return [open_file(path, password)]
    documents, problems = read_folder(path, lambda each: open_file(each, password), leave_out)
    for problem in problems:
        warn(problem)
    return documents


def open_file(path: Path, password: str) -> Document:
    try:
        document = _read(path, password)
    except PasswordError as error:
        if password:
            raise
        if not (sys.stdin.isatty() and sys.stderr.isatty()):
            raise PasswordError(f"{error} Give it with --password.") from error
        document = _read(path, getpass.getpass(f"Password for {path.name}: "))
    warn(document.warning and f"{document.name}: {document.warning}")
    return document


def _read(path: Path, password: str) -> Document:
    """A terminal shows one line that changes. A log gets none, since it would be one a page."""
    with Live(console=console, transient=True, auto_refresh=False) as line:

        def show(step: str) -> None:
            if step:
                line.update(Text(f"Reading {path.name}: {step}. Ctrl+C cancels."), refresh=True)

        return read_document(path, password, show)
