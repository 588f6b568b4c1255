"""What stands under an answer, and the document pane that it opens, as HTML."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable
from html import escape

from chatcore.documents.document import Document
from chatcore.documents.places import describe, find_mentions, part_around
from chatcore.errors import DocumentError, RequestError
from chatcore.library.citations import Citation, CitedEvidence
from chatcore.library.library import Library
from chatcore.retrieval.passages import Passage, unwrap
from chatcore.text import counted
from chatcore_ui.web.elements import icon_button

_AROUND_MENTION = 50  # Characters
_MARK = (
    "\u2e3b"  # Markdown takes this rare dash for punctuation, so emphasis before it still closes.
)


def link(passage: Passage, css_class: str, html: str) -> str:
    return f'<div class="{css_class}" {_opens(passage)}>{html}</div>'


def _opens(passage: Passage) -> str:
    return 'data-action="passage" data-passage="{}-{}-{}" role="button" tabindex="0"'.format(
        *passage
    )


def parse_target(target: str) -> Passage:
    found = re.fullmatch(r"([0-9a-f]{32})-(\d{1,9})-(\d{1,9})", target)
    if not found:
        raise RequestError("There is no such passage.")
    return Passage(found[1], int(found[2]), int(found[3]))


def with_citations(render: Callable[[str], str], answer: str, cited: CitedEvidence | None) -> str:
    """Render the answer with a numbered link after each sentence that has a source."""
    if not cited or not cited.marks or _MARK in answer:
        return render(answer)
    sources = cited.sources
    for end, number in sorted(cited.marks, reverse=True):
        answer = f"{answer[:end]}{_MARK}{number}{_MARK}{answer[end:]}"

    def as_link(found: re.Match[str]) -> str:
        if not found[1]:  # A mark inside a tag, such as a link's title, is dropped.
            return re.sub(f"{_MARK}.*?{_MARK}", "", found[0])
        source = sources[int(found[1]) - 1]
        where = escape(f"{source.name}, {source.place}")
        return f'<sup class="citation" {_opens(source.passage)} title="{where}">{found[1]}</sup>'

    return re.sub(rf"<[^>]*>|{_MARK}(\d+){_MARK}", as_link, render(answer)).replace(_MARK, "")


def render_evidence(cited: CitedEvidence) -> str:
    html = "".join(f'<div class="doubt">{escape(text)}</div>' for text in cited.warnings)
    if cited.sources:
        best, *rest = (
            _quote(each.passage, each, each.text, "source", number if cited.marks else 0)
            for number, each in enumerate(cited.sources, 1)
        )
        more = (
            f"<details><summary>{len(rest)} more</summary>{''.join(rest)}</details>" if rest else ""
        )
        html += f'<div class="sources"><div class="status">{cited.heading}</div>{best}{more}</div>'
    if cited.notes:
        notes = "".join(
            _quote(each.passage._replace(end=each.passage.start), each, note, "note")
            for each, note in cited.notes
        )
        html += f'<details class="notes"><summary>Section by section</summary>{notes}</details>'
    return html + (f'<div class="scope">{escape(cited.scope)}</div>' if cited.scope else "")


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
    image = ""
    if picture:
        source = f"data:image/jpeg;base64,{base64.b64encode(picture.jpeg).decode()}"
        image = (
            '<div class="picture" data-action="zoom" role="button" tabindex="0" title="Zoom">'
            f'<img alt="{place}" data-top="{picture.highlight_top:.3f}" src="{source}"></div>'
        )
    return (
        f'<div class="pane" data-document="{document_id}">'
        f'<div class="bar"><div class="name">{escape(document.name)}, {place}</div>{buttons}'
        f"{icon_button('passage', 'close', 'Close')}</div>"
        f'<div class="sheet">{image}<div class="status">As the model sees it</div>'
        f'<div class="text" dir="auto">{shown}</div></div></div>'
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


def _quote(target: Passage, citation: Citation, text: str, css_class: str, number: int = 0) -> str:
    names = ", ".join(filter(None, [citation.name, citation.place, citation.section]))
    numbered = f' data-number="{number}"' if number else ""
    where = f'<div class="where"{numbered}>{escape(names)}</div>'
    return link(target, css_class, f'{where}<div class="quote" dir="auto">{escape(text)}</div>')


def _marked(text: str, first: int, start: int, end: int, last: int) -> str:
    mark = f"<mark>{escape(text[start:end])}</mark>" if start < end else ""
    return escape(text[first:start]) + mark + escape(text[end:last])
