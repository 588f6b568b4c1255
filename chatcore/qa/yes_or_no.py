"""Settles a yes-or-no question by entailment, since small chat models stumble over negations."""

from __future__ import annotations

from collections.abc import Sequence

from chatcore.documents.places import row_at
from chatcore.llm.encoders import Encoders
from chatcore.qa.claims import as_statement, is_polar
from chatcore.retrieval.passages import Passage
from chatcore.retrieval.query import Query
from chatcore.retrieval.search import Index
from chatcore.text import one_line

_LEAST_CHANCE = 0.9
_MAX_CHARACTERS = 400  # A longer passage would hold up the first word for half a second.


def settle(index: Index, query: Query, excerpts: Sequence[Passage], encoders: Encoders) -> str:
    """Return the word with which the answer must begin, or nothing to leave it to the chat model."""
    if not excerpts or query.leans_back or not is_polar(query.own_text):
        return ""
    premise = one_line(index.text(best := excerpts[0]))
    if len(premise) > _MAX_CHARACTERS or row_at(
        index.documents[best.document_id].document, best.start
    ):
        return ""
    # The entailment model also calls it a contradiction when a sentence is about something else.
    if encoders.relevance(query.text, [index.in_context(best)])[0] < 0:
        return ""
    (found,) = encoders.entailment([(premise, as_statement(query.own_text))])
    if found.entailed > _LEAST_CHANCE:
        return "Yes,"
    return "No," if found.contradicted > _LEAST_CHANCE else ""
