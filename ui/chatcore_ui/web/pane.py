"""The pane beside the chat, as HTML: a document's page or table with a passage marked."""

from __future__ import annotations

import base64
import re
from html import escape

from chatcore.documents.document import Document
from chatcore.documents.places import describe, find_mentions, part_around, row_at
from chatcore.documents.table import Table
from chatcore.errors import DocumentError, RequestError
from chatcore.library.library import Library
from chatcore.retrieval.passages import Passage, unwrap
from chatcore.text import counted
from chatcore_ui.web.elements import icon_button, link
from chatcore_ui.web.overview import render_overview

_AROUND_MENTION = 50  # Characters
_ROWS_BEFORE = 10
_MAX_ROWS = 100
_MAX_COLUMNS = 100


def parse_target(target: str) -> Passage:
    found = re.fullmatch(r"([0-9a-f]{32})-(\d{1,9})-(\d{1,9})", target)
    if not found:
        raise RequestError("There is no such passage.")
    return Passage(found[1], int(found[2]), int(found[3]))


def render_pane(library: Library, passage: Passage) -> str:
    document_id, start, end = passage
    document = library.get(document_id)
    text = document.text
    start = min(start, len(text) - 1)
    end = max(start, min(end, len(text)))
    first, last = part_around(document, start, end)
    steps = [("Previous", first - 1, first > 0), ("Next", last, last < len(text))]
    buttons = "".join(
        link(Passage(document_id, at, at), "step", name) for name, at, shown in steps if shown
    )
    try:
        picture = library.picture(Passage(document_id, start, end))
    except DocumentError:  # The text is still worth showing.
        picture = None
    shown = _marked(unwrap(text[first:last]), 0, start - first, end - first, last - first)
    place = escape(describe(document, first, last))
    above = "" if end else render_overview(document_id, document)
    if start < end and (found := row_at(document, start)):
        above += _render_rows(*found, end)
    if picture:
        source = f"data:image/jpeg;base64,{base64.b64encode(picture.jpeg).decode()}"
        above += (
            '<div class="picture" data-action="zoom" role="button" tabindex="0" title="Zoom">'
            f'<img alt="{place}" data-top="{picture.highlight_top:.3f}" src="{source}"></div>'
        )
    return (
        f'<div class="pane" data-document="{document_id}">'
        f'<div class="bar"><div class="name">{escape(document.name)}, {place}</div>{buttons}'
        f"{icon_button('close-pane', 'close', 'Close')}</div>"
        f'<div class="sheet" tabindex="0" role="region" aria-label="The document">{above}'
        f'<div class="status">As the model sees it</div><div class="text" dir="auto">{shown}</div></div></div>'
    )


def render_mentions(document_id: str, document: Document, words: str) -> str:
    if not words.strip():
        return ""
    spans, count = find_mentions(document.text, words)
    rows = "".join(
        link(
            Passage(document_id, start, end),
            "mention",
            f'<span class="where">{escape(describe(document, start, start))}</span> '
            + _marked(
                document.text, max(0, start - _AROUND_MENTION), start, end, end + _AROUND_MENTION
            ),
        )
        for start, end in spans
    )
    rest = f", of which these are the first {len(spans):,}" if count > len(spans) else ""
    return f'<div class="status">{counted(count, "mention")}{rest}</div>{rows}'


def _render_rows(table: Table, first_cited: int, end: int) -> str:
    """Show the table around the rows from `first_cited` up to the offset `end`."""
    top = max(0, first_cited - _ROWS_BEFORE)
    numbers = range(top, min(len(table.rows), top + _MAX_ROWS))

    def render_row(number: int) -> str:
        is_cited = number >= first_cited and table.row_starts[number] < end
        cells = "".join(f"<td>{escape(each)}</td>" for each in table.cells(number)[:_MAX_COLUMNS])
        opening = '<tr class="cited" aria-current="true">' if is_cited else "<tr>"
        return f'{opening}<th scope="row">{number + 1:,}</th>{cells}</tr>'

    head = "".join(f"<th>{escape(each)}</th>" for each in ["Row", *table.headers[:_MAX_COLUMNS]])
    extent = f"Rows {top + 1:,} to {numbers.stop:,} of {len(table.rows):,}"
    return (
        f'<div class="status">{escape(" · ".join(filter(None, [table.caption, extent])))}</div>'
        f'<div class="grid" tabindex="0" role="region" aria-label="The table">'
        f"<table><thead><tr>{head}</tr></thead>"
        f"<tbody>{''.join(map(render_row, numbers))}</tbody></table></div>"
    )


def _marked(text: str, first: int, start: int, end: int, last: int) -> str:
    mark = f"<mark>{escape(text[start:end])}</mark>" if start < end else ""
    return escape(text[first:start]) + mark + escape(text[end:last])
