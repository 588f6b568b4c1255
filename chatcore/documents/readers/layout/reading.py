"""Reads pages as one text, in which sentences, words and tables go on from page to page."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import groupby, pairwise

from chatcore.documents.grids.cells import EMPTY, Cell, Row, count_filled
from chatcore.documents.grids.headers import has_figures, join_levels
from chatcore.documents.readers.blocks import Block
from chatcore.documents.readers.layout.headings import body_font, mark_headings
from chatcore.documents.readers.layout.margins import take_margins
from chatcore.documents.readers.layout.page import Page, PageTable, TextLine
from chatcore.documents.readers.layout.wrapping import join_lines
from chatcore.documents.readers.tables import cleaned, table_block, table_blocks, tidy
from chatcore.text import letters_of

_CONTINUED = re.compile(r"\bcont(?:inued|'d|d|\.)|fortsetzung|\(suite\)|continuaci", re.IGNORECASE)
_LEAST_FULL_LINE = 45
_FULL_PAGE = 0.75
_SAME_COLUMN = 25  # Points


def read_pages(pages: list[Page], outline: list[tuple[int, str]]) -> list[list[Block]]:
    """Return each page's blocks. Running lines stand once, at the very start and end."""
    headers, footers = take_margins(pages, body_font(pages)[0])
    mark_headings(pages, outline)
    # A book's running header is mostly the title of its chapter, which stands in the text already.
    titles = {_words_of(line.text) for page in pages for line in page.lines if line.is_heading}
    headers = [text for text in headers if _words_of(text.rpartition(": ")[2]) not in titles]
    goes_on = [False, *(_sentence_goes_on(*pair) for pair in pairwise(pages))]
    for (before, page), is_sequel in zip(pairwise(pages), goes_on[1:], strict=True):
        if is_sequel:
            _rejoin_word(before.lines[-1], page.lines[0])
        _rejoin_row(before, page)
    mend = _hyphen_mender(pages)
    read: list[list[Block]] = []
    last: tuple[PageTable, list[str]] | None = None
    for page, is_sequel in zip(pages, goes_on, strict=True):
        blocks, last = _page_blocks(page, mend, last)
        if is_sequel:
            blocks[0] = blocks[0]._replace(kind="sequel")
        read.append([*blocks, *map(Block, page.notes)])
    if read:
        read[0].insert(0, Block("\n".join(headers)))
        read[-1].append(Block("\n".join(footers)))
    return read


def _page_blocks(
    page: Page, mend: Callable[[str], str], open_table: tuple[PageTable, list[str]] | None
) -> tuple[list[Block], tuple[PageTable, list[str]] | None]:
    """`open_table` ended the page before, and comes with its headers. So does this page's."""
    blocks: list[Block] = []
    last = None
    for is_prose, run in groupby(page.items, _is_prose):
        items = list(run)
        if is_prose:
            text = mend("\n".join(item.text for item in items if isinstance(item, TextLine)))
            blocks.append(Block(text))
            if not (_CONTINUED.search(text) and len(items) <= 3):
                open_table = last = None
        for item in () if is_prose else items:
            if isinstance(item, TextLine):
                blocks.append(Block(mend(item.text), "heading"))
                open_table, last = open_table if _CONTINUED.search(item.text) else None, None
                continue
            rows = [[it._replace(text=mend(it.text)) for it in row] for row in item.rows]
            sequel = open_table and _sequel(*open_table, item._replace(rows=rows), page.height)
            blocks += [sequel] if sequel else table_blocks(rows)
            table = blocks[-1].table
            # The first page of a table says best where its columns are.
            last = open_table if sequel else (item, table.headers) if table else None
            open_table = None
    return blocks, last


def _words_of(title: str) -> str:
    return re.sub(r"^chapter|\d", "", letters_of(title).lower())


def _is_prose(item: TextLine | PageTable) -> bool:
    return isinstance(item, TextLine) and not item.is_heading


