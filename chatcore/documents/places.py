"""Names where in a document something is, and cuts out what a reader is shown of it."""

from __future__ import annotations

import re
from bisect import bisect_right
from itertools import islice
from operator import attrgetter

from chatcore.documents.document import Document, Place

MAX_MENTIONS = 5000
_PART_CHARACTERS = 6000
_MAX_ROW_CHARACTERS = 300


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


def table_header(document: Document, offset: int) -> str:
    """The first row of the table that has a later row at `offset`, or else nothing."""
    text = document.text
    start = text.rfind("\n", 0, offset) + 1
    row = text[start : start + _MAX_ROW_CHARACTERS].partition("\n")[0]
    if " | " in row:
        gap = text.rfind("\n\n", 0, start)
        top, separator = gap + 2 if gap >= 0 else 0, " | "
    else:
        top, separator = 0, max(",;\t", key=row.count)
    header = text[top : top + _MAX_ROW_CHARACTERS].partition("\n")[0]
    is_data = separator == " | " or (not document.places and f"{separator} " not in header)
    return header if is_data and top < start and separator in row and separator in header else ""


def find_mentions(text: str, words: str) -> tuple[list[tuple[int, int]], int]:
    """Return the first mentions, and how many there are. Case and line breaks do not matter."""
    found = re.finditer(r"\s+".join(map(re.escape, words.split())), text, re.IGNORECASE)
    spans = [each.span() for each in islice(found, MAX_MENTIONS)]
    return spans, len(spans) + sum(1 for _ in found)


def _num_places_up_to(document: Document, offset: int) -> int:
    return bisect_right(document.places, offset, key=attrgetter("start"))
