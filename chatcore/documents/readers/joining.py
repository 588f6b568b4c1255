"""Makes one text of a reader's blocks, and notes where its places, headings and tables stand."""

from __future__ import annotations

import re
from typing import NamedTuple

from chatcore.documents.readers.blocks import Block, clean
from chatcore.documents.table import CAPTION, Table
from chatcore.text import one_line

_MAX_LABEL_CHARACTERS = 80
_MAX_CAPTION_CHARACTERS = 200


class Joined(NamedTuple):
    text: str
    places: list[tuple[int, str, int]]  # Each has its start, label and page.
    headings: list[tuple[int, str]]  # Only those of a PDF are here, since its places are pages.
    tables: list[Table]


def join_blocks(blocks: list[Block]) -> Joined:
    parts: list[str] = []
    joined = Joined("", [], [], [])
    length, previous = 0, ""
    pending: tuple[str, int] | None = None
    for index, block in enumerate(blocks):
        text = block.text if block.table else clean(block.text)
        title = one_line(text)[:_MAX_LABEL_CHARACTERS] if block.kind == "heading" else ""
        if label := one_line(clean(block.place)) or ("" if block.page else title):
            pending = label[:_MAX_LABEL_CHARACTERS], block.page
        if not text:
            continue
        is_close = block.kind == previous == "line" or (block.kind == "sequel" and not block.table)
        gap = "" if not parts else "\n" if is_close else "\n\n"
        start = length + len(gap)
        if pending:
            joined.places.append((start, *pending))
        if title and block.page:
            joined.headings.append((start, title))
        if table := block.table:
            if not (block.kind == "sequel" and joined.tables):
                taken = joined.tables[-1].caption if joined.tables else ""
                caption = table.caption or _caption(blocks, index, taken)
                joined.tables.append(Table(caption, table.headers, start + table.start))
            joined.tables[-1].extend(table, start)
        parts.append(gap + (f"# {one_line(text)}" if title else text))
        length, previous, pending = length + len(parts[-1]), block.kind, None
    return joined._replace(text="".join(parts))


def _caption(blocks: list[Block], index: int, taken: str) -> str:
    """Take a numbered caption above or below the table, or else a short line just above it."""
    before = [each for each in blocks[max(0, index - 3) : index] if each.text.strip()][-1:]
    after = [each for each in blocks[index + 1 : index + 3] if each.text.strip()][:1]
    above = "".join(each.text.strip() for each in before if not each.table).split("\n")
    below = "".join(each.text.strip() for each in after if not each.table).split("\n")
    for lines in (*(above[-count:] for count in (1, 2, 3)), below[:3]):
        caption = one_line(clean(" ".join(lines)))[:_MAX_CAPTION_CHARACTERS]
        # Where captions stand below their tables, the one above belongs to the table before.
        if CAPTION.match(caption) and caption != taken:
            return caption
    lines = [
        re.sub(r"^#+ ", "", one_line(clean(it))).strip("*_") for it in above if " | " not in it
    ]
    # A note on units stands between a title and its table.
    line = " ".join(lines[-2:] if lines and lines[-1].startswith("(") else lines[-1:])
    return line if len(line) <= _MAX_CAPTION_CHARACTERS and not line.endswith((".", ",")) else ""
