"""Opens a table of any kind. The kind and the encoding are found from the content."""

from __future__ import annotations

import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import ijson

from chatcore.documents.grids import cells
from chatcore.documents.grids.cells import count_filled, unmerge
from chatcore.documents.grids.delimited import SAMPLE_CHARACTERS, find_dialect, read_records
from chatcore.documents.grids.headers import SAMPLE_ROWS, find_header, has_column
from chatcore.documents.limits import MAX_UNPACKED_BYTES
from chatcore.documents.readers.plain_text import find_encoding
from chatcore.errors import DocumentError, JobError
from chatcore.jobs.tables import first_release
from chatcore.jobs.tables.grid import read_grid
from chatcore.jobs.tables.rows import Row
from chatcore.sizes import format_size

if TYPE_CHECKING:
    from chatcore.documents.grids.xlsx import Sheet

_SAMPLE_BYTES = 1 << 20
_KINDS = "Give CSV, TSV, XLSX, JSON or JSON Lines."


def read_table(
    path: Path, wanted: str | None, as_first_release: bool = False, sheet: str = ""
) -> Iterator[Row]:
    """`wanted` is a column that it should have, which helps to find the header.

    A job that 0.1.0 began is read `as_first_release` did; see first_release.py.
    """
    try:
        with path.open("rb") as file:
            start = file.read(8)
        if start.startswith(b"PK"):
            yield from _read_workbook(path, wanted, as_first_release, sheet)
        elif start.startswith((b"%PDF", b"\xd0\xcf")) or not (encoding := encoding_of(path)):
            raise JobError(f"{path.name} is not a table. {_KINDS}")
        else:
            yield from _read_text(path, encoding, wanted, as_first_release)
    except OSError as error:
        raise JobError(f"{path.name} cannot be read: {error.strerror}.") from error


def encoding_of(path: Path) -> str | None:
    """The first part that is not plain ASCII decides, however far down that is."""
    with path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES)
        while sample.isascii() and b"\0" not in sample and (later := file.read(_SAMPLE_BYTES)):
            sample = later
        encoding = find_encoding(sample + file.readline(_SAMPLE_BYTES))
    return "utf-8-sig" if encoding in ("ascii", "utf-8") else encoding


def _read_text(
    path: Path, encoding: str, wanted: str | None, as_first_release: bool
) -> Iterator[Row]:
    with path.open(encoding=encoding, errors="replace") as file:
        start, suffix = file.read(1000).lstrip(), path.suffix.lower()
        file.seek(0)
        is_named_lines = suffix in (".jsonl", ".ndjson")
        # A bracket may also begin a CSV file's title, or the name of its first column.
        is_list = start.startswith("[") and (
            is_named_lines or suffix == ".json" or start[1:].lstrip().startswith(tuple('{["]'))
        )
        is_object = start.startswith("{")
        if (is_named_lines and not is_list) or ((is_list or is_object) and _has_json_lines(file)):
            yield from (_parse_line(line, wanted) for line in file if line.strip())
        elif is_list or is_object:
            yield from _read_json(path.name, file, is_list, wanted)
        elif suffix == ".json" and start.startswith(("```", "//", "/*")):
            raise JobError(f"{path.name} begins with a comment or a code fence. Remove that.")
        else:
            yield from _read_delimited(path, encoding, wanted, as_first_release)


def _read_delimited(
    path: Path, encoding: str, wanted: str | None, as_first_release: bool
) -> Iterator[Row]:
    with path.open(encoding=encoding, errors="replace", newline="") as file:

        def lines(dialect: dict[str, Any]) -> Iterator[cells.Row]:
            file.seek(0)
            return (it.cells for it in read_records(file, dialect, keeps_markdown=as_first_release))

        if as_first_release:
            dialect = first_release.find_dialect(lines, wanted)
        else:
            dialect = find_dialect(
                file.read(SAMPLE_CHARACTERS), partial(find_header, wanted=wanted)
            )
        try:
            yield from read_grid(lines(dialect), wanted, path.name, as_first_release)
        except DocumentError as error:
            raise JobError(f"{path.name} cannot be read {error}") from error


