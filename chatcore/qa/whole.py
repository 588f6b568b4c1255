"""Cuts what a summary, a quiz or a translation must cover into parts that each fit a prompt."""

from __future__ import annotations

from collections.abc import Sequence

from chatcore.documents.document import Document
from chatcore.llm.prompter import Prompter
from chatcore.qa.corpus import Context, Corpus
from chatcore.retrieval.passages import Passage
from chatcore.retrieval.sections import cut_sections

_PIECE_TOKENS = 300  # A small model leaves out sentences when it translates more at once.


def parts_of(corpus: Corpus, spans: Sequence[Passage]) -> list[Context]:
    """A context that the spans cover whole stays as it is, since its KV is cached."""
    if not spans:
        return list(corpus.contexts)
    parts = (
        tuple(
            Passage(key, max(start, span.start), min(end, span.end))
            for key, start, end in context
            for span in spans
            if span.document_id == key and span.start < end and start < span.end
        )
        for context in corpus.contexts
    )
    return [part for part in parts if part]


def pieces_of(prompter: Prompter, corpus: Corpus, parts: Sequence[Context]) -> list[Context]:
    limit = min(_PIECE_TOKENS, prompter.limits.max_tokens // 4)
    return [
        (Passage(span.document_id, span.start + start, span.start + end),)
        for part in parts
        for span in part
        for start, end, _ in cut_sections(
            Document("", corpus.index.text(span)), prompter.tokenizer.count, limit, limit
        )
    ]
