"""What a document is, from its own structure: its title, its size, its opening and its headings."""

from __future__ import annotations

import re
import textwrap
from typing import NamedTuple

from chatcore.documents.document import Document, Place
from chatcore.documents.places import row_at
from chatcore.text import counted

_START_CHARACTERS = 5000
_SAMPLE_CHARACTERS = 200_000
_MAX_TITLE_CHARACTERS = 120
_LEAD_CHARACTERS = range(60, 280)
_NUMBERED = re.compile(r"(page|slide) \d+")


class Outline(NamedTuple):
    title: str
    sizes: list[str]  # Such as "12 pages of text"
    lead: str  # This is the start of its first paragraph.
    headings: list[Place]


def outline_of(document: Document) -> Outline:
    named = [each for each in document.places if not _NUMBERED.fullmatch(each.label)]
    headings = document.headings or named
    has_title = bool(headings) and not document.text[: headings[0].start].strip()
    title = headings[0].label if has_title and not _begins_table(document) else ""
    return Outline(
        title[:_MAX_TITLE_CHARACTERS], _sizes(document), _lead(document), headings[bool(title) :]
    )


def _begins_table(document: Document) -> bool:
    """A workbook's first heading only names its first sheet."""
    return document.places[0].label.startswith("sheet ") if document.places else False


def _sizes(document: Document) -> list[str]:
    # A last page that has no text has no place, so this counts only those that have.
    numbered = [found[1] for it in document.places if (found := _NUMBERED.fullmatch(it.label))]
    sizes = [f"{counted(len(numbered), numbered[0])} of text"] if numbered else []
    sample = document.text[:_SAMPLE_CHARACTERS]
    num_words = len(sample.split()) * len(document.text) / max(1, len(sample))
    if 20 * num_words < len(document.text):  # Its script has no spaces between words.
        sizes.append(counted(len(document.text), "character"))
    elif sample == document.text:
        sizes.append(counted(int(num_words), "word"))
    else:
        sizes.append(f"about {round(num_words, -3):,.0f} words")
    if tables := document.tables:
        num_rows = sum(len(each.rows) for each in tables)
        sizes.append(f"{counted(len(tables), 'table')} with {counted(num_rows, 'row')}")
    return sizes


def _lead(document: Document) -> str:
    for found in re.finditer(r"(?:[^\n]+\n?)+", document.text[:_START_CHARACTERS]):
        is_prose = not found[0].startswith(("#", "|")) and not row_at(document, found.end() - 2)
        if is_prose and len(found[0]) >= _LEAD_CHARACTERS.start:
            short = textwrap.shorten(found[0], _LEAD_CHARACTERS.stop, placeholder="…")
            return short if len(short) > 1 else f"{found[0][: _LEAD_CHARACTERS.stop]}…"
    if document.tables and (columns := list(filter(None, document.tables[0].headers))):
        return textwrap.shorten(
            f"Columns: {', '.join(columns)}", _LEAD_CHARACTERS.stop, placeholder="…"
        )
    return ""
