"""Finds where a text gives each field, and tells a value that stands there from one that was made up."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from chatcore.documents.document import Document
from chatcore.jobs.dates import iso_date
from chatcore.llm.encoders import Encoders
from chatcore.qa.numbers import numbers_in
from chatcore.retrieval.fusion import find_passages
from chatcore.retrieval.passages import Passage
from chatcore.retrieval.query import make_query
from chatcore.retrieval.search import DocumentIndex, Index
from chatcore.retrieval.terms import terms_of
from chatcore.retrieval.vectors import PassageVectors, to_bytes
from chatcore.text import letters_of, one_line

_PASSAGES_A_FIELD = 3
_OPENING_PASSAGES = 4  # A text's title, sender and date stand at its start, with no word for them.
_MAX_EMBEDDED = 2000
_MAX_OCCURRENCES = 3
_LEAST_COSINE = 0.3  # A passage that is further from a field's name is about something else.
_SURE = 0.9
_GENERIC = frozenset(terms_of("date number id value name"))
_DATE = re.compile(
    r"\b(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|(?:\d\d?\w{0,2} )?[A-Z][a-z]{2,8}\.?(?: \d\d?\w{0,2})?,? \d{4})\b"
)
_PAIR = re.compile(r"""[^\n,;|{}:]*[^\W\d]["']? ?: ?(?:[^\n,;|{}]|,\d)+""")


class Finding(NamedTuple):
    value: Any
    source: Passage | None = None


def as_words(name: str) -> str:
    return one_line(re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name)).lower()


class FieldSources:
    def __init__(self, text: str, encoders: Encoders | None) -> None:
        self._text = text
        self._document = DocumentIndex("", Document("", text))
        self._index = Index([self._document])
        self._encoders = encoders
        letters = letters_of(text[:1000])
        is_latin = 2 * len(re.findall("[A-Za-z]", letters)) >= len(letters)
        # The entailment model has learnt English, and makes some sense only of its relatives.
        self._entailer = encoders if is_latin else None

    def passages_for(self, subjects: list[str]) -> str:
        """Return the text's start, and the passages on each subject with their neighbours, in order."""
        self._embed()
        index = self._index
        found = [each for subject in subjects for each in self._search(subject)]
        wide = [*index.opening(_OPENING_PASSAGES), *(index.around(each, 1, 1) for each in found)]
        numbers = sorted({number for each in wide for number in self._document.numbers_in(each)})
        return "\n".join(index.text(self._document.passages[number]) for number in numbers)

    def find(self, name: str, value: object, is_date: bool) -> Finding:
        """The finding's value is None if the text does not give it for this field."""
        subject = as_words(name)
        if isinstance(value, bool):
            return self._find_truth(subject, value)
        found = self._dates_like(value) if is_date and isinstance(value, str) else []
        places = (found or list(self._occurrences(value)))[:_MAX_OCCURRENCES]
        # A name or a phrase says by itself what it is. A number or a date could be any field's.
        needs_meaning = is_date or not isinstance(value, str)
        for place in places:
            if not needs_meaning or self._is_about(subject, place):
                return Finding(value, self._index.around(place, 0, 0))
        return Finding(None)

    def _dates_like(self, value: str) -> list[Passage]:
        """A model may write a date in another form than the text's."""
        days: dict[str, list[Passage]] = {}
        for found in _DATE.finditer(self._text):
            with contextlib.suppress(ValueError):
                days.setdefault(iso_date(found[0]), []).append(Passage("", *found.span()))
        with contextlib.suppress(ValueError):
            return days.get(iso_date(value), [])
        return []

    def _occurrences(self, value: object) -> Iterator[Passage]:
        if isinstance(value, int | float):
            for number in numbers_in(self._text):
                if {abs(value), abs(value) / number.scale} & set(number.readings):
                    yield Passage("", number.start, number.start + len(number.text))
        elif words := re.findall(r"[^\W_]+", str(value)[:1000]):
            pattern = r"[\W_]{0,5}".join(words)
            found = list(re.finditer(rf"(?<![a-z\d]){pattern}", self._text, re.IGNORECASE))
            yield from (Passage("", *each.span()) for each in found)
            # A model may reword a phrase.
            terms = set(terms_of(str(value)))
            for passage in self._index.search(dict.fromkeys(terms, 1), 1) if not found else ():
                if 2 * len(terms.intersection(terms_of(self._index.text(passage)))) >= len(terms):
                    yield passage

    def _is_about(self, subject: str, place: Passage) -> bool:
        sentence = self._index.around(place, 0, 0)
        pairs = _PAIR.finditer(self._text, sentence.start, sentence.end)
        pair = next((each[0] for each in pairs if each.start() <= place.start < each.end()), "")
        premise = one_line(pair if len(pair) < 80 else "") or one_line(self._index.text(sentence))
        terms = set(terms_of(subject)) - _GENERIC
        if not self._entailer or not terms or terms.intersection(terms_of(premise)):
            return True
        claims = f"The {subject} is {self._index.text(place)}.", f"The {subject} is mentioned."
        stated, mentioned = self._entailer.entailment((premise, each) for each in claims)
        if stated.entailed > 0.5 and stated.entailed + mentioned.entailed > 1:
            return True
        # The sentence before may name the field, as a heading or a form's label does.
        before = self._text[self._index.around(place, 1, 0).start : sentence.start]
        return not pair and bool(terms.intersection(terms_of(before))) and not numbers_in(before)

    def _find_truth(self, subject: str, value: bool) -> Finding:
        """Where the entailment model is sure of a passage, it overrules the chat model."""
        subject = re.sub("^(?:is|has|are|was) ", "", subject)
        self._embed()
        found = self._search(subject)
        if not self._encoders or not found:
            return Finding(value, *found[:1])
        texts = [one_line(self._index.text(each)) for each in found]
        vectors, first = self._encoders.embed([subject, *texts]), terms_of(subject)[:1]
        related = [
            (passage, text)
            for passage, text, vector in zip(found, texts, vectors[1:], strict=True)
            if (vector * vectors[0]).sum() >= _LEAST_COSINE or set(first) & set(terms_of(text))
        ]
        if not related:
            return Finding(None)
        source, text = related[0]
        if self._entailer:
            (chances,) = self._entailer.entailment([(text, f"{subject}.")])
            # A passage that is merely near the subject, and decides nothing, gives no value.
            if max(chances) <= _SURE and not set(first) & set(terms_of(text)):
                return Finding(None)
            value = chances.entailed > _SURE or (value and chances.contradicted <= _SURE)
        return Finding(value, source)

    def _search(self, subject: str) -> list[Passage]:
        return find_passages(self._index, make_query(subject), _PASSAGES_A_FIELD, self._encoders)

    def _embed(self) -> None:
        passages = self._document.passages
        if self._encoders and not self._document.vectors and len(passages) <= _MAX_EMBEDDED:
            vectors = self._encoders.embed(map(self._index.text, passages))
            self._document.vectors = PassageVectors(list(range(len(passages))), to_bytes(vectors))
