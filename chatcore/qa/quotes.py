"""Looks for an answer's quotations in its documents."""

from __future__ import annotations

import re

from chatcore.retrieval.passages import Passage
from chatcore.retrieval.search import Index

_QUOTE = re.compile(r'"([^"\n]*)"|“([^”\n]*)”|«([^»\n]*)»|„([^“\n]*)“|「([^」\n]*)」')
_MAX_QUOTES = 20
_MIN_QUOTE_BYTES = 20
_MAX_QUOTE_CHARACTERS = 1000


def find_quotes(index: Index, answer: str) -> dict[str, Passage | None]:
    quotes = ("".join(groups).strip() for groups in _QUOTE.findall(answer))
    long = [q for q in quotes if len(q.encode()) >= _MIN_QUOTE_BYTES and re.search(r"\w", q)]
    return {quote: _find_quote(index, quote) for quote in long[:_MAX_QUOTES]}


def _find_quote(index: Index, quote: str) -> Passage | None:
    """Case, white space and punctuation may differ, and an ellipsis may leave words out."""
    parts = (
        re.findall(r"\w+", part) for part in re.split(r"\.\.\.|…", quote[:_MAX_QUOTE_CHARACTERS])
    )
    pattern = r".{1,400}?".join(r"\W{0,20}".join(words) for words in parts if words)
    for document_id, text in index.texts.items():
        if pattern and (found := re.search(pattern, text, re.IGNORECASE | re.DOTALL)):
            return Passage(document_id, *found.span())
    return None
