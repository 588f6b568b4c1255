"""Tables whose cells are drawn with rules."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from chatcore.documents.figures import is_figure
from chatcore.documents.grids.cells import Cell, Row, count_filled, unmerge
from chatcore.documents.grids.headers import count_levels
from chatcore.documents.readers.layout.words import (
    Box,
    FoundTable,
    Word,
    phrase,
    split_at_gaps,
    visual_rows,
)
from chatcore.documents.readers.layout.wrapping import PrintedRow, join_lines, join_wrapped

_NEAR = 3  # Rules that are fewer points apart touch.
_MAX_CROSSINGS = 250_000  # A drawing with more is a map or a chart.
_LEAST_FILLED_SHARE = 0.15
_LONG_CELL_WORDS = 100


class _Rule(NamedTuple):
    at: float
    start: float
    end: float

    def covers(self, at: float, along: float) -> bool:
        return abs(self.at - at) <= _NEAR and self.start - _NEAR <= along <= self.end + _NEAR


def ruled_tables(rules: list[Box], words: list[Word]) -> Iterator[FoundTable]:
    flat = [box for box in rules if box.right - box.left > box.bottom - box.top]
    upright = [box for box in rules if box.right - box.left <= box.bottom - box.top]
    across = _merged([_Rule((it.top + it.bottom) / 2, it.left, it.right) for it in flat])
    down = _merged([_Rule((it.left + it.right) / 2, it.top, it.bottom) for it in upright])
    if len(across) * len(down) > _MAX_CROSSINGS:
        return
    for grid in sorted(_grids(across, down), key=lambda grid: grid.area):
        if table := grid.read(words):
            taken = set(table.words)
            words = [word for word in words if word not in taken]
            yield table


def _merged(rules: list[_Rule]) -> list[_Rule]:
    """Most programs draw a rule anew for each cell."""
    positions = _positions([rule.at for rule in rules])
    merged: list[_Rule] = []
    for rule in sorted(
        it._replace(at=positions[bisect_right(positions, it.at) - 1]) for it in rules
    ):
        if merged and merged[-1].at == rule.at and rule.start <= merged[-1].end + _NEAR:
            merged[-1] = merged[-1]._replace(end=max(rule.end, merged[-1].end))
        else:
            merged.append(rule)
    return [rule for rule in merged if rule.end - rule.start > 2 * _NEAR]


def _positions(values: list[float]) -> list[float]:
    kept: list[float] = []
    for value in sorted(values):
        kept += [value] if not kept or value - kept[-1] > _NEAR else []
    return kept


def _grids(across: list[_Rule], down: list[_Rule]) -> list[_Grid]:
    groups: list[tuple[set[_Rule], list[_Rule]]] = []
    for rule in down:
        crossed = {
            each
            for each in across
            if rule.start - _NEAR <= each.at <= rule.end + _NEAR and each.covers(each.at, rule.at)
        }
        uprights = [rule]
        for group in [group for group in groups if group[0] & crossed]:
            crossed, uprights = crossed | group[0], uprights + group[1]
            groups.remove(group)
        groups += [(crossed, uprights)] if crossed else []
    return [_Grid(sorted(crossed), uprights) for crossed, uprights in groups]


class _Grid:
    def __init__(self, across: list[_Rule], down: list[_Rule]) -> None:
        self._across, self._down = across, down
        # A table may have no frame, and then ends where its rules do.
        left, right = min(it.start for it in across), max(it.end for it in across)
        top, bottom = min(it.start for it in down), max(it.end for it in down)
        self._xs = _positions([left, right, *(rule.at for rule in down)])
        # Under a name that spans columns there may be no rule, but theirs begin there.
        starts = [y for y, count in Counter(round(it.start) for it in down).items() if count > 1]
        self._ys = _positions([top, bottom, *(rule.at for rule in across), *starts])
        self.area = (right - left) * (bottom - top)

    def read(self, words: list[Word]) -> FoundTable | None:
        xs, ys = self._xs, self._ys
        inside = [word for word in words if xs[0] < word.x < xs[-1] and ys[0] < word.y < ys[-1]]
        if len(xs) < 3 or len(ys) < 3 or not inside:
            return None
        cells: list[list[list[Word]]] = [[[] for _ in xs[1:]] for _ in ys[1:]]
        for word in inside:
            cells[bisect_right(ys, word.y) - 1][bisect_right(xs, word.x) - 1].append(word)
        if _is_no_table(cells, len(inside)):
            return None
        sizes = self._merge(cells)
        bands = [
            [
                Cell(_text(cell), None, *sizes.get((top, left), (1, 1)))
                for left, cell in enumerate(it)
            ]
            for top, it in enumerate(cells)
        ]
        has_few_rules = sum(map(bool, map(count_filled, bands))) <= 3
        rows = [
            row
            for top, (band, contents) in enumerate(zip(unmerge(bands), cells, strict=True))
            for row in _split_band(band, contents, has_few_rules and top > 0, top == 0)
        ]
        is_table = sum(count_filled(row) > 1 for row in rows) > 1
        return FoundTable(inside, list(pairwise(xs)), rows) if is_table else None

    def _merge(self, cells: list[list[list[Word]]]) -> dict[tuple[int, int], tuple[int, int]]:
        """Move words across the rules that are missing, and return the merged cells' sizes."""
        xs, ys, sizes, covered = self._xs, self._ys, {}, set()
        walls = [
            [it.at for it in self._down if it.covers(it.at, (a + b) / 2)] for a, b in pairwise(ys)
        ]
        are_open = [
            [all(abs(x - it) > _NEAR for it in row) for x in xs[:-1]] + [False] for row in walls
        ]
        for top, is_open in enumerate(are_open):
            for left in range(len(xs) - 1):
                if (top, left) in covered:
                    continue
                right = is_open.index(False, left + 1)
                if not _is_one_cell(cells[top][left:right]):
                    right = left + 1
                bottom = top + 1
                while (
                    bottom < len(cells)
                    and all(are_open[bottom][left + 1 : right])
                    and not self._has_floor(ys[bottom], xs[left : right + 1])
                ):
                    bottom += 1
                if sum(is_figure(_text(row[left])) for row in cells[top:bottom]) > 1:
                    bottom = top + 1
                places = [(y, x) for y in range(top, bottom) for x in range(left, right)]
                for y, x in places[1:]:
                    cells[top][left] += cells[y][x]
                    cells[y][x] = []
                covered.update(places)
                sizes[top, left] = right - left, bottom - top
        return sizes

    def _has_floor(self, y: float, xs: list[float]) -> bool:
        near = [rule for rule in self._across if abs(rule.at - y) <= _NEAR]
        return any(rule.covers(y, (a + b) / 2) for rule in near for a, b in pairwise(xs))


