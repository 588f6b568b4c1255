"""Finds the passages of some documents that bear on a question, by BM25 or by vectors."""

from __future__ import annotations

import math
import re
import threading
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from chatcore.documents.document import Document
from chatcore.documents.places import in_context
from chatcore.llm.encoders import Vectors
from chatcore.retrieval.passages import Passage, split_passages
from chatcore.retrieval.terms import STOP_WORDS, terms_of
from chatcore.retrieval.vectors import PassageVectors

Scores = NDArray[np.float32]
Counts = NDArray[np.int32]
# BM25's parameters are low because sentences are short, so repeats and length say little.
_K1, _B = 0.6, 0.4
# A sentence says "he" for a name that stood just before, so a word counts a little from nearby.
_NEARBY = {-3: 0.35, -2: 0.45, -1: 0.55, 1: 0.4, 2: 0.3}
_FORM_BONUS = 1.2  # This is about half of what a rare word scores.
_NAME_BONUS = 1.5  # Each passage of a file gets this for a word of the file's name.
_CAPTION_BONUS = 1.0  # A row gets this for a word of its table's numbered caption or its headers.
_WORD = re.compile(r"[^\W\d_]{2,}")
_SAMPLE_CHARACTERS = 20_000
_NUM_COMMON_WORDS = 40
_NAME_CHARACTERS = 60
_MAX_SAMPLED_DOCUMENTS = 20


class DocumentIndex:
    """The inverted index of one document. It holds counts, which no other document changes."""

    def __init__(self, document_id: str, document: Document) -> None:
        self.document_id = document_id
        self.document = document
        self.name_words = re.sub("[_/-]+", " ", document.name.rpartition(".")[0] or document.name)
        self.name_terms = frozenset(terms_of(self.name_words))
        self.vectors: PassageVectors | None = None
        self.is_embedded = threading.Event()  # It is clear only while vectors are being made.
        self.is_embedded.set()
        text = document.text
        rows = (
            row for it in document.tables for row in zip(it.row_starts, it.row_ends, strict=True)
        )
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

    @cached_property
    def common_words(self) -> frozenset[str]:
        words = _WORD.findall(self.document.text[:_SAMPLE_CHARACTERS].lower())
        return frozenset(word for word, _ in Counter(words).most_common(_NUM_COMMON_WORDS))

    @cached_property
    def captioned_rows(self) -> list[tuple[range, frozenset[str]]]:
        """Pair the numbers of each table's rows with the terms that say what their figures are."""
        return [
            (
                self.numbers_in(Passage(self.document_id, each.row_starts[0], each.row_ends[-1])),
                frozenset(terms_of(" ".join([each.title, *each.headers]))),
            )
            for each in self.document.tables
            if each.title and each.rows
        ]

    def in_context(self, passage: Passage) -> str:
        return in_context(self.document, passage.start, passage.end)

    def numbers_in(self, span: Passage) -> range:
        """The numbers of the passages that overlap a span."""
        first = bisect_right(self.passages, span.start, key=attrgetter("end"))
        return range(first, bisect_left(self.passages, span.end, key=attrgetter("start")))

    def postings(self, term: str) -> tuple[Counts, Counts]:
        """The numbers of the passages that hold a known term, and how often each does."""
        found = slice(*self._starts[self.term_ids[term] :][:2])
        return self._rows[found], self._counts[found]


