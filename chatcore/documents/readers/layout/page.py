"""One page as its lines and tables, in the order of reading."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import mode
from typing import NamedTuple

from chatcore.documents.grids.cells import Row
from chatcore.documents.readers.layout.flows import flows
from chatcore.documents.readers.layout.ruled import ruled_tables
from chatcore.documents.readers.layout.unruled import unruled_tables
from chatcore.documents.readers.layout.words import Box, FoundTable, Line, Span, Word, joined


@dataclass
class TextLine:
    """Its words are not kept, since a long file's would fill the memory."""

    text: str
    top: float
    bottom: float
    size: float = 0
    is_bold: bool = False
    is_heading: bool = False


class PageTable(NamedTuple):
    rows: list[Row]
    columns: list[Span]
    top: float
    bottom: float
    size: float  # Most of its words have this size.
    begins_bold: bool  # Its first word is bold, and its last is not.


class Page(NamedTuple):
    items: list[TextLine | PageTable]
    height: float
    notes: list[str]  # These follow the page's text, as a form's fields do.

    @property
    def lines(self) -> list[TextLine]:
        return [item for item in self.items if isinstance(item, TextLine)]


def arrange(lines: list[Line], rules: list[Box]) -> list[TextLine | PageTable]:
    """Text keeps the order in which it was set. A table stands where its first word was."""
    tables = list(ruled_tables(rules, [word for line in lines for word in line.words]))
    homes = {word.order: line for line in lines for word in line.words}
    lines = _without(lines, tables)
    tables += [table for words in flows(lines) for table in unruled_tables(words)]
    placed: list[tuple[int, TextLine | PageTable]] = []
    for table in tables:
        box = joined(table.words)
        size = mode(homes[word.order].size for word in table.words)
        first, last = (homes[pick(table.words, key=lambda it: it.top).order] for pick in (min, max))
        begins_bold = first.is_bold and not last.is_bold
        found = PageTable(table.rows, table.columns, box.top, box.bottom, size, begins_bold)
        placed.append((box.order, found))
    for line in _without(lines, tables):
        box = joined(line.words, " ".join(word.text for word in line.words))
        placed.append((box.order, TextLine(box.text, box.top, box.bottom, line.size, line.is_bold)))
    return [item for _, item in sorted(placed, key=lambda pair: pair[0])]


def _without(lines: list[Line], tables: list[FoundTable]) -> list[Line]:
    taken: set[Word] = {word for table in tables for word in table.words}
    if not taken:
        return lines
    kept = (line._replace(words=[it for it in line.words if it not in taken]) for line in lines)
    return [line for line in kept if line.words]
