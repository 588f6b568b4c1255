"""CSV and TSV, with the delimiter found from the content."""

from __future__ import annotations

import contextlib
import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from chatcore.errors import JobError
from chatcore.jobs.tables.grid import SAMPLE_ROWS, Cells, find_header, has_column, read_grid
from chatcore.jobs.tables.rows import Row

MAX_CELL_CHARACTERS = 10_000_000
_NONE = "\x1f"  # For a single column, whose text may hold any of the others
csv.field_size_limit(MAX_CELL_CHARACTERS)


class _Dialect(NamedTuple):
    delimiter: str
    skipinitialspace: bool = False
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL


# The first that fits best is taken. Tabs are often written with no quoting at all.
_DIALECTS = (
    *map(_Dialect, (",", ";", "\t", "|")),
    *(_Dialect(each, skipinitialspace=True) for each in ",;"),
    _Dialect("\t", quoting=csv.QUOTE_NONE),
    _Dialect(_NONE),
)


class _Fit(NamedTuple):
    """Compared in this order."""

    has_wanted_column: bool
    merit: float  # Near 1 for an even table, 0.5 for a single column, and below 0 for no table


def read_delimited(path: Path, encoding: str, wanted: str | None) -> Iterator[Row]:
    dialect = max(_DIALECTS, key=lambda each: _fit(_lines(path, encoding, each), each, wanted))
    return read_grid(_lines(path, encoding, dialect), wanted, path.name)


def _fit(lines: Iterator[list[str]], dialect: _Dialect, wanted: str | None) -> _Fit:
    sample: list[Cells] = []
    is_broken = True
    with contextlib.suppress(JobError):  # It is told later, if this is the dialect.
        sample.extend(islice(lines, SAMPLE_ROWS))
        is_broken = False
    start = find_header(sample, wanted)
    header, *rows = [cells for cells in sample[start:] if any(cells)] or [[]]
    if dialect.delimiter == _NONE:
        return _Fit(has_column(header, wanted), 0.5 - is_broken)
    evenness = (1 + sum(len(cells) == len(header) for cells in rows)) / (1 + len(rows))
    # Prose has a space after its commas, and a first line with none is then no title.
    is_prose = start > 0 and any(cell.startswith(" ") for cell in header)
    is_table = len(header) > 1 and not is_prose and not (start and dialect.skipinitialspace)
    # Between equally even ones: an earlier header, and then more columns
    tie_break = len(header) / 10_000 - start / 100
    return _Fit(
        has_column(header, wanted), evenness + tie_break - is_broken / 4 if is_table else -1
    )


def _lines(path: Path, encoding: str, dialect: _Dialect) -> Iterator[list[str]]:
    with path.open(encoding=encoding, errors="replace", newline="") as file:
        if not re.fullmatch(r'"?sep=."?\s*', file.readline(20)):  # Excel's hint
            file.seek(0)
        lines = (line.replace("\0", "").removesuffix("\x1a") for line in file)
        # Or a stray quotation mark would make one cell of several rows.
        reader, start = csv.reader(lines, strict=True, **dialect._asdict()), 1
        try:
            for cells in reader:
                yield cells
                start = reader.line_num + 1
        except csv.Error as error:
            cause = "a quotation mark is stray, or never closed"
            if "limit" in str(error):
                cause = f"a cell is longer than the limit of {MAX_CELL_CHARACTERS:,} characters"
            raise JobError(
                f"{path.name} cannot be read from line {start:,} on: {cause}."
            ) from error
