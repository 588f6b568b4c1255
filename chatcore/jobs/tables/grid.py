"""Turns a spreadsheet's cells into rows: it finds the header, and passes over what is empty."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, dropwhile, islice
from typing import Any

from chatcore.errors import JobError
from chatcore.jobs.tables.rows import Row, fold

SAMPLE_ROWS = 50
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4}")
Cells = Sequence[Any]


def find_header(sample: list[Cells], wanted: str | None) -> int:
    """The first row that is no title, or a later one if only that names the wanted column."""
    widths = [_count_filled(cells) for cells in sample]
    usual = max(Counter(filter(None, widths)).items(), key=lambda pair: pair[::-1], default=(0,))[0]
    rows = [index for index, cells in enumerate(sample) if _is_wide_enough(cells, usual)]
    if rows[:1] == [0] and _starts_with_title(sample[0], widths):
        del rows[0]
    named = [index for index, cells in enumerate(sample) if has_column(cells, wanted)]
    return next(chain((index for index in named if index in rows), named, rows), 0)


def _is_wide_enough(cells: Cells, usual: int) -> bool:
    # A header may leave its first name out, as pandas does for the index.
    lacks_first = len(cells) == usual > 1 and not _is_filled(cells[0])
    return 2 * (_count_filled(cells) + lacks_first) > usual


def _starts_with_title(first: Cells, widths: list[int]) -> bool:
    """A narrow table's title is a name with a date, or a phrase set apart from the lines below."""
    text = " ".join(map(str, first)).strip()
    stands_apart = widths[:4] == [1, 0, 1, 1] and " " in text
    return stands_apart or (widths[0] <= 2 and _DATE.search(text) is not None)


def has_column(cells: Cells, wanted: str | None) -> bool:
    return wanted is not None and fold(wanted) in (fold(cell) for cell in cells if _is_filled(cell))


def read_grid(lines: Iterator[Cells], wanted: str | None, file_name: str) -> Iterator[Row]:
    sample = list(islice(dropwhile(lambda cells: not _count_filled(cells), lines), SAMPLE_ROWS))
    start = find_header(sample, wanted)
    if not sample[start + 1 :]:
        return
    header = sample[start]
    if sum(str(cell).strip() == wanted for cell in header) > 1:
        raise JobError(f"{file_name} has more than one column named {wanted!r}. Rename one.")
    # A column with no name is kept if the first rows hold anything in it.
    columns: dict[int, str] = {}
    for index, cell in enumerate(header):
        if any(_count_filled(cells[index : index + 1]) for cells in sample[start:]):
            name = str(cell).strip() if _is_filled(cell) else f"column {index + 1}"
            columns[index] = f"{name} ({index + 1})" if name in columns.values() else name
    for cells in chain(sample[start + 1 :], lines):
        if _count_filled(cells) or (cells == [""] and len(columns) == 1):
            rest = dict(enumerate(cells))
            values = {name: rest.pop(index, "") for index, name in columns.items()}
            stray = list(filter(_is_filled, rest.values()))
            yield Row(
                values, f"It has cells outside the header's columns: {stray!r}" if stray else ""
            )


def _is_filled(cell: object) -> bool:
    return cell is not None and bool(str(cell).strip())


def _count_filled(cells: Cells) -> int:
    return sum(map(_is_filled, cells))