def _sequel(before: PageTable, headers: list[str], table: PageTable, height: float) -> Block | None:
    """The rest of a table repeats the header, or has the same columns and none of its own."""
    rows = _in_columns_of(before, table, len(headers))
    if not rows:
        return None
    for levels in range(1, min(5, len(rows))):
        if join_levels(rows[:levels], len(headers)) == headers:
            return table_block(headers, rows[levels:])._replace(kind="sequel")
    has_numbers = any(map(has_figures, rows))
    has_own_header = table.begins_bold or (has_numbers and not has_figures(rows[0]))
    is_alike = any(map(has_figures, before.rows)) == has_numbers
    # Nothing tells a row of words from a header, so the table before must have run out of room.
    is_cut_off = has_numbers or before.bottom > _FULL_PAGE * height
    if has_own_header or not (is_alike and is_cut_off and _places(before, table)):
        return None
    return table_block(headers, rows)._replace(kind="sequel")


def _places(before: PageTable, table: PageTable) -> list[int]:
    """Say which of the earlier columns each one is. The list is empty if they do not match."""
    places = []
    for left, right in table.columns:
        gaps = [max(start - right, left - end) for start, end in before.columns]
        places.append(gaps.index(min(gaps)) if min(gaps) < _SAME_COLUMN else -1)
    return places if -1 not in places and len(set(places)) == len(places) else []


def _in_columns_of(before: PageTable, table: PageTable, width: int) -> list[Row]:
    """A column that is empty on this page must keep its place."""
    rows = tidy(table.rows)
    if len(rows[0]) == width:
        return rows
    places = _places(before, table) if len(before.columns) == width else []
    return [
        [cleaned(row[places.index(at)]) if at in places else EMPTY for at in range(width)]
        for row in table.rows
        if places and count_filled(row)
    ]


def _sentence_goes_on(before: Page, page: Page) -> bool:
    ends = [*before.items[-1:], *page.items[:1]]
    if len(ends) < 2 or before.notes or not all(map(_is_prose, ends)):
        return False
    last, first = before.lines[-1].text, page.lines[0].text
    is_open = not last.rstrip("\"'\u201d\u2019)").endswith(tuple(".!?:\u3002"))
    return is_open and (first[0].islower() or len(last.encode()) >= _LEAST_FULL_LINE)


def _rejoin_word(last: TextLine, first: TextLine) -> None:
    if re.search(r"\w[-\ufffe]$", last.text) and first.text[0].islower():
        rest, _, first.text = first.text.partition(" ")
        last.text = f"{last.text[:-1]}\ufffe{rest}"


def _rejoin_row(before: Page, page: Page) -> None:
    """A tall row may be cut by the page's end. Its rest has no label and no figure."""
    match [*before.items[-1:], *page.items[:1]]:
        case [PageTable(rows=above), PageTable(rows=rows)] if len(above[0]) == len(rows[0]):
            at = next((n for n, row in enumerate(rows) if row not in above[: n + 1]), len(rows))
            is_rest = rows[at + 1 :] and not (rows[at][0].text or has_figures(rows[at]))
            if is_rest and any(cell.text[:1].islower() for cell in rows[at]):
                pairs = zip(above[-1], rows.pop(at), strict=True)
                above[-1] = [Cell(join_lines([old.own_text, new.own_text])) for old, new in pairs]


def _hyphen_mender(pages: list[Page]) -> Callable[[str], str]:
    """A hyphen at a line's end stays where it seems to belong to the word."""
    lines = (line.text for page in pages for line in page.lines if "-" in line.text)
    compounds = set(re.findall(r"\b(?=(\w++-\w+))", " ".join(lines).lower()))

    def mend(match: re.Match[str]) -> str:
        left, right = match.groups()
        is_plain = (
            left[-1].islower()
            and right[0].islower()
            and left.lower() not in ("well", "non", "self")
        )
        return left if is_plain and f"{left}-{right}".lower() not in compounds else f"{left}-"

    broken = re.compile(r"\b(\w++)(?:\ufffe\n?|-\n)(?=(\w+))")
    return lambda text: broken.sub(mend, text).replace("\ufffe", "-")
