"""CSV and TSV, with the delimiter found from the content."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from chatcore.errors import JobError
from chatcore.jobs.tables.grid import SAMPLE_ROWS, Cells, find_header, read_grid
from chatcore.jobs.tables.rows import Row

MAX_CELL_CHARACTERS = 10_000_000
_SAMPLE_CHARACTERS = 20_000
_NONE = "\x1f"  # A single column's text may hold any of the usual delimiters.
csv.field_size_limit(MAX_CELL_CHARACTERS)


def read_delimited(path: Path, encoding: str, wanted: str | None) -> Iterator[Row]:
    import clevercsv  # Importing it would add a quarter of a second to every start.

    with path.open(encoding=encoding, errors="replace", newline="") as file:
        start = file.read(_SAMPLE_CHARACTERS).replace("\0", "")
    found = clevercsv.Detector().detect(start, delimiters=list(",;\t|"))
    dialect: dict[str, Any] = {"delimiter": (found and found.delimiter) or _NONE}
    if found and found.delimiter == "\t" and '"' in start and not found.quotechar:
        dialect["quoting"] = csv.QUOTE_NONE
    sample: list[Cells] = list(islice(csv.reader(io.StringIO(start, ""), **dialect), SAMPLE_ROWS))
    index = find_header(sample, wanted)
    header = sample[index] if sample else []
    is_spaced = all(cell.startswith(" ") for cell in header[1:])
    # Under a header of one name, commas are a part of the text. A line of prose is no header.
    if is_spaced and (index or len(header) == 1):
        dialect = {"delimiter": _NONE}
    else:
        dialect["skipinitialspace"] = is_spaced
    return read_grid(_lines(path, encoding, dialect), wanted, path.name)


def _lines(path: Path, encoding: str, dialect: dict[str, Any]) -> Iterator[list[str]]:
    with path.open(encoding=encoding, errors="replace", newline="") as file:
        if not re.fullmatch(r'"?sep=."?\s*', file.readline(20)):  # Excel's hint
            file.seek(0)
        lines = (line.replace("\0", "").removesuffix("\x1a") for line in file)
        # Unless it is strict, a stray quotation mark would make one cell of several rows.
        reader, start = csv.reader(lines, strict=True, **dialect), 1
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
