"""Turns a spreadsheet's cells into named rows, and passes over what is empty."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, dropwhile, islice

from chatcore.documents.grids import cells as grid
from chatcore.documents.grids.cells import EMPTY, Cell, count_filled
from chatcore.documents.grids.headers import (
    DATE,
    SAMPLE_ROWS,
    choose_header,
    find_header,
    find_levels,
    join_levels,
    wide_rows,
)
from chatcore.errors import JobError
from chatcore.jobs.tables.rows import Row


def header_rows(sample: list[grid.Row], wanted: str | None, as_first_release: bool) -> range:
    if not as_first_release:
        return find_levels(sample, find_header(sample, wanted))
    rows, widths = wide_rows(sample), list(map(count_filled, sample))
    if rows[:1] == [0]:
        text = " ".join(str(_exact(cell)) for cell in sample[0]).strip()
        if (widths[:4] == [1, 0, 1, 1] and " " in text) or (widths[0] <= 2 and DATE.search(text)):
            del rows[0]
    return range(top := choose_header(sample, rows, wanted), top + 1)


def read_grid(
    lines: Iterator[grid.Row], wanted: str | None, file_name: str, as_first_release: bool
) -> Iterator[Row]:
    sample = list(islice(dropwhile(lambda cells: not count_filled(cells), lines), SAMPLE_ROWS))
    levels = header_rows(sample, wanted, as_first_release) if sample else range(0)
    if not sample[levels.stop :]:
        return
    width = max(len(sample[index]) for index in levels)
    header = [sample[index] + [EMPTY] * (width - len(sample[index])) for index in levels]
    names = join_levels(header, width) if header[1:] else [cell.own_text for cell in header[0]]
    names = [name.strip() for name in names]
    if names.count(wanted or "\0") > 1:
        raise JobError(f"{file_name} has more than one column named {wanted!r}. Rename one.")
    # A column with no name is kept if the first rows hold anything in it.
    columns: dict[int, str] = {}
    for index, given in enumerate(names):
        if any(count_filled(cells[index : index + 1]) for cells in sample[levels.start :]):
            name = given or f"column {index + 1}"
            columns[index] = f"{name} ({index + 1})" if name in columns.values() else name
    for cells in chain(sample[levels.stop :], lines):
        if count_filled(cells) or (cells == [EMPTY] and len(columns) == 1):
            rest = dict(enumerate(cells))
            named = {name: rest.pop(index, EMPTY) for index, name in columns.items()}
            stray = [_exact(cell) for cell in rest.values() if cell.own_text.strip()]
            yield Row(
                {name: _exact(cell) for name, cell in named.items()},
                f"It has cells outside the header's columns: {stray!r}" if stray else "",
                {name: cell.own_text for name, cell in named.items() if cell.value is not None},
            )


def _exact(cell: Cell) -> object:
    return cell.own_text if cell.value is None or cell.is_spill else cell.value
