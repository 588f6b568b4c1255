"""What a question is searched by: its words, and those of the turn that it follows up."""

from __future__ import annotations

import re
from typing import NamedTuple

from chatcore.retrieval.terms import terms_of

_MAX_TERMS = 200
_MAX_EARLIER_CHARACTERS = 300
_REFERS_BACK = re.compile(
    r"^\W*(?:and|but|so|what about|how about|und|aber|et|mais|y|pero|e|ma)\s"
    r"|\b(?:that|this|those|these|it|them|then|there)\W*$"
    r"|\b(?:he|she|it(?! (?:possible|allowed|true)\b)|they|his|her|its|their|him|them)\b",
    re.IGNORECASE,
)
_YEAR = r"\b(?:1\d|20)\d\ds?\b"
# This maps what a question asks for to what such a thing looks like in a text.
_FORMS = {
    re.compile(
        r"^\W*when\b|\bwhen\W*$|\b(?:what|which) (?:year|date|day|month|century|time)", re.I
    ): re.compile(
        rf"{_YEAR}|\d[:./-]\d\d|\d ?[ap]\.?m\b|\b(?:century|ago|noon|[A-Z][a-z]+day|January|February"
        r"|March|April|May|June|July|August|September|October|November|December)\b"
    ),
    re.compile(r"\bhow (?:many|much|long|old|far|large|big)\b|\bpercent", re.I): re.compile(
        rf"\b(?!{_YEAR})\d|\b(?:one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve"
        r"|\w+teen|\w+[nrfxh]ty|hundred|thousand|million|half)\b"
    ),
}
# These words speak of the asking, not of the subject.
_ASKING = frozenset(
    terms_of(
        "document text file pdf article according mention say said tell explain describe please "
        "give list many much name called kind type happen else thanks thank hello hi ok"
    )
)
_COMPARING = frozenset(
    terms_of(
        "one highest lowest largest smallest biggest cheapest earliest latest longest shortest first "
        "last total average warum wieso pourquoi qué perché"
    )
)


class Query(NamedTuple):
    own_text: str
    text: str  # Where it cannot stand alone, the question that it refers to comes first.
    terms: list[str]  # These are the question's own.
    weights: dict[str, float]  # In a follow-up, the last turn's terms are here too.
    follows_up: bool
    answer_form: re.Pattern[str] | None = None

    @property
    def leans_back(self) -> bool:
        """Whether it needs the question before it to make sense."""
        return self.text != self.own_text


def make_query(question: str, earlier_question: str = "", earlier_answer: str = "") -> Query:
    previous_turn = f"{earlier_question} {earlier_answer}".strip()
    terms = _subject(question)
    weights = dict.fromkeys(terms, 1.0)
    # In any language, a question with hardly a word of its own leans on the one before.
    is_bare = len(terms) < 2 or (len(question) < 25 and not question.isascii())
    follows_up = bool(previous_turn) and (
        is_bare or (len(terms) < 5 and bool(_REFERS_BACK.search(question)))
    )
    if follows_up and (earlier := _subject(previous_turn)[:30]):
        # Together they weigh less than one word of the question, so that a new subject still wins.
        weights = dict.fromkeys(earlier, min(0.5, 0.9 / len(earlier))) | weights
    form = next((form for asks, form in _FORMS.items() if asks.search(question[:1000])), None)
    # A short question with a subject of its own, such as "What is the rent?", can stand alone.
    has_subject = any(not term.isdigit() and term not in _COMPARING for term in terms)
    leans_back = follows_up and (not has_subject or _REFERS_BACK.search(question))
    earlier_text = earlier_question[-_MAX_EARLIER_CHARACTERS:] if leans_back else ""
    return Query(
        question,
        f"{earlier_text} {question}" if earlier_text else question,
        terms,
        weights,
        follows_up,
        form,
    )


def _subject(text: str) -> list[str]:
    return [term for term in dict.fromkeys(terms_of(text)) if term not in _ASKING][:_MAX_TERMS]
