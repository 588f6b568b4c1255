"""Turns a spreadsheet's cells into named rows, and passes over what is empty."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, dropwhile, islice

from chatcore.documents.grids import cells as grid
from chatcore.documents.grids.cells import EMPTY, Cell, count_filled
from chatcore.documents.grids.headers import (
    SAMPLE_ROWS,
    find_header,
    find_levels,
    join_levels,
)
from chatcore.errors import JobError
from chatcore.jobs.tables import first_release
from chatcore.jobs.tables.rows import Row


def read_grid(
    lines: Iterator[grid.Row], wanted: str | None, file_name: str, as_first_release: bool
) -> Iterator[Row]:
    sample = list(islice(dropwhile(lambda cells: not count_filled(cells), lines), SAMPLE_ROWS))
    if as_first_release:
        levels = range(top := first_release.find_header(sample, wanted), top + 1)
    else:
        levels = find_levels(sample, find_header(sample, wanted))
    if not sample[levels.stop :]:
        return
    width = max(len(sample[index]) for index in levels)
    header = [sample[index] + [EMPTY] * (width - len(sample[index])) for index in levels]
    names = join_levels(header, width) if header[1:] else [cell.own_text for cell in header[0]]
    names = [name.strip() for name in names]
    if wanted is not None and names.count(wanted) > 1:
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
