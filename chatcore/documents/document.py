"""A file as text, with the places in it that people can name."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from chatcore.documents import limits, worker
from chatcore.documents.moves import Move
from chatcore.documents.table import Table
from chatcore.errors import DocumentError
from chatcore.sizes import format_size
from chatcore.text import well_formed


class Place(NamedTuple):
    """A place lasts until the next one starts."""

    start: int
    label: str  # It names a page, slide, sheet or heading.
    page: int = 0  # It counts from 1 in a PDF, and is 0 elsewhere.


class Picture(NamedTuple):
    jpeg: bytes
    highlight_top: float  # It is a share of the picture's height.


@dataclass(frozen=True)
class Document:
    name: str
    text: str
    data: bytes = b""  # This is the file, or for a PDF with a password a copy that needs none.
    warning: str = ""  # It says what the text leaves out, or may have got wrong.
    places: tuple[Place, ...] = ()
    file_digest: str = ""  # It is taken from the file as it was given.
    # The reader's tables and a PDF's headings are kept as they are stored, in JSON's types.
    structure: dict[str, Any] = field(default_factory=dict)
    # If it was stored by 0.1.0 and read again, these say where its old text's words are now.
    moves: tuple[Move, ...] = ()

    @cached_property
    def tables(self) -> list[Table]:
        return [Table(**each) for each in self.structure.get("tables", ())]

    @cached_property
    def headings(self) -> list[Place]:
        """Only a PDF has these, since in other files the places are the headings."""
        return [Place(*each) for each in self.structure.get("headings", ())]

    @cached_property
    def line_starts(self) -> list[int]:
        """The offset of each line after the first."""
        return [found.end() for found in re.finditer("\n", self.text)]

    @property
    def digest(self) -> str:
        """The digest covers the text too, so that stored spans stay right when OCR finds more."""
        return hashlib.sha256(f"{self.file_digest}{self.text}".encode()).hexdigest()


def read_document(
    path: Path, password: str = "", on_progress: worker.OnProgress | None = None
) -> Document:
    try:
        with path.open("rb") as file:
            data = file.read(limits.MAX_FILE_BYTES + 1)
    except OSError as error:
        name = path.name or path.absolute()
        raise DocumentError(f"{name} cannot be read: {error.strerror}.") from error
    if len(data) > limits.MAX_FILE_BYTES:
        limit = format_size(limits.MAX_FILE_BYTES)
        raise DocumentError(f"{path.name} cannot be read: it is larger than the limit of {limit}.")
    return parse_document(path.name, data, password, on_progress)


def parse_document(
    name: str, data: bytes, password: str = "", on_progress: worker.OnProgress | None = None
) -> Document:
    name = well_formed(name)
    try:
        found, copy = worker.run(
            {"job": "read", "name": name, "password": password}, data, on_progress
        )
    except DocumentError as error:
        raise type(error)(f"{name} cannot be read: {error}") from error
    places = tuple(Place(*place) for place in found["places"])
    digest = hashlib.sha256(data).hexdigest()
    return Document(
        name, found["text"], copy or data, found["warning"], places, digest, found["structure"]
    )


def render_page(pdf: bytes, page: int, before: str, quote: str) -> Picture:
    """Draw the page with `quote` highlighted. `before` is the page's text up to it."""
    found, jpeg = worker.run({"job": "render", "page": page, "before": before, "quote": quote}, pdf)
    return Picture(jpeg, found["top"])
