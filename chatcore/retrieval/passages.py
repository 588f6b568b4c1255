"""Cuts text into sentences, rows and lines: the units that are searched, shown and quoted."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

MAX_PASSAGE_CHARACTERS = 600
_MIN_WRAPPED_LINE = 35
_MIN_FULL_LINE = 55  # Most lines of verse are shorter.
_BREAK = re.compile(r"""\n\s*|[.!?؟।]["'”’)]*(?:\[\w{1,4}\])*+ +|[。！？][」』”]?""")  # noqa: RUF001
_ABBREVIATION = re.compile(
    r"(?:^|[\s(.])(?:[^\W\d_]|Mrs?|Ms|Dr|Prof|St|Mt|No|Nr|Fig|Art|Sec|Gen|Rev|Jr|Sr|vs|al|ca|cf|pp)$"
)
_ITEM = re.compile(r"[-*•#|>]|\(?\w{1,2}[.)] ")
_DATA = re.compile(r"\t| \| |[,;]\S.*[,;]\S|[^\W\d][,;]\w|\d[,;][^\W\d]|[{}]|\w=\S| = ")


class Passage(NamedTuple):
    """Any span of a document's text."""

    document_id: str
    start: int
    end: int


def joined(spans: Iterable[Passage]) -> tuple[Passage, ...]:
    """Make one span of each run in which one ends where the next starts."""
    runs: list[Passage] = []
    for span in spans:
        if runs and (runs[-1].document_id, runs[-1].end) == (span.document_id, span.start):
            span = span._replace(start=runs.pop().start)
        runs.append(span)
    return tuple(runs)


def split_passages(text: str, rows: Iterable[tuple[int, int]] = ()) -> Iterator[tuple[int, int]]:
    """`rows` are the spans of tables' rows, in order. Each stays whole, though it holds sentences."""
    done = 0
    for start, end in rows:
        yield from _sentences(text, done, start)
        yield from _pieces(text, start, end)
        done = end
    yield from _sentences(text, done, len(text))


def _sentences(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    line_start = start
    for found in _BREAK.finditer(text, start, end):
        following = text[found.end() : found.end() + 4]
        if found[0][0] == "\n":
            line, line_start = text[line_start : found.start()], found.end()
            if found[0].count("\n") == 1 and _is_wrapped(line, following):
                continue
        elif found[0][0] == "." and _goes_on(
            text[max(start, found.start() - 6) : found.start()], following
        ):
            continue
        yield from _pieces(text, start, found.end())
        start = found.end()
    yield from _pieces(text, start, end)


def unwrap(text: str) -> str:
    """Put spaces where prose was broken only to fit a page. Offsets stay as they are."""

    def join(found: re.Match[str]) -> str:
        line, following = found[1], text[found.end() : found.end() + 4]
        is_full = len(line) >= _MIN_FULL_LINE and not line[0].isspace()
        return f"{line} " if is_full and _is_wrapped(line, following) else found[0]

    return re.sub(r"(?m)^(.+)\n(?=\S)", join, text)


def _is_wrapped(line: str, following: str) -> bool:
    """Whether a line ends only because the page did, as in a PDF."""
    if _DATA.search(line[:200]) or line.startswith("#") or _ITEM.match(following):
        return False
    if line.rstrip().endswith((".", "!", "?", ":")):
        return following[:1].islower()
    is_prose = sum(map(str.isalpha, line)) > len(line) * 0.6
    return following[:1].islower() or (is_prose and len(line.encode()) >= _MIN_WRAPPED_LINE)


def _goes_on(before: str, following: str) -> bool:
    is_number_of_item = before.isdigit() and len(before) < 4
    return following[:1].islower() or is_number_of_item or bool(_ABBREVIATION.search(before))


def _pieces(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Cut a span into pieces that are short enough, and have no white space at their ends."""
    while start < end:
        cut = end
        if end - start > MAX_PASSAGE_CHARACTERS:
            low, high = start + MAX_PASSAGE_CHARACTERS // 2, start + MAX_PASSAGE_CHARACTERS
            breaks = (text.rfind(mark, low, high) + 1 for mark in ("\n", "; ", ", ", " ", ","))
            cut = next(filter(None, breaks), high)
        piece = text[start:cut]
        if piece.strip():
            yield start + len(piece) - len(piece.lstrip()), start + len(piece.rstrip())
        start = cut
