"""The passages that go beside a question."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from chatcore.chat.assistant import Assistant
from chatcore.chat.corpus import Corpus
from chatcore.documents.passages import Passage
from chatcore.documents.places import table_header
from chatcore.documents.questions import Query
from chatcore.text import one_line

_NUM_EXCERPTS = 3
_MAX_EXCERPT_TOKENS = 300


def choose_excerpts(
    assistant: Assistant, corpus: Corpus, query: Query, place: list[Passage]
) -> list[Passage]:
    """The place that the question names, or else what search finds, the best first."""
    hits = [] if place else corpus.index.search(query.weights, _NUM_EXCERPTS, query.answer_form)
    return _within_limit(assistant, corpus, place or [hit.passage for hit in hits])


def opening_excerpts(assistant: Assistant, corpus: Corpus) -> list[Passage]:
    return _within_limit(assistant, corpus, corpus.index.passages[:_NUM_EXCERPTS])


def quote(corpus: Corpus, excerpts: Sequence[Passage]) -> list[str]:
    """With their documents' names where there are several, and rows below their header."""
    documents, lines = corpus.documents, []
    for document_id, start, end in excerpts:
        if document := documents.get(document_id):
            label = f"({document.name}) " if len(documents) > 1 else ""
            parts = table_header(document, start), document.text[start:end]
            lines.append(label + "\n".join(one_line(part) for part in parts if part))
    return lines


def named_place(corpus: Corpus, label: str) -> list[Passage]:
    """That page or slide, whole, of the first document that has it."""
    for document_id, document in corpus.documents.items():
        starts = [*(place.start for place in document.places), len(document.text)] if label else []
        for place, (start, end) in zip(document.places, pairwise(starts), strict=False):
            if place.label == label:
                return [Passage(document_id, start, start + len(document.text[start:end].rstrip()))]
    return []


def _within_limit(assistant: Assistant, corpus: Corpus, passages: list[Passage]) -> list[Passage]:
    room = min(_MAX_EXCERPT_TOKENS, assistant.engine.max_tokens // 8)
    counts = assistant.tokenizer.count([" ".join(quote(corpus, [each])) for each in passages])
    kept: list[Passage] = []
    for passage, count in zip(passages, counts, strict=True):
        if count > room and not kept:  # The best is cut rather than left out.
            length = max(1, (passage.end - passage.start) * room // count)
            text, end = corpus.documents[passage.document_id].text, passage.start + length
            space = text.rfind(" ", end - length // 2, end + 1)
            passage = passage._replace(end=end if space < 0 else space)
        if count <= room or not kept:
            kept.append(passage)
            room -= count
    return kept
