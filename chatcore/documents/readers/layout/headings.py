"""Marks a PDF's headings, by its outline or else by their fonts."""

from __future__ import annotations

from collections import Counter
from itertools import groupby

from chatcore.documents.readers.layout.page import Page, PageTable, TextLine
from chatcore.documents.table import CAPTION
from chatcore.text import letters_of

_LARGER = 1.15
_LEAST_PROSE_CHARACTERS = 150
_MAX_LINES = 3
_MAX_CHARACTERS = 150
_MAX_NUMBER_CHARACTERS = 12  # The page may print "Chapter 12" before the outline's title.


def body_font(pages: list[Page]) -> tuple[float, bool]:
    """Return the size that most of the text has, and whether that is bold."""
    counts: Counter[tuple[float, bool]] = Counter()
    for line in (line for page in pages for line in page.lines if line.size):
        counts[line.size, line.is_bold] += len(line.text)
    # Tables are often set smaller than the text, so they decide only where there is hardly any.
    if counts.total() < _LEAST_PROSE_CHARACTERS * len(pages):
        for table in (it for page in pages for it in page.items if isinstance(it, PageTable)):
            counts[table.size, False] += sum(len(cell.text) for row in table.rows for cell in row)
    return counts.most_common(1)[0][0] if counts else (0, False)


def mark_headings(pages: list[Page], outline: list[tuple[int, str]]) -> None:
    """`outline` has each entry's page index and title. Fonts add the levels that it lacks."""
    font = body_font(pages)
    for index, title in outline:
        _mark_title(pages[index], letters_of(title).lower())
    for page in pages:
        _mark_by_font(page, *font)


def _mark_title(page: Page, title: str) -> None:
    found = []
    for start in range(len(page.items) if title else 0):
        letters = ""
        for end, item in enumerate(page.items[start : start + _MAX_LINES], start + 1):
            if isinstance(item, PageTable) or item.is_heading:
                break
            letters += letters_of(item.text).lower()
            extra = letters.removesuffix(title)
            is_numbered = len(extra) <= _MAX_NUMBER_CHARACTERS and extra[-1:].isdigit()
            if letters.endswith(title) and (len(extra) <= 1 or is_numbered):
                found.append((-item.size, end - start, start))
    if found:
        _, count, start = min(found)
        _fuse(page, start, count)


def _mark_by_font(page: Page, size: float, is_bold: bool) -> None:
    def font(index: int) -> tuple[float, bool] | None:
        line = page.items[index]
        if isinstance(line, PageTable) or line.is_heading:
            return None
        is_bolder = line.is_bold and not is_bold and line.size >= size - 0.1
        return (line.size, line.is_bold) if line.size > _LARGER * size > 0 or is_bolder else None

    runs = [list(run) for key, run in groupby(range(len(page.items)), font) if key]
    for run in reversed(runs):
        lines = [line for index in run if isinstance(line := page.items[index], TextLine)]
        text = " ".join(line.text for line in lines)
        before, after = page.items[run[0] - 1 : run[0]], page.items[run[-1] + 1 :][:1]
        height = lines[0].bottom - lines[0].top
        # Bold words in the middle of a paragraph have no space above, and the sentence goes on.
        is_inside = lines[0].size <= _LARGER * size and (
            any(0 <= lines[0].top - it.top < 1.25 * height and _is_open(it) for it in before)
            or any(isinstance(it, TextLine) and it.text[0].islower() for it in after)
        )
        is_short = len(run) <= _MAX_LINES and len(text) <= _MAX_CHARACTERS
        is_title = sum(map(str.isalpha, text)) > 1 and not text.endswith((".", ",", ";"))
        if is_short and is_title and not (is_inside or CAPTION.match(text)):
            _fuse(page, run[0], len(run))


def _is_open(item: TextLine | PageTable) -> bool:
    return isinstance(item, TextLine) and not (item.is_heading or item.text[-1] in ".!?:")


def _fuse(page: Page, start: int, count: int) -> None:
    lines = [item for item in page.items[start : start + count] if isinstance(item, TextLine)]
    text = " ".join(line.text for line in lines).replace("\ufffe ", "\ufffe")
    page.items[start : start + count] = [
        TextLine(text, lines[0].top, lines[-1].bottom, lines[0].size, is_heading=True)
    ]
