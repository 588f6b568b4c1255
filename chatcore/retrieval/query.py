"""What a question asks for: which words to search by, and whether it is about all of a document."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

from chatcore.retrieval.terms import terms_of

_MAX_TERMS = 200
_WHOLE = (
    r"(?:(?:the|this|these|that|my) )?(?:whole |entire )?"
    r"(?:it|this|(?:document|doc|text|file|pdf|article|paper|book|report|presentation|page)s?)\b"
)
_SUMMARY = re.compile(
    r"\bsummari[sz]e|\bsum (?:it |this )?up\b|\btl;?dr\b"
    r"|^(?:(?:please|can|could|you|i|need|want|give|write|make|provide|me|an?|the|short|brief|quick),? )*"
    r"(?:summary|overview|outline|synopsis)\b"
    r"|\b(?:main|key) (?:points|ideas|topics|themes|takeaways)\b"
    rf"|\bwhat(?:'s| is| are) {_WHOLE}(?: all)? about\b"
    r"|zusammenfass|\bfasse?\b.*\bzusammen\b|\brésume|\bun résumé|\bresum(?:en|ir|o)\b|\briassu"
    r"|\bresume (?:el|la|este|esta)\b|резюмир|перескаж|краткое содержание|لخص|ملخص"
    r"|总结|總結|摘要(?!的)|概括|要約|まとめて|요약",
    re.IGNORECASE,
)
_PART = re.compile(
    r"\b(?:summari[sz]e|summary of|overview of) "
    rf"(?:what|how|why|who|(?:chapter|section|page|slide) \d|(?!{_WHOLE})the (?!main|key)\w+ \w+\W*$)"
    rf"|\b(?:points|ideas|topics|themes|takeaways) (?:about|regarding|on) (?!{_WHOLE})\w",
    re.IGNORECASE,
)
_REFERS_BACK = re.compile(
    r"^\W*(?:and|but|so|what about|how about)\b|\b(?:that|this|those|these|it|them|then|there)\W*$"
    r"|\b(?:he|she|it|they|his|her|its|their|him|them)\b",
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
_COURTESY = re.compile(
    r"\W*(?:(?:thanks|thank you|very much|a lot|hello|hi|ok|okay|great|bye)\b\W*)+", re.IGNORECASE
)
_PAGES = re.compile(r"\b(page|slide)s? (\d{1,5})\b", re.IGNORECASE)
# These words speak of the asking, not of the subject.
_ASKING = frozenset(
    terms_of(
        "document text file pdf article according mention say said tell explain describe please "
        "give list many much name called kind type happen else thanks thank hello hi ok"
    )
)


class Query(NamedTuple):
    terms: list[str]  # These are the question's own.
    weights: dict[str, float]  # In a follow-up, the last turn's terms are here too.
    follows_up: bool
    answer_form: re.Pattern[str] | None = None
    place: str = ""  # This is the label of a page or slide that the question names.
    kind: Literal["question", "summary", "courtesy"] = "question"  # Only a question has terms.


def asks_for_summary(question: str) -> bool:
    return bool(_SUMMARY.search(question[:1000])) and not _PART.search(question[:1000])


def make_query(question: str, previous_turn: str = "") -> Query:
    if asks_for_summary(question):
        return Query([], {}, follows_up=False, kind="summary")
    if len(question) <= 100 and _COURTESY.fullmatch(question):
        return Query([], {}, follows_up=False, kind="courtesy")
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
    named = _PAGES.search(question[:1000])
    place = f"{named[1].lower()} {int(named[2])}" if named else ""
    return Query(terms, weights, follows_up, form, place)


def _subject(text: str) -> list[str]:
    return [term for term in dict.fromkeys(terms_of(text)) if term not in _ASKING][:_MAX_TERMS]
