"""Checks an answer against the text: each sentence's numbers, its meaning and its words."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from chatcore.documents.places import row_at
from chatcore.llm.encoders import Encoders, Entailment, similarities
from chatcore.qa.claims import Claim, claims_of, is_negative
from chatcore.qa.numbers import agrees_in_numbers
from chatcore.qa.quotes import find_quotes
from chatcore.retrieval.passages import Passage
from chatcore.retrieval.query import Query
from chatcore.retrieval.search import Index
from chatcore.retrieval.terms import terms_of
from chatcore.text import one_line

MAX_CLAIMS = 20
_MAX_CANDIDATES = 2
# If no place holds this share of a question's words, the documents are about something else.
_LEAST_COVERAGE = 0.36
_AMPLE_COVERAGE = 0.5  # With more, a passage bears on the question whatever the reranker says.
# A passage backs a claim if it holds this share of the words that the claim adds to the question.
_LEAST_OVERLAP = 0.5
_LEAST_COSINE = 0.5  # This takes the place of shared words where the languages differ.
_NO_CLAIM = frozenset(terms_of("yes answer document text passage according states says mentions"))


class Support(NamedTuple):
    """These become the fields of the same names in the answer's Evidence."""

    sources: tuple[Passage, ...]
    is_supported: bool  # If not, the sources are only the closest passages.
    false_quotes: tuple[str, ...] = ()
    citations: tuple[tuple[int, int], ...] = ()
    is_declined: bool = False


class _Verdict(NamedTuple):
    source: Passage | None  # This passage backs the claim.
    is_refuted: bool = False


def check_answer(
    index: Index,
    query: Query,
    excerpts: Sequence[Passage],
    answer: str,
    encoders: Encoders | None = None,
    is_hurried: Callable[[], bool] = lambda: False,
) -> Support:
    """An answer is supported if its first claim is backed, and none is refuted.

    Once `is_hurried`, as after a stop, the rest is checked by words alone.
    """
    quoted = find_quotes(index, answer)
    false_quotes = tuple(quote for quote, found in quoted.items() if not found)
    claims = claims_of(answer, query.text)[:MAX_CLAIMS]
    if claims and claims[0].declines:
        return Support(tuple(excerpts), False, false_quotes, is_declined=True)
    check = _Check(index, query, excerpts, encoders)
    if not check.is_answerable():
        return Support(tuple(excerpts), False, false_quotes)
    claims = [claim for claim in claims if not claim.declines]
    by_words = check._replace(encoders=None)
    verdicts = [(by_words if is_hurried() else check).verdict(claim) for claim in claims]
    backed = [
        (claim.end, it.source) for claim, it in zip(claims, verdicts, strict=True) if it.source
    ]
    # The answer to a question is in its first sentence, but a summary's is in all.
    is_backed = bool(backed) and (
        verdicts[0].source if query.terms else 2 * len(backed) >= len(claims)
    )
    if not is_backed or any(each.is_refuted for each in verdicts):
        return Support(tuple(excerpts) or tuple(dict(backed).values()), False, false_quotes)
    sources = list(dict.fromkeys([*(source for _, source in backed), *excerpts]))
    sources += (
        it for it in quoted.values() if it and not any(_overlap(it, each) for each in sources)
    )
    citations = dict.fromkeys((end, sources.index(source)) for end, source in backed)
    return Support(tuple(sources), True, false_quotes, tuple(citations))


