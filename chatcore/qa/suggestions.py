"""First questions about a document, from its headings and its words. They cost no model time."""

from __future__ import annotations

import re
from collections import Counter
from itertools import pairwise

from chatcore.documents.document import Document
from chatcore.retrieval.terms import terms_of

_NUM_TOPICS = 3
_SAMPLE_CHARACTERS = 100_000
_MAX_TOPIC_CHARACTERS = 50
_NO_TOPIC = re.compile(
    r"(?:page|slide|sheet|chapter) |(?:contents|abstract|introduction|summary|references|notes)$",
    re.IGNORECASE,
)


def suggest_questions(
    document: Document, is_long: bool = False, is_among_others: bool = False
) -> list[str]:
    """A long document's summary takes minutes, so it is not suggested."""
    topics = _headings(document) or _frequent_phrases(document.text[:_SAMPLE_CHARACTERS])
    asked = "What do the documents say" if is_among_others else "What does it say"
    questions = [f"{asked} about “{each}”?" for each in topics]
    return questions if is_long else ["Summarise this document.", *questions]


def _headings(document: Document) -> list[str]:
    """Pick headings from all over the document, without its title."""
    labels = (re.sub(r"^[\d.]+\s+", "", place.label) for place in document.places if place.start)
    usable = [
        label
        for label in dict.fromkeys(labels)
        if len(label) <= _MAX_TOPIC_CHARACTERS and terms_of(label) and not _NO_TOPIC.match(label)
    ]
    return usable[:: max(1, len(usable) // _NUM_TOPICS)][:_NUM_TOPICS]


def _frequent_phrases(text: str) -> list[str]:
    """Find frequent pairs of words. No word is used in two of them."""
    counts: Counter[tuple[str, str]] = Counter()
    for run in re.findall(r"[^\W\d_]+(?: [^\W\d_]+)+", text):
        counts.update(pairwise(run.split()))
    topics: list[str] = []
    for pair, count in counts.most_common():
        if count < 2 or len(topics) == _NUM_TOPICS:
            break
        phrase, used = " ".join(pair), set(terms_of(" ".join(topics)))
        is_telling = all(len(word) > 3 and terms_of(word) for word in pair)
        if (
            is_telling
            and len(phrase) <= _MAX_TOPIC_CHARACTERS
            and used.isdisjoint(terms_of(phrase))
        ):
            topics.append(phrase)
    return topics
