"""Checks an answer against the text. Only its words are compared: the model is never asked."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from chatcore.retrieval.passages import Passage, split_passages
from chatcore.retrieval.query import Query
from chatcore.retrieval.search import Index
from chatcore.retrieval.terms import terms_of

_MAX_SOURCES = 5
_MAX_CLAIMS = 20
# If no place holds this share of a question's words, the documents are about something else.
_LEAST_COVERAGE = 0.36
# A passage backs a claim if it holds this share of the words that the claim adds to the question.
_LEAST_OVERLAP = 0.5
_QUOTE = re.compile(r'"([^"\n]*)"|“([^”\n]*)”|«([^»\n]*)»|„([^“\n]*)“|「([^」\n]*)」')
_MIN_QUOTE_BYTES = 20
_MAX_QUOTE_CHARACTERS = 1000
_NO_CLAIM = frozenset(terms_of("yes answer document text passage according states says mentions"))


class Support(NamedTuple):
    """These become the fields of the same names in the answer's Evidence."""

    sources: tuple[Passage, ...]
    is_supported: bool  # If not, the sources are only the closest passages.
    false_quotes: tuple[str, ...]


def check_answer(index: Index, query: Query, excerpts: list[Passage], answer: str) -> Support:
    quoted = {quote: _find_quote(index, quote) for quote in _quotes(answer)}
    false_quotes = tuple(quote for quote, found in quoted.items() if not found)
    if index.coverage(query.terms) < _LEAST_COVERAGE and not (query.follows_up or query.place):
        return Support(tuple(excerpts), False, false_quotes)

    claims = [answer[start:end] for start, end in split_passages(answer)][:_MAX_CLAIMS]
    found = [_best_passage(index, query, excerpts, claim) for claim in claims]
    backing = [passage for passage in found if passage]
    sources = list(dict.fromkeys([*backing, *excerpts]))
    for passage in filter(None, quoted.values()):
        if not any(_overlap(passage, source) for source in sources[:_MAX_SOURCES]):
            sources.insert(0, passage)
    is_supported = bool(backing) and _has_only_known_numbers(index, query, answer)
    # The question's words count too, or one that the answer adds in passing would decide the order.
    rarities = index.rarities([*query.terms, *terms_of(answer)])
    ranked = sorted(sources[:_MAX_SOURCES], key=lambda each: -_rarity_held(index, each, rarities))
    return Support(tuple(ranked), is_supported, false_quotes)


def _rarity_held(index: Index, passage: Passage, rarities: dict[str, float]) -> float:
    held = set(terms_of(index.text(passage)))
    return math.fsum(rarity for term, rarity in rarities.items() if term in held)


def _best_passage(
    index: Index, query: Query, excerpts: list[Passage], claim: str
) -> Passage | None:
    """A claim with no word of its own, such as "Yes", rests on the best excerpt."""
    rarities = index.rarities(set(terms_of(claim)) - set(query.terms) - _NO_CLAIM)
    if not rarities:
        return excerpts[0] if excerpts else None

    def share(passage: Passage) -> float:
        return _rarity_held(index, passage, rarities) / math.fsum(rarities.values())

    hits = index.search(dict.fromkeys(query.terms, 0.5) | dict.fromkeys(rarities, 1.0), 3)
    for candidates in (excerpts, hits):
        best = max(candidates, key=share, default=None)
        if best and share(best) >= _LEAST_OVERLAP:
            return best
    return None


def _has_only_known_numbers(index: Index, query: Query, answer: str) -> bool:
    """Numbers of under three digits are exempt, since they may have been counted, or spelt out."""
    added = set(re.findall(r"\d{3,}", answer)) - {"000", *query.terms}
    return all(any(number in text for text in index.texts.values()) for number in added)


def _quotes(answer: str) -> list[str]:
    quotes = ("".join(groups).strip() for groups in _QUOTE.findall(answer))
    long = [q for q in quotes if len(q.encode()) >= _MIN_QUOTE_BYTES and re.search(r"\w", q)]
    return long[:_MAX_CLAIMS]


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


def _overlap(first: Passage, second: Passage) -> bool:
    is_same_document = first.document_id == second.document_id
    return is_same_document and first.start < second.end and second.start < first.end
