"""What all kinds of workbook share: a sheet's rows become its titles and tables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby

from chatcore.documents import limits
from chatcore.documents.figures import is_figure, is_year
from chatcore.documents.grids.cells import Row, count_filled, unmerge
from chatcore.documents.grids.headers import SAMPLE_ROWS, find_header, has_figures
from chatcore.documents.readers.blocks import Block, line_of
from chatcore.documents.readers.tables import table_blocks
from chatcore.errors import DocumentError
from chatcore.text import one_line

# The text of each comment, by its cell's row and column.
Comments = dict[tuple[int, int], str]


def sheet_blocks(
    name: str, rows: Iterable[Row], comments: Comments, drawn: Iterable[Block] = ()
) -> list[Block]:
    notes = {place: _comment(place, [], text) for place, text in sorted(comments.items())}
    commented: dict[int, list[int]] = {}
    for top, left in comments:
        commented.setdefault(top, []).append(left)

    def noting() -> Iterator[Row]:
        num_cells = 0
        for top, row in enumerate(unmerge(rows)):
            if (num_cells := num_cells + len(row)) > limits.MAX_SHEET_CELLS:
                raise too_many_cells(name)
            for left in commented.get(top, ()):
                notes[top, left] = _comment((top, left), row, comments[top, left])
            yield row

    blocks = [block for part in _split_tables(noting()) for block in _part_blocks(part)]
    blocks += [*notes.values(), *(block for block in drawn if block.text.strip())]
    return [Block(name, "heading", f"sheet {name}"), *blocks] if blocks else []


def too_many_cells(name: str) -> DocumentError:
    return DocumentError(
        f"its sheet {name} spans more than the limit of {limits.MAX_SHEET_CELLS:,} cells, "
        "empty ones included. Look for a stray cell far from the rest."
    )


def _comment(place: tuple[int, int], row: Row, text: str) -> Block:
    """The text shows no cell's address, so a comment names its row's label and its cell's value."""
    top, left = place
    label = next((cell.text for cell in row if cell.text), "")
    about = ", ".join(dict.fromkeys(filter(None, [label, *(c.text for c in row[left : left + 1])])))
    letters, rest = "", left + 1
    while rest:
        rest, digit = divmod(rest - 1, 26)
        letters = chr(ord("A") + digit) + letters
    where = f"{letters}{top + 1} ({about})" if about else f"{letters}{top + 1}"
    return Block(one_line(f"Comment on {where}: {text}"))


def _split_tables(rows: Iterable[Row]) -> list[list[Row]]:
    """Empty rows may lie inside a table, so only a new header after them begins another."""
    parts: list[list[Row]] = []
    for is_filled, run in groupby(rows, lambda row: count_filled(row) > 0):
        if not is_filled:
            continue
        chunk = list(run)
        if parts and _has_own_header(chunk, parts[-1]):
            titles: list[Row] = []
            while len(parts[-1]) > 1 and count_filled(parts[-1][-1]) == 1 and len(titles) < 2:
                titles.insert(0, parts[-1].pop())
            parts.append(titles + chunk)
        elif parts:
            parts[-1] += chunk
        else:
            parts.append(chunk)
    return parts


def _has_own_header(chunk: list[Row], before: list[Row]) -> bool:
    wide = [row for row in chunk[:SAMPLE_ROWS] if count_filled(row) > 1]
    earlier = [row for row in before[-SAMPLE_ROWS:] if count_filled(row) > 1]
    if len(wide) < 2 or len(earlier) < 2 or has_figures(wide[0]):
        return False
    names = [cell.text for cell in wide[0]]
    if names == [cell.text for cell in earlier[0]] or _columns(wide[:1]) - _columns(earlier):
        return True
    # A row of data may have a word or a year for a figure, but hardly has them for all of several.
    has_title = 1 in (count_filled(chunk[0]), count_filled(before[-1]))
    replaced = sum(
        is_figure(cell.text) and bool(name) and not is_year(name)
        for cell, name in zip(earlier[-1], names, strict=False)
    )
    return any(map(has_figures, wide[1:3])) and (has_title or replaced > 1)


def _columns(rows: list[Row]) -> set[int]:
    return {column for row in rows for column, cell in enumerate(row) if cell.own_text}


def _part_blocks(rows: list[Row]) -> list[Block]:
    top = find_header(rows[:SAMPLE_ROWS])
    # A header's upper level has few cells, but unlike a title it reaches past the first column.
    first = min(_columns(rows[top : top + SAMPLE_ROWS]))
    while top and _is_upper_level(rows[top - 1], first):
        top -= 1
    titles = (line_of(cell.text for cell in row if cell.own_text) for row in rows[:top])
    return [*(Block(title, "line") for title in titles), *table_blocks(rows[top:])]


def _is_upper_level(row: Row, first: int) -> bool:
    columns = _columns([row])
    is_merged = any(cell.is_spill for cell in row)
    return not has_figures(row) and (min(columns) > first or (is_merged and len(columns) > 1))
