"""What a document or a collection is, at a glance. None of it takes the model's time."""

from __future__ import annotations

from collections import Counter
from html import escape
from pathlib import PurePosixPath

from chatcore.documents.document import Document
from chatcore.documents.outline import outline_of
from chatcore.retrieval.passages import Passage
from chatcore.store.collections import Member
from chatcore.text import counted
from chatcore_ui.web.elements import line, link

_MAX_HEADINGS = 200
_MAX_OPEN_HEADINGS = 8
_MAX_PROBLEMS = 5


def render_overview(document_id: str, document: Document) -> str:
    outline = outline_of(document)
    headings = [
        f"<li>{link(Passage(document_id, it.start, it.start + 1), 'heading', escape(it.label))}</li>"
        for it in outline.headings[:_MAX_HEADINGS]
    ]
    rest = len(outline.headings) - len(headings)
    more = line("status", f"And {rest:,} more") if rest else ""
    is_open = " open" if len(headings) <= _MAX_OPEN_HEADINGS else ""
    summary = f"<summary>Outline: {counted(len(outline.headings), 'heading')}</summary>"
    return (
        f'<section class="overview"><h3 dir="auto">{escape(outline.title or document.name)}</h3>'
        + line("status", " · ".join([_kind(document.name), *outline.sizes]))
        + (line("lead", outline.lead) if outline.lead else "")
        + (
            f"<details{is_open}>{summary}<ul>{''.join(headings)}</ul>{more}</details>"
            if headings
            else ""
        )
        + (line("doubt", document.warning) if document.warning else "")
        + "</section>"
    )


def render_collection_overview(collection_id: str, name: str, members: list[Member]) -> str:
    kinds = Counter(_kind(each.name) for each in members if each.document_id)
    sizes = [counted(kinds.total(), "file"), *(f"{n:,} {kind}" for kind, n in kinds.most_common(5))]
    problems = [each.problem for each in members if each.problem]
    if (rest := len(problems) - _MAX_PROBLEMS) > 0:
        problems[_MAX_PROBLEMS:] = [f"{rest:,} more cannot be read."]
    return (
        f'<section class="overview"><h3 dir="auto">{escape(name)}</h3>'
        + line("status", " · ".join(sizes))
        + "".join(line("doubt", each) for each in problems)
        + f'<a href="library/{collection_id}">See its files</a></section>'
    )


def _kind(name: str) -> str:
    return PurePosixPath(name).suffix[1:6].upper() or "Text"
