"""CSV and TSV, with the delimiter found from the content."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from chatcore.documents.grids.cells import Cell, Row
from chatcore.documents.grids.headers import DATE, SAMPLE_ROWS
from chatcore.errors import DocumentError

MAX_CELL_CHARACTERS = 10_000_000
SAMPLE_CHARACTERS = 20_000
NO_DELIMITER = "\x1f"  # A single column's text may hold any of the usual delimiters.
_HINT = re.compile(r'"?sep=."?\s*')  # Excel writes and obeys this first line.
# A table that is copied from a chat comes inside a Markdown fence, or with a rule under its header.
_FENCE = re.compile(r" {0,3}(```+|~~~+) ?\w*\s*")
_RULE = re.compile(r" ?:?--+:? ?")
csv.field_size_limit(MAX_CELL_CHARACTERS)


class Record(NamedTuple):
    cells: Row
    start: int  # The span counts characters, and includes the line's end.
    end: int


def find_dialect(start: str, find_header: Callable[[list[Row]], int]) -> dict[str, Any]:
    import clevercsv  # Importing it would add a quarter of a second to every start.

    lines = io.StringIO(start.replace("\0", ""), "")
    start = "".join(line for line in lines if not _FENCE.fullmatch(line))
    found = clevercsv.Detector().detect(start, delimiters=list(",;\t|"))
    dialect: dict[str, Any] = {"delimiter": (found and found.delimiter) or NO_DELIMITER}
    if found and found.delimiter in ("\t", "|") and '"' in start and not found.quotechar:
        dialect["quoting"] = csv.QUOTE_NONE
    records = islice(csv.reader(io.StringIO(start, ""), **dialect), SAMPLE_ROWS)
    sample = [list(map(Cell, texts)) for texts in records]
    index = find_header(sample)
    header = sample[index] if sample else []
    is_spaced = all(cell.text.startswith(" ") for cell in header[1:])
    # Under a header of one name, commas are a part of the text. A line of prose is no header.
    has_title = any(DATE.search(cell.text) for row in sample[:index] for cell in row)
    if is_spaced and (
        len(header) == 1 or (index and dialect["delimiter"] != "|" and not has_title)
    ):
        return {"delimiter": NO_DELIMITER}
    return dialect | {"skipinitialspace": is_spaced}


def read_records(
    lines: Iterable[str], dialect: dict[str, Any], keeps_markdown: bool = False
) -> Iterator[Record]:
    """Raises DocumentError with the line from which nothing can be read."""
    start = end = num_read = 0
    line = ""

    def counted() -> Iterator[str]:
        nonlocal end, line
        for line in lines:
            end += len(line)
            yield line.replace("\0", "").removesuffix("\x1a")

    # Unless it is strict, a stray quotation mark would make one cell of several rows.
    reader = csv.reader(counted(), strict=True, **dialect)
    is_markdown, fence = False, ""
    try:
        for texts in reader:
            is_rule = dialect["delimiter"] == "|" and _is_rule(texts) and not keeps_markdown
            found = end - start == len(line) and not keeps_markdown and _FENCE.fullmatch(line)
            # In a single column, such a line may be a row, unless it opens the text or closes that.
            is_alone = dialect["delimiter"] == NO_DELIMITER
            fence = found[1] if found and not num_read else fence
            is_fence = found and (not (is_alone and num_read) or line.strip() in (fence, "```"))
            is_markdown |= is_rule
            if not (is_rule or is_fence or (not num_read and _HINT.fullmatch(line))):
                yield Record([Cell(t.strip() if is_markdown else t) for t in texts], start, end)
            start, num_read = end, reader.line_num
    except csv.Error as error:
        cause = "a quotation mark is stray, or never closed"
        if "limit" in str(error):
            cause = f"a cell is longer than the limit of {MAX_CELL_CHARACTERS:,} characters"
        raise DocumentError(f"from line {num_read + 1:,} on: {cause}.") from error


def _is_rule(texts: list[str]) -> bool:
    filled = list(filter(str.strip, texts))
    return bool(filled) and all(map(_RULE.fullmatch, filled))
