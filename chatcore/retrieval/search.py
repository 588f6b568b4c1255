"""Finds the passages of some documents that bear on a question, by BM25."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from chatcore.retrieval.passages import Passage, split_passages
from chatcore.retrieval.terms import terms_of

Scores = NDArray[np.float32]
Counts = NDArray[np.int32]
# BM25's parameters are low because sentences are short, so repeats and length say little.
_K1, _B = 0.6, 0.4
# A sentence says "he" for a name that stood just before, so a word counts a little from nearby.
_NEARBY = {-3: 0.35, -2: 0.45, -1: 0.55, 1: 0.4, 2: 0.3}
_FORM_BONUS = 1.2  # This is about half of what a rare word scores.


class DocumentIndex:
    """The inverted index of one document. It holds counts, which no other document changes."""

    def __init__(self, document_id: str, text: str, rows: Iterable[tuple[int, int]] = ()) -> None:
        self.document_id = document_id
        self.text = text
        self.passages = [Passage(document_id, *span) for span in split_passages(text, rows)]
        ids = self.term_ids = {"": 0}
        terms = [
            [ids.setdefault(term, len(ids)) for term in terms_of(text[start:end])] or [0]
            for _, start, end in self.passages
        ]
        self.lengths = np.array([len(each) for each in terms], np.int32)
        # One number stands for a term and a passage, so that sorting groups the postings by term.
        flat = np.array([term for each in terms for term in each], np.int64)
        numbers = np.repeat(np.arange(len(terms)), self.lengths)
        pairs, counts = np.unique(flat << 32 | numbers, return_counts=True)
        self._rows, self._counts = (pairs & 0xFFFFFFFF).astype(np.int32), counts.astype(np.int32)
        self._starts = np.searchsorted(pairs >> 32, np.arange(len(ids) + 1))

    def postings(self, term: str) -> tuple[Counts, Counts]:
        """The numbers of the passages that hold a known term, and how often each does."""
        found = slice(*self._starts[self.term_ids[term] :][:2])
        return self._rows[found], self._counts[found]


class Index:
    """Searches several documents as one. It is cheap to make, since each has its own index."""

    def __init__(self, documents: Iterable[DocumentIndex]) -> None:
        self._documents = list(documents)
        self.texts = {each.document_id: each.text for each in self._documents}

    @cached_property
    def passages(self) -> list[Passage]:
        return [passage for each in self._documents for passage in each.passages]

    def text(self, passage: Passage) -> str:
        return self.texts[passage.document_id][passage.start : passage.end]

    def search(
        self, weights: Mapping[str, float], limit: int, form: re.Pattern[str] | None = None
    ) -> list[Passage]:
        """Return the best passages that hold one of the terms. A repeated sentence counts once.

        Those that hold something of the answer's `form` are preferred.
        """
        total = np.zeros(len(self.passages), np.float32)
        holds_term = np.zeros(len(self.passages), bool)
        for term, weight in weights.items():
            if (scores := self._scores(term)).any():
                total += weight * _with_nearby(scores)
                holds_term |= scores > 0
        total *= holds_term
        hits: dict[str, tuple[Passage, float]] = {}
        for index in np.argsort(-total, kind="stable")[: 20 * limit]:
            if total[index] > 0:
                text = self.text(passage := self.passages[index])
                bonus = _FORM_BONUS if form and form.search(text) else 0
                hits.setdefault(text, (passage, float(total[index]) + bonus))
        return [passage for passage, _ in sorted(hits.values(), key=lambda hit: -hit[1])[:limit]]

    def coverage(self, terms: Iterable[str]) -> float:
        """The greatest share of these terms, by rarity, that stand at or near one passage."""
        rarities = self.rarities(terms)
        found = np.zeros(len(self.passages), np.float32)
        for term in rarities:
            found += rarities[term] * _with_nearby((self._scores(term) > 0).astype(np.float32))
        return float(found.max()) / sum(rarities.values()) if rarities else 1.0

    def rarities(self, terms: Iterable[str]) -> dict[str, float]:
        def rarity(term: str) -> float:
            count = int(np.count_nonzero(self._scores(term)))
            return math.log(1 + len(self.passages) / max(count, 1))

        return {term: rarity(term) for term in dict.fromkeys(terms)}

    @cached_property
    def _length_norms(self) -> NDArray[np.float64]:
        lengths = np.concatenate([each.lengths for each in self._documents])
        return _K1 * (1 - _B + _B * lengths / lengths.mean())

    def _scores(self, term: str) -> Scores:
        """Each passage's score for the term, by Lucene's form of BM25."""
        scores = np.zeros(len(self.passages), np.float32)
        offsets = accumulate((len(each.passages) for each in self._documents), initial=0)
        found = [
            (offset, *each.postings(term))
            for offset, each in zip(offsets, self._documents, strict=False)
            if term in each.term_ids
        ]
        if found:
            rows = np.concatenate([offset + rows for offset, rows, _ in found])
            counts = np.concatenate([counts for *_, counts in found])
            rarity = math.log(1 + (len(scores) - len(rows) + 0.5) / (len(rows) + 0.5))
            scores[rows] = rarity * counts / (counts + self._length_norms[rows])
        return scores


def _with_nearby(scores: Scores) -> Scores:
    spread = scores.copy()
    for offset, share in _NEARBY.items():
        before, after = slice(None, -abs(offset)), slice(abs(offset), None)
        target, source = (after, before) if offset < 0 else (before, after)
        np.maximum(spread[target], share * scores[source], out=spread[target])
    return spread
