"""A cell as a file has it, and what merging does to its neighbours."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Cell(NamedTuple):
    text: str = ""
    value: float | str | None = None  # A sheet stores this number or ISO date behind the text.
    width: int = 1
    height: int = 1
    is_spill: bool = False  # It repeats the merged cell on its left.

    @property
    def own_text(self) -> str:
        return "" if self.is_spill else self.text


EMPTY = Cell()
Row = list[Cell]
# The height and width of each merged cell, by the row and column of its first corner.
Merges = dict[tuple[int, int], tuple[int, int]]


def with_merges(rows: Iterable[Row], merges: Merges) -> Iterator[Row]:
    """Give merged cells their sizes, for the formats that list those apart."""
    corners: dict[int, list[int]] = {}
    for top, left in merges:
        corners.setdefault(top, []).append(left)
    for top, row in enumerate(rows):
        for left in corners.get(top, ()):
            if left < len(row) and row[left].text:
                height, width = merges[top, left]
                row[left] = row[left]._replace(width=width, height=height)
        yield row


def unmerge(rows: Iterable[Row]) -> Iterator[Row]:
    """Copy each merged cell over the empty ones that it covers."""
    from_above: dict[int, tuple[Cell, int]] = {}
    for given in rows:
        row = list(given)
        # A row that holds nothing of its own only makes the merged cell taller.
        is_filled = any(cell.text for cell in given)
        covering, from_above = from_above, {}
        for column, cell in enumerate(given):
            if cell.width > 1 or cell.height > 1:
                row[column] = Cell(cell.text, cell.value)
                covering[column] = cell, cell.height
        for column, (cell, height) in covering.items():
            row += [EMPTY] * (column + cell.width - len(row)) * is_filled
            for covered in range(column, column + cell.width * is_filled):
                if not row[covered].text:
                    row[covered] = Cell(cell.text, cell.value, is_spill=covered > column)
            if height > 1:
                from_above[column] = cell, height - 1
        yield row


def count_filled(row: Row) -> int:
    return sum(bool(cell.own_text.strip()) for cell in row)
