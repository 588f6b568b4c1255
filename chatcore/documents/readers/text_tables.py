"""Finds the tables in Markdown and CSV, whose text stays as it was written."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from itertools import accumulate, chain, islice

from markdown_it import MarkdownIt
from markdown_it.token import Token

from chatcore.documents.grids.cells import EMPTY, Row, count_filled
from chatcore.documents.grids.delimited import SAMPLE_CHARACTERS, find_dialect, read_records
from chatcore.documents.grids.headers import SAMPLE_ROWS, count_levels, find_header, join_levels
from chatcore.documents.table import Table
from chatcore.text import one_line

_RULE = re.compile(r"^[ :|>-]*+(?<=[-:| ])$", re.MULTILINE)
_SAMPLE_LINES = 20


def looks_delimited(text: str) -> bool:
    """In prose, a space follows each comma, and not every line has one."""
    lines = list(islice(filter(str.strip, io.StringIO(text[:SAMPLE_CHARACTERS])), _SAMPLE_LINES))
    return len(lines) > 1 and any(
        sum(bool(re.search(pattern, line)) for line in lines) >= 0.8 * len(lines)
        for pattern in (r"\D,\S|,[^\d\s]|^[\d.,-]+$", r";\S", r"\S\t")
    )


def delimited_table(text: str) -> Table | None:
    """Raises DocumentError if a quotation mark is stray."""
    dialect = find_dialect(text[:SAMPLE_CHARACTERS], find_header)
    records = read_records(io.StringIO(text), dialect)
    sample = list(islice((each for each in records if count_filled(each.cells)), SAMPLE_ROWS))
    top = find_header([each.cells for each in sample])
    # Some programs end each line with a separator.
    width = max((_width(each.cells) for each in sample[top:]), default=0)
    if width < 2 or not sample[top + 1 :]:
        return None
    rows = [
        [cell._replace(text=one_line(cell.text)) for cell in [*cells, *[EMPTY] * width][:width]]
        for cells, _, _ in sample[top:]
    ]
    levels = count_levels(rows)
    titles = (cell.text for each in sample[:top] for cell in each.cells)
    table = Table(one_line(" ".join(titles)), join_levels(rows[:levels], width), sample[top].start)
    for cells, start, end in chain(sample[top + levels :], records):
        if count_filled(cells):
            table.headers += [""] * (_width(cells) - len(table.headers))
            end = start + len(text[start:end].rstrip())
            table.add_row([one_line(cell.text) for cell in cells], start, end)
    return table


def _width(row: Row) -> int:
    return max(column + 1 for column, cell in enumerate(row) if cell.text.strip())


def markdown_tables(text: str) -> Iterator[tuple[int, int, Table]]:
    """Yield each table with its span. Its offsets count from the span's start."""
    if not any("|" in line and "-" in line for line in _RULE.findall(text)):
        return
    lines = text.split("\n")
    starts = [0, *accumulate(len(line) + 1 for line in lines)]
    table, first, cells, line = None, 0, list[str](), 0
    for token in MarkdownIt().enable("table").parse(text):
        if token.type == "table_open" and token.map:
            table, first = Table("", [], 0), starts[token.map[0]]
        elif table is None:
            continue
        elif token.type == "tr_open" and token.map:
            cells, line = [], token.map[0]
        elif token.type == "inline":
            cells.append(_plain(token))
        elif token.type == "tr_close" and not table.headers:
            table.headers = cells
        elif token.type == "tr_close":
            start = starts[line] - first
            table.add_row(cells, start, start + len(lines[line].rstrip()))
        elif token.type == "table_close":
            if table.rows:
                yield first, first + table.row_ends[-1], table
            table = None


def _plain(inline: Token) -> str:
    """Drop emphasis and links' addresses. What looks like a tag may be text, as in List<int>."""
    parts = (
        " " if re.fullmatch(r"<br ?/?>", child.content) else child.content
        for child in inline.children or ()
    )
    return one_line("".join(parts))