def _is_no_table(cells: list[list[list[Word]]], num_words: int) -> bool:
    """Tell a chart's grid, a page's frame, or a table that has rules between only some columns."""
    filled = [cell for row in cells for cell in row if cell]
    used_rows, used_columns = (sum(map(any, each)) for each in (cells, zip(*cells, strict=True)))
    largest = max(map(len, filled))
    lines = [split_at_gaps(row) for cell in filled for row in visual_rows(cell)]
    crowded = sum(len(line) > 1 and is_figure(line[-1].text) for line in lines)
    return (
        len(filled) < _LEAST_FILLED_SHARE * used_rows * used_columns
        or 2 * used_rows < len(cells) - 1 > 2 * used_columns
        or (largest > _LONG_CELL_WORDS and 2 * largest > num_words and len(filled) < 6)
        or 4 * crowded > len(lines)
    )


def _is_one_cell(parts: list[list[Word]]) -> bool:
    """Some tables have upright rules only in their header. Their words keep to the columns."""
    if sum(map(bool, parts)) < 2:
        return not any(is_figure(_text(part)) for part in parts)
    rows = visual_rows(word for part in parts for word in part)
    return all(len(split_at_gaps(row)) == 1 for row in rows)


def _text(words: list[Word]) -> str:
    return join_lines([phrase(row).text for row in visual_rows(words)])


def _split_band(
    band: Row, contents: list[list[Word]], has_few_rules: bool, is_first: bool
) -> list[Row]:
    """A statement may have one rule under its header, and a list one after every fifth row."""
    columns = {word: column for column, cell in enumerate(contents) for word in cell}
    printed = []
    for words in visual_rows(columns):
        parts = [[word for word in words if columns[word] == at] for at in range(len(contents))]
        cells = [Cell(phrase(part).text if part else "") for part in parts]
        top, bottom = min(word.top for word in words), max(word.bottom for word in words)
        printed.append(PrintedRow(cells, top, bottom))
    full = [each.cells for each in printed if count_filled(each.cells) > 1]
    has_stacked_figures = any(
        sum(is_figure(cell.text) for cell in column) > 1 for column in zip(*full, strict=True)
    )
    are_all_full = len(full) == len(printed) > 3
    if not (has_stacked_figures or (has_few_rules and are_all_full)):
        return [band]
    levels = count_levels([each.cells for each in printed]) if is_first else 0
    return [*(each.cells for each in printed[:levels]), *join_wrapped(printed[levels:])]