class Index:
    """Searches several documents as one. It is cheap to make, since each has its own index."""

    def __init__(self, documents: Iterable[DocumentIndex]) -> None:
        self.documents = {each.document_id: each for each in documents}
        self.texts = {key: each.document.text for key, each in self.documents.items()}
        self.spans: Sequence[Passage] = ()  # If there are any, only these are searched.

    @cached_property
    def passages(self) -> list[Passage]:
        return [passage for each in self.documents.values() for passage in each.passages]

    def within(self, spans: Sequence[Passage]) -> Index:
        if not spans:
            return self
        narrowed = Index(self.documents[span.document_id] for span in spans)
        narrowed.spans = spans
        return narrowed

    def text(self, passage: Passage) -> str:
        return self.texts[passage.document_id][passage.start : passage.end]

    def in_context(self, passage: Passage) -> str:
        return self.documents[passage.document_id].in_context(passage)

    def with_file_name(self, passage: Passage) -> str:
        """Among several files, a passage such as a date says nothing of whose it is."""
        name = self.documents[passage.document_id].name_words[-_NAME_CHARACTERS:]
        return f"{name}: " * (len(self.documents) > 1) + self.in_context(passage)

    def around(self, passage: Passage, before: int, after: int) -> Passage:
        """Widen a span by so many passages on each side."""
        document = self.documents[passage.document_id]
        if not (numbers := document.numbers_in(passage)):
            return passage
        wider = document.passages[max(0, numbers.start - before) : numbers.stop + after]
        return Passage(passage.document_id, wider[0].start, wider[-1].end)

    def opening(self, limit: int) -> list[Passage]:
        return [self.passages[number] for number in np.flatnonzero(self._is_searched)[:limit]]

    def search(
        self, weights: Mapping[str, float], limit: int, form: re.Pattern[str] | None = None
    ) -> list[Passage]:
        """Return the best passages that hold one of the terms.

        Those that hold something of the answer's `form` are preferred.
        """
        total = np.zeros(len(self.passages), np.float32)
        holds_term = np.zeros(len(self.passages), bool)
        for term, weight in weights.items():
            if (scores := self._scores(term)).any():
                total += weight * self._with_nearby(scores)
                holds_term |= scores > 0
        for start, each in self._with_starts():
            if named := each.name_terms & weights.keys():
                total[start : start + len(each.passages)] += _NAME_BONUS * len(named)
            for rows, terms in each.captioned_rows:
                weight = sum(weights[term] for term in terms & weights.keys())
                total[start + rows.start : start + rows.stop] += _CAPTION_BONUS * weight
        return self._best(total * holds_term, limit, form)

    def nearest(self, vector: Vectors, limit: int) -> list[Passage]:
        """Return the passages closest in meaning, of the documents that have their vectors yet."""
        closeness = np.zeros(len(self.passages), np.float32)
        for start, each in self._with_starts():
            if vectors := each.vectors:
                closeness[start + vectors.numbers] = 1 + vectors.cosines(vector)
        return self._best(closeness, limit)

    def share_known(self, terms: Sequence[str]) -> float:
        documents = self.documents.values()
        known = [any(term in each.term_ids for each in documents) for term in terms]
        return sum(known) / len(known) if known else 1.0

    def is_foreign(self, text: str) -> bool:
        """A text in another language has few of the documents' words, not even their commonest."""
        if self.share_known(terms_of(text)) >= 0.5:
            return False
        words = _WORD.findall(text.lower())
        sample = list(self.documents.values())[:_MAX_SAMPLED_DOCUMENTS]
        common = frozenset().union(*(each.common_words for each in sample))
        if len(common & STOP_WORDS) >= 3:  # A short English text lacks many of that language's.
            common |= STOP_WORDS
        return sum(word in common for word in words) <= len(words) / 4

    def coverage(self, terms: Iterable[str]) -> float:
        """The greatest share of these terms, by rarity, that stand at or near one passage."""
        rarities = self.rarities(terms)
        found = np.zeros(len(self.passages), np.float32)
        for term in rarities:
            found += rarities[term] * self._with_nearby(np.sign(self._scores(term)))
        return float(found.max()) / sum(rarities.values()) if rarities else 1.0

    def rarities(self, terms: Iterable[str]) -> dict[str, float]:
        def rarity(term: str) -> float:
            count = int(np.count_nonzero(self._scores(term)))
            return math.log(1 + len(self.passages) / max(count, 1))

        return {term: rarity(term) for term in dict.fromkeys(terms)}

    def _best(
        self, scores: Scores, limit: int, form: re.Pattern[str] | None = None
    ) -> list[Passage]:
        """A sentence that a document repeats counts once."""
        numbers = np.flatnonzero((scores > 0) & self._is_searched)
        if len(numbers) > (count := 5 * limit + 50):
            numbers = numbers[scores[numbers] >= np.partition(scores[numbers], -count)[-count]]
        hits: dict[tuple[str, str], tuple[Passage, float]] = {}
        for number in numbers[np.argsort(-scores[numbers], kind="stable")[:count]]:
            text = self.text(passage := self.passages[number])
            bonus = _FORM_BONUS if form and form.search(text) else 0
            hits.setdefault((passage.document_id, text), (passage, float(scores[number]) + bonus))
        return [passage for passage, _ in sorted(hits.values(), key=lambda hit: -hit[1])[:limit]]

    def _with_starts(self) -> Iterator[tuple[int, DocumentIndex]]:
        """Pair each document with the number that its first passage has among all."""
        starts = accumulate((len(each.passages) for each in self.documents.values()), initial=0)
        return zip(starts, self.documents.values(), strict=False)

    @cached_property
    def _is_searched(self) -> NDArray[np.bool_]:
        is_searched = np.full(len(self.passages), not self.spans)
        starts = {each.document_id: start for start, each in self._with_starts()}
        for span in self.spans:
            numbers = self.documents[span.document_id].numbers_in(span)
            is_searched[starts[span.document_id] :][numbers.start : numbers.stop] = True
        return is_searched

    @cached_property
    def _owners(self) -> Counts:
        """Each passage's document, by its number."""
        sizes = [len(each.passages) for each in self.documents.values()]
        return np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)

    @cached_property
    def _length_norms(self) -> NDArray[np.float64]:
        lengths = np.concatenate([each.lengths for each in self.documents.values()])
        return _K1 * (1 - _B + _B * lengths / lengths.mean())

    def _scores(self, term: str) -> Scores:
        """Each passage's score for the term, by Lucene's form of BM25."""
        scores = np.zeros(len(self.passages), np.float32)
        found = [
            (start, *each.postings(term))
            for start, each in self._with_starts()
            if term in each.term_ids
        ]
        if found:
            rows = np.concatenate([offset + rows for offset, rows, _ in found])
            counts = np.concatenate([counts for *_, counts in found])
            rarity = math.log(1 + (len(scores) - len(rows) + 0.5) / (len(rows) + 0.5))
            scores[rows] = rarity * counts / (counts + self._length_norms[rows])
        return scores

    def _with_nearby(self, scores: Scores) -> Scores:
        spread = scores.copy()
        for offset, share in _NEARBY.items():
            before, after = slice(None, -abs(offset)), slice(abs(offset), None)
            target, source = (after, before) if offset < 0 else (before, after)
            is_same_document = self._owners[target] == self._owners[source]
            np.maximum(
                spread[target], share * scores[source] * is_same_document, out=spread[target]
            )
        return spread
