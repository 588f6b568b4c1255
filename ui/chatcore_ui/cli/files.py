"""Reads a file that a command was given."""

import getpass
import sys
from pathlib import Path

from chatcore.documents.document import Document, read_document
from chatcore.errors import PasswordError
from chatcore_ui.cli.console import warn


def open_file(path: Path, password: str) -> Document:
    try:
        document = read_document(path, password)
    except PasswordError as error:
        if password:
            raise
        if not (sys.stdin.isatty() and sys.stderr.isatty()):
            raise PasswordError(f"{error} Give it with --password.") from error
        document = read_document(path, getpass.getpass(f"Password for {path.name}: "))
    warn(document.warning and f"{document.name}: {document.warning}")
    return document
