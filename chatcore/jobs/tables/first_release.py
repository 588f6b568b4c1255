"""How 0.1.0 found a table's delimiter and header. Never mend these rules.

A journal pairs results with rows by position, so a job that 0.1.0 began must keep the rows it had.
"""

from __future__ import annotations

import contextlib
import csv
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from chatcore.documents.grids.cells import Cell, Row, count_filled
from chatcore.documents.grids.delimited import NO_DELIMITER
from chatcore.documents.grids.headers import DATE, SAMPLE_ROWS, choose_header, has_column, wide_rows
from chatcore.errors import DocumentError

Dialect = dict[str, Any]
_DIALECTS: list[Dialect] = [
    *({"delimiter": each} for each in ",;\t|"),
    *({"delimiter": each, "skipinitialspace": True} for each in ",;"),
    {"delimiter": "\t", "quoting": csv.QUOTE_NONE},
    {"delimiter": NO_DELIMITER},
]


def unformatted(row: Row) -> Row:
    return [cell if cell.value is None else Cell(str(cell.value), cell.value) for cell in row]


def find_header(sample: list[Row], wanted: str | None) -> int:
    rows, widths = wide_rows(sample), list(map(count_filled, sample))
    if rows[:1] == [0]:
        text = " ".join(cell.text for cell in sample[0]).strip()
        if (widths[:4] == [1, 0, 1, 1] and " " in text) or (widths[0] <= 2 and DATE.search(text)):
            del rows[0]
    return choose_header(sample, rows, wanted)


def find_dialect(read: Callable[[Dialect], Iterator[Row]], wanted: str | None) -> Dialect:
    def fit(dialect: Dialect) -> tuple[bool, float]:
        sample: list[Row] = []
        is_broken = True
        with contextlib.suppress(DocumentError):
            sample.extend(islice(read(dialect), SAMPLE_ROWS))
            is_broken = False
        start = find_header(sample, wanted)
        header, *rows = [row for row in sample[start:] if any(it.text for it in row)] or [[]]
        if dialect["delimiter"] == NO_DELIMITER:
            return has_column(header, wanted), 0.5 - is_broken
        evenness = (1 + sum(len(row) == len(header) for row in rows)) / (1 + len(rows))
        is_spaced = "skipinitialspace" in dialect or any(it.text.startswith(" ") for it in header)
        merit = evenness + (len(header) / 10_000 - start / 100) - is_broken / 4
        return has_column(header, wanted), -1 if len(header) < 2 or (start and is_spaced) else merit

    return max(_DIALECTS, key=fit)
