"""Turns rows of cells into a table: a line of text for each row, and the structure beside it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from chatcore.documents.grids.cells import EMPTY, Cell, Row, count_filled, unmerge
from chatcore.documents.grids.headers import SAMPLE_ROWS, count_levels, join_levels
from chatcore.documents.readers.blocks import MAX_SPAN, Block, clean, line_of
from chatcore.documents.table import Table
from chatcore.text import one_line

_SHORT_CELL_CHARACTERS, _LONG_CELL_CHARACTERS = 40, 1000


class RichCell(NamedTuple):
    """A cell of a format in which it can hold paragraphs, lists and further tables."""

    blocks: list[Block]
    width: int = 1
    height: int = 1


def rich_table(rows: list[list[RichCell]], num_levels: int = 0) -> list[Block]:
    """The cells that a merged one covers must be there, and empty."""
    texts = [[" ".join(block.text for block in cell.blocks) for cell in row] for row in rows]
    sizes = [len(text) for row in texts for text in row]
    largest = max(sizes, default=0)
    cells = [cell for row in rows for cell in row]
    holds_much = largest > _LONG_CELL_CHARACTERS or (
        largest and any(block.table for block in cells[sizes.index(largest)].blocks)
    )
    is_frame = sum(map(bool, sizes)) == 1
    if (holds_much and 2 * largest > sum(sizes)) or is_frame:  # It only lays the page out.
        return [block for cell in cells for block in cell.blocks]
    plain = (
        [
            Cell(text, None, min(max(cell.width, 1), MAX_SPAN), cell.height)
            for cell, text in zip(row, row_texts, strict=True)
        ]
        for row, row_texts in zip(rows, texts, strict=True)
    )
    return table_blocks(unmerge(plain), num_levels)


def table_blocks(given: Iterable[Row], num_levels: int = 0) -> list[Block]:
    """`num_levels` is the number of rows that the file marks as the header, if it does."""
    rows = tidy(given)
    num_titles = 0
    while num_titles < len(rows) and _is_title(rows[num_titles]):
        num_titles += 1
    lines = [Block(row[0].text, "line") for row in rows[:num_titles]]
    if not (rows := tidy(rows[num_titles:]) if num_titles else rows):
        return lines
    if len(rows) == 1:
        return [*lines, Block(line_of(cell.own_text for cell in rows[0]), "line")]
    marked = num_levels - num_titles
    # A file often marks only the upper of two levels.
    is_marked = 0 < marked < len(rows) and all(cell.own_text for cell in rows[marked - 1][1:])
    levels = (
        marked
        if is_marked
        else max(marked * (marked < len(rows)), count_levels(rows[:SAMPLE_ROWS]))
    )
    return [*lines, table_block(join_levels(rows[:levels], len(rows[0])), rows[levels:])]


def table_block(headers: list[str], rows: list[Row]) -> Block:
    lines = [line_of(headers)] if any(headers) else []
    table, start = Table("", headers, 0), sum(len(line) + 1 for line in lines)
    for index, row in enumerate(rows):
        texts = [cell.text if _holds_for_each(cell, row) else cell.own_text for cell in row]
        lines.append(line_of(texts))
        table.add_row(texts, start, start + len(lines[-1]))
        start += len(lines[-1]) + 1
        for column, cell in enumerate(row):
            is_as_shown = not isinstance(cell.value, float) and cell.text == str(cell.value)
            if cell.value is not None and not (is_as_shown or cell.is_spill):
                table.exact[f"{index} {column}"] = cell.value
    return Block("\n".join(lines), table=table)


def tidy(given: Iterable[Row]) -> list[Row]:
    """Make each cell one clean line, drop empty rows and columns, and make all rows equally long."""
    rows = [row for each in given if count_filled(row := list(map(cleaned, each)))]
    used = sorted({column for row in rows for column, cell in enumerate(row) if cell.own_text})
    return [[row[column] if column < len(row) else EMPTY for column in used] for row in rows]


def cleaned(cell: Cell) -> Cell:
    is_plain = cell.text.isascii() and cell.text.isprintable()
    text = one_line(cell.text if is_plain else clean(cell.text))
    return cell if text == cell.text else cell._replace(text=text)


def _holds_for_each(cell: Cell, row: Row) -> bool:
    """A word such as Closed holds for all columns that it spans. A sum or a label does not."""
    is_word = cell.is_spill and len(cell.text) <= _SHORT_CELL_CHARACTERS
    return is_word and cell.text != row[0].text and not any(map(str.isdigit, cell.text))


def _is_title(row: Row) -> bool:
    return bool(row[0].text) and count_filled(row) == 1
