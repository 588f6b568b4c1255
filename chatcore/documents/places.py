"""Names where in a document something is, and cuts out what a reader is shown of it."""

from __future__ import annotations

import re
from bisect import bisect_right
from itertools import islice
from operator import attrgetter

from chatcore.documents.document import Document, Place
from chatcore.documents.table import Table
from chatcore.text import one_line

MAX_MENTIONS = 5000
_PART_CHARACTERS = 6000
_MAX_HEADER_CHARACTERS = 1000
_MAX_HEADING_CHARACTERS = 80
_NUMBERED_PLACE = re.compile(r"(?:page|slide|line) \d+")


def place_at(document: Document, offset: int) -> Place:
    index = _num_places_up_to(document, offset)
    if index:
        return document.places[index - 1]
    return Place(0, f"line {bisect_right(document.line_starts, offset) + 1}")


def describe(document: Document, start: int, end: int) -> str:
    first, last = (place_at(document, offset).label for offset in (start, max(start, end - 1)))
    if first == last:
        return first
    both = re.fullmatch(r"(page|slide|line) (\d+)\n\1 (\d+)", f"{first}\n{last}")
    return f"{both[1]}s {both[2]}-{both[3]}" if both else f"{first} to {last}"


def part_around(document: Document, start: int, end: int) -> tuple[int, int]:
    """Return the span's page in a PDF, or else a few screens. Such parts join without a gap."""
    text, places = document.text, document.places
    if places and places[0].page:
        following = _num_places_up_to(document, max(start, end - 1))
        page_end = places[following].start if following < len(places) else len(text)
        return place_at(document, start).start, page_end

    def boundary(number: int) -> int:
        at = number * _PART_CHARACTERS
        line_end = text.find("\n", at, at + _PART_CHARACTERS // 2) + 1
        return min(len(text), line_end or at) if number else 0

    first = start // _PART_CHARACTERS
    first -= boundary(first) > start
    last = first + 1
    while boundary(last) < min(end, len(text)):
        last += 1
    return boundary(first), boundary(last)


def section_at(document: Document, offset: int) -> str:
    """Return the heading above a passage of a PDF. Elsewhere its place is that heading."""
    index = bisect_right(document.headings, offset, key=attrgetter("start"))
    return document.headings[index - 1].label if index else ""


def row_at(document: Document, offset: int) -> tuple[Table, int] | None:
    index = bisect_right(document.tables, offset, key=attrgetter("start"))
    row = document.tables[index - 1].row_at(offset) if index else None
    return None if row is None else (document.tables[index - 1], row)


def in_context(document: Document, start: int, end: int) -> str:
    """Return a span as it reads alone: after its heading or caption, and each cell after its column's name."""
    text, heading = one_line(document.text[start:end]), section_at(document, start)
    if not heading and not _NUMBERED_PLACE.fullmatch(label := place_at(document, start).label):
        heading = label
    found = row_at(document, start)
    if found and (start, end) == (found[0].row_starts[found[1]], found[0].row_ends[found[1]]):
        pairs = zip(found[0].headers, found[0].cells(found[1]), strict=False)
        text = "; ".join(f"{name}: {cell}" if name else cell for name, cell in pairs if cell)
        heading = found[0].title or heading
    return text if heading in text else f"{heading[:_MAX_HEADING_CHARACTERS]}: {text}"


def with_headers(document: Document, start: int, end: int) -> list[str]:
    """Return a span's text, below its table's caption and headers if it begins in a row."""
    text, found = document.text[start:end], row_at(document, start)
    if not found or not any(found[0].headers):
        return [text]
    table, row = found
    if (start, end) != (table.row_starts[row], table.row_ends[row]):
        return [" | ".join(table.headers)[:_MAX_HEADER_CHARACTERS], text]
    # Without the empty cells, nobody has to count columns to pair a value with its name.
    pairs = [pair for pair in zip(table.headers, table.cells(row), strict=False) if pair[1]]
    names, cells = map(" | ".join, zip(*pairs, strict=True)) if pairs else ("", text)
    return [*filter(None, [table.title]), names[:_MAX_HEADER_CHARACTERS], cells]


def find_mentions(text: str, words: str) -> tuple[list[tuple[int, int]], int]:
    """Return the first mentions, and how many there are. Case and line breaks do not matter."""
    found = re.finditer(r"\s+".join(map(re.escape, words.split())), text, re.IGNORECASE)
    spans = [each.span() for each in islice(found, MAX_MENTIONS)]
    return spans, len(spans) + sum(1 for _ in found)


def _num_places_up_to(document: Document, offset: int) -> int:
    return bisect_right(document.places, offset, key=attrgetter("start"))
