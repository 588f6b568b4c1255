"""Settles a yes-or-no question by entailment, since small chat models stumble over negations."""

from __future__ import annotations

from collections.abc import Sequence

from chatcore.documents.places import row_at
from chatcore.llm.encoders import Encoders
from chatcore.qa.claims import as_statement, is_polar
from chatcore.qa.numbers import numbers_in
from chatcore.retrieval.passages import Passage
from chatcore.retrieval.query import Query
from chatcore.retrieval.search import Index
from chatcore.text import one_line

_LEAST_CHANCE = 0.9
_MAX_CHARACTERS = 400  # A longer passage would hold up the first word for half a second.
# The reranker gives a denial in other words about -3, and one of something else about -8.
_LEAST_RELEVANCE_OF_DENIAL = -5


def settle(index: Index, query: Query, excerpts: Sequence[Passage], encoders: Encoders) -> str:
    """Return the word with which the answer must begin, or nothing to leave it to the chat model."""
    if not excerpts or query.leans_back or not is_polar(query.own_text):
        return ""
    if not (premise := _premise(index, best := excerpts[0])):
        return ""
    # The entailment model also calls it a contradiction when a sentence is about something else.
    if encoders.relevance(query.text, [index.in_context(best)])[0] < 0:
        return ""
    (found,) = encoders.entailment([(premise, as_statement(query.own_text))])
    if found.entailed > _LEAST_CHANCE:
        return "Yes,"
    return "No," if found.contradicted > _LEAST_CHANCE else ""


def settle_for_file(
    index: Index, question: str, excerpts: Sequence[Passage], encoders: Encoders
) -> tuple[str, Passage] | None:
    """Return "yes" or "no", and the passage that says so, or None to leave it to the chat model.

    It decides more readily than `settle`, since a chat model that has only excerpts mostly declines.
    """
    # The entailment model knows only English, and cannot compare numbers.
    if not is_polar(question) or numbers_in(question) or index.is_foreign(question):
        return None
    premises = {each: text for each in excerpts if (text := _premise(index, each))}
    if not premises:
        return None
    scores = encoders.relevance(question, map(index.in_context, premises))
    for relevance, passage in sorted(zip(scores, premises, strict=True), reverse=True):
        (found,) = encoders.entailment([(premises[passage], as_statement(question))])
        if found.entailed > _LEAST_CHANCE:
            return "yes", passage
        if found.contradicted > _LEAST_CHANCE and relevance > _LEAST_RELEVANCE_OF_DENIAL:
            return "no", passage
    return None


def _premise(index: Index, passage: Passage) -> str:
    """It is empty for a long passage, and for a table's row, which is no sentence."""
    text, document = one_line(index.text(passage)), index.documents[passage.document_id].document
    return "" if len(text) > _MAX_CHARACTERS or row_at(document, passage.start) else text