def _has_json_lines(file: TextIO) -> bool:
    """A single JSON value has nothing after its end, and never two values with no comma between."""
    lines = islice(filter(str.strip, iter(lambda: file.readline(_SAMPLE_BYTES), "")), 3)
    are_whole = [not _parse_line(line, None).error for line in lines]
    file.seek(0)
    return len(are_whole) > 1 and (are_whole[0] or are_whole[1:] == [True, True])


def _parse_line(line: str, wanted: str | None) -> Row:
    try:
        return _record(json.loads(line), wanted)
    except (ValueError, RecursionError) as error:
        return Row({"line": line.strip()}, f"It is not valid JSON: {error}.")


def _place_of_rows(name: str, file: TextIO) -> str:
    """The one list of objects, as in {"rows": [...]}. With none, the object is the only row."""
    starts = (at for at, event, _ in ijson.parse(_Utf8(file)) if event == "start_map")
    lists = {at for at in starts if re.fullmatch(r"[^.]*\.item", at)}
    if len(lists) > 1:
        keys = " or ".join(sorted(repr(each.removesuffix(".item")) for each in lists))
        raise JobError(f"In {name}, the rows could be {keys}. Keep one.")
    file.seek(0)
    return next(iter(lists), "")


def _read_json(name: str, file: TextIO, is_list: bool, wanted: str | None) -> Iterator[Row]:
    try:
        for item in ijson.items(_Utf8(file), "item" if is_list else _place_of_rows(name, file)):
            # ijson's own floats refuse integers of over 64 bits, such as some ids.
            yield _record(json.loads(json.dumps(item, default=Decimal.__float__)), wanted)
    except (ijson.JSONError, RecursionError, UnicodeError) as error:
        raise JobError(f"{name} is not valid JSON: {str(error).splitlines()[0]}") from error


class _Utf8:
    """Gives a text file as UTF-8, which is all that ijson reads."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def read(self, size: int) -> bytes:
        return self._file.read(size // 4).encode()


def _record(item: object, wanted: str | None) -> Row:
    return Row(item if isinstance(item, dict) else {wanted or "text": item})


def sheets_of(path: Path) -> list[str]:
    """Name the sheets that could be the table. Only a workbook has any."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            return []
    with _filled_sheets(path) as sheets:
        return [sheet.name for sheet, _ in sheets]


def _read_workbook(
    path: Path, wanted: str | None, as_first_release: bool, name: str
) -> Iterator[Row]:
    """Read the sheet of that name, or else the one that has the column."""
    with _filled_sheets(path) as sheets:
        filled = [sheet for sheet, _ in sheets if sheet.name == name or not name]
        found = [
            sheet
            for sheet, start in sheets
            if not name and any(has_column(row, wanted) for row in start)
        ]
        if len(found := found or filled) > 1:
            titles = " and ".join(repr(sheet.name) for sheet in found)
            raise JobError(
                f"In {path.name}, the sheets {titles} could each be the table. Keep one."
            )
        for sheet in found:
            raw = map(first_release.unformatted, sheet.unmerged_rows())
            lines = raw if as_first_release else unmerge(sheet.rows())
            yield from read_grid(lines, wanted, path.name, as_first_release)


@contextmanager
def _filled_sheets(path: Path) -> Iterator[list[tuple[Sheet, list[cells.Row]]]]:
    """Give each visible sheet that has more than a header, with its first rows."""
    from chatcore.documents.grids.xlsx import open_sheets  # openpyxl is slow to import.

    with path.open("rb") as file:
        try:
            entries = zipfile.ZipFile(file).infolist()
            if sum(each.file_size for each in entries) > MAX_UNPACKED_BYTES:
                raise JobError(
                    f"Unpacked, {path.name} is larger than {format_size(MAX_UNPACKED_BYTES)}."
                )
            starts = (
                (sheet, list(islice(filter(count_filled, sheet.unmerged_rows()), SAMPLE_ROWS)))
                for sheet in open_sheets(file)
            )
            yield [(sheet, start) for sheet, start in starts if start[1:] and sheet.is_visible]
        except JobError:
            raise
        except Exception as error:  # openpyxl raises whatever its parsers do.
            raise JobError(f"{path.name} is damaged, or is not a workbook. {_KINDS}") from error
