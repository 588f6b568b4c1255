"""What stands under an answer, as HTML: its verdict, and the passages behind it."""

from __future__ import annotations

import re
from collections.abc import Callable
from html import escape

from chatcore.library.citations import Citation, CitedEvidence
from chatcore.retrieval.passages import Passage
from chatcore.text import one_line
from chatcore_ui.web.elements import icon, line, link, opens

_MAX_HOVER_CHARACTERS = 500
# Markdown takes this rare dash for punctuation, so emphasis before it still closes.
_MARK = "\u2e3b"
_SUPPORTED = "Supported by the document."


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
        text = one_line(source.text)
        quote = escape(text[:_MAX_HOVER_CHARACTERS] + "…" * (len(text) > _MAX_HOVER_CHARACTERS))
        told = f'aria-label="Source {found[1]}: {where}" data-where="{where}" data-quote="{quote}"'
        return f'<sup class="citation" {opens(source.passage)} {told}>{found[1]}</sup>'

    return re.sub(rf"<[^>]*>|{_MARK}(\d+){_MARK}", as_link, render(answer)).replace(_MARK, "")


def render_evidence(cited: CitedEvidence) -> str:
    html, warnings = "", cited.warnings
    if cited.verdict:
        # Each verdict has a shape and words of its own, since not everybody can tell colours apart.
        text, *warnings = [_SUPPORTED, *warnings] if cited.verdict == "supported" else warnings
        html = f'<div class="verdict {cited.verdict}">{icon(cited.verdict)}{escape(text)}</div>'
    html += "".join(line("doubt", text) for text in warnings)
    if cited.sources:
        best, *rest = (
            _quote(each.passage, each, each.text, "source", number if cited.marks else 0)
            for number, each in enumerate(cited.sources, 1)
        )
        more = (
            f"<details><summary>{len(rest)} more</summary>{''.join(rest)}</details>" if rest else ""
        )
        heading = "" if cited.verdict == "supported" else line("status", cited.heading)
        html += f'<div class="sources">{heading}{best}{more}</div>'
    if cited.notes:
        notes = "".join(
            _quote(each.passage._replace(end=each.passage.start), each, note, "note")
            for each, note in cited.notes
        )
        html += f'<details class="notes"><summary>Section by section</summary>{notes}</details>'
    return html + (f'<div class="scope">{escape(cited.scope)}</div>' if cited.scope else "")


def _quote(target: Passage, citation: Citation, text: str, css_class: str, number: int = 0) -> str:
    names = ", ".join(filter(None, [citation.name, citation.place, citation.section]))
    numbered = f' data-number="{number}"' if number else ""
    where = f'<div class="where"{numbered}>{escape(names)}</div>'
    return link(target, css_class, f'{where}<div class="quote" dir="auto">{escape(text)}</div>')