class _Check(NamedTuple):
    documents: Index
    query: Query
    excerpts: Sequence[Passage]
    encoders: Encoders | None

    def is_answerable(self) -> bool:
        """Whether any passage bears on the question. A true sentence may be beside the point."""
        index, query = self.documents, self.query
        if not query.terms or query.leans_back:
            return True
        coverage = index.coverage(query.terms)
        if not self.encoders or not self.excerpts or round(coverage, 3) > _AMPLE_COVERAGE:
            return coverage >= _LEAST_COVERAGE or query.follows_up
        if index.is_foreign(query.text):
            return max(self._cosines(query.text, self.excerpts)) >= _LEAST_COSINE - 0.1
        spans = [*self.excerpts, *(index.around(each, 1, 1) for each in self.excerpts)]
        return max(self.encoders.relevance(query.text, map(index.in_context, spans))) >= 0

    def verdict(self, claim: Claim) -> _Verdict:
        index, terms = self.documents, terms_of(claim.text)
        added = index.rarities(set(terms) - set(self.query.terms) - _NO_CLAIM)
        weights = dict.fromkeys(self.query.terms, 0.5) | dict.fromkeys(added, 1.0)
        candidates = list(dict.fromkeys([*self.excerpts, *index.search(weights, 3)]))
        is_foreign = bool(self.encoders) and index.is_foreign(claim.text)
        rarities = index.rarities(terms)
        closeness = [self._share(each, rarities) + self._share(each, added) for each in candidates]
        if is_foreign and candidates:
            closeness = self._cosines(claim.text, candidates)
        ranked = sorted(zip(closeness, candidates, strict=True), key=lambda each: -each[0])
        best = [passage for _, passage in ranked[:_MAX_CANDIDATES]]
        if not best:
            return _Verdict(None)
        is_on_subject = self._share(best[0], rarities) >= _LEAST_OVERLAP
        if not self._has_known_numbers(claim, [*best, *self.excerpts]):
            return _Verdict(None, is_refuted=is_on_subject)
        around = index.around(best[0], 2, 2)
        has_words = not added or self._share(around, added) >= _LEAST_OVERLAP
        if not self.encoders:
            # Without a model for meaning, a negation on one side alone is all that can be seen.
            is_opposed = (is_negative(claim.text) != claim.is_denied) != is_negative(
                index.text(best[0])
            )
            is_refuted = is_opposed and is_on_subject and (claim.is_polar or not added)
            return _Verdict(best[0] if has_words and not is_refuted else None, is_refuted)
        is_close = ranked[0][0] >= _LEAST_COSINE if is_foreign else has_words
        return self._by_meaning(claim, best, is_close, is_on_subject)

    def _by_meaning(
        self, claim: Claim, best: list[Passage], is_close: bool, is_on_subject: bool
    ) -> _Verdict:
        """The entailment model is sure of single sentences, so it sees their neighbours only after them."""
        assert self.encoders
        index, hypothesis = self.documents, self._hypothesis(claim)
        chances: list[Entailment] = []
        for source, span in [*zip(best, best, strict=True), (best[0], index.around(best[0], 1, 1))]:
            (found,) = self.encoders.entailment([(self._premise(span), hypothesis)])
            chances.append(Entailment(*found[::-1]) if claim.is_denied else found)
            if chances[0].contradicted > 0.5 and (
                claim.is_polar or is_negative(claim.text) != is_negative(index.text(best[0]))
            ):
                break
            if chances[-1].entailed > 0.5:
                return _Verdict(source)
        # It takes a sentence on another subject for a contradiction too, so the words must be close.
        if chances[0].contradicted > 0.5 and (is_on_subject or claim.is_polar):
            return _Verdict(None, is_refuted=True)
        return _Verdict(best[0] if is_close and not claim.is_polar else None)

    def _hypothesis(self, claim: Claim) -> str:
        """A few words, such as "18 euros", claim nothing without their question."""
        is_fragment = not claim.is_polar and set(terms_of(claim.text)).isdisjoint(self.query.terms)
        return (
            f"{self.query.own_text} {claim.text}"
            if is_fragment and len(claim.text) < 40
            else claim.text
        )

    def _premise(self, span: Passage) -> str:
        index = self.documents
        is_row = row_at(index.documents[span.document_id].document, span.start)
        return index.in_context(span) if is_row else one_line(index.text(span))

    def _has_known_numbers(self, claim: Claim, passages: list[Passage]) -> bool:
        index = self.documents
        texts = [
            index.text(index.around(each, 1, 1)) + " | " + index.in_context(each)
            for each in passages
        ]
        # A "yes" to "Is the rent 500?" claims that number, which any other answer only repeats.
        known = " | ".join(texts if claim.is_polar else [self.query.text, *texts])
        return claim.is_denied or agrees_in_numbers(claim.text, known, index.text(passages[0]))

    def _share(self, passage: Passage, rarities: dict[str, float]) -> float:
        held = set(terms_of(self.documents.in_context(passage)))
        total = math.fsum(rarities.values()) or 1
        return math.fsum(rarity for term, rarity in rarities.items() if term in held) / total

    def _cosines(self, text: str, passages: Sequence[Passage]) -> list[float]:
        assert self.encoders
        vectors = self.encoders.embed([text, *map(self.documents.in_context, passages)])
        return similarities(vectors[1:], vectors[0]).tolist()


def _overlap(first: Passage, second: Passage) -> bool:
    is_same_document = first.document_id == second.document_id
    return is_same_document and first.start < second.end and second.start < first.end
