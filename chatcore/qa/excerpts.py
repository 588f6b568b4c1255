"""The passages that go beside a question."""

from __future__ import annotations

from collections.abc import Sequence

from chatcore.documents.places import with_headers
from chatcore.llm.encoders import Encoders, Vectors
from chatcore.llm.prompter import Prompter
from chatcore.qa.corpus import Corpus
from chatcore.retrieval.fusion import find_passages
from chatcore.retrieval.passages import Passage
from chatcore.retrieval.query import Query
from chatcore.retrieval.search import Index
from chatcore.text import one_line

_NUM_EXCERPTS = 3
_MAX_EXCERPT_TOKENS = 300


def choose_excerpts(
    prompter: Prompter,
    corpus: Corpus,
    index: Index,
    query: Query,
    encoders: Encoders | None,
    vector: Vectors | None,
) -> list[Passage]:
    """Take what search finds, the best first, or else the start of the place that is named."""
    has_subject = query.terms or not index.spans or query.leans_back
    found = find_passages(index, query, _NUM_EXCERPTS, encoders, vector) if has_subject else []
    return _within_limit(prompter, corpus, found or list(index.spans[:_NUM_EXCERPTS]))


def opening_excerpts(prompter: Prompter, corpus: Corpus, named: Sequence[Passage]) -> list[Passage]:
    return _within_limit(prompter, corpus, list(named or corpus.index.passages)[:_NUM_EXCERPTS])


def quote(corpus: Corpus, excerpts: Sequence[Passage], is_named: bool = True) -> list[str]:
    """Name each excerpt's document if there are several, and put a row below its header."""
    documents, lines = corpus.documents, []
    for document_id, start, end in excerpts:
        if document := documents.get(document_id):
            label = f"({document.name}) " if is_named and len(documents) > 1 else ""
            parts = with_headers(document, start, end)
            lines.append(label + "\n".join(one_line(part) for part in parts if part))
    return lines


def _within_limit(prompter: Prompter, corpus: Corpus, passages: list[Passage]) -> list[Passage]:
    room = min(_MAX_EXCERPT_TOKENS, prompter.limits.max_tokens // 8)
    counts = prompter.tokenizer.count([" ".join(quote(corpus, [each])) for each in passages])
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
