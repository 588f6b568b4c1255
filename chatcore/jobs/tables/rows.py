"""What a table's readers give."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from chatcore.documents.grids.headers import fold
from chatcore.errors import JobError


class Row(NamedTuple):
    values: dict[str, Any]
    error: str = ""  # It says why the row could not be read whole.
    shown: dict[str, str] | None = None  # A sheet shows its numbers and dates so, as in 12.5%.


def find_column(columns: Iterable[str], wanted: str, file_name: str) -> str:
    names = list(columns)
    found = [name for name in names if fold(name) == fold(wanted)]
    if wanted in found or len(found) == 1:
        return wanted if wanted in found else found[0]
    if found:
        raise JobError(f"In {file_name}, {wanted!r} could be {' or '.join(map(repr, found))}.")
    listed = ", ".join(map(repr, names[:30]))
    raise JobError(f"{file_name} has no column {wanted!r}. Its columns are {listed}.")
