"""An answer's evidence with the names and places that people know."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from chatcore.qa.evidence import Evidence
from chatcore.retrieval.passages import Passage

UNSUPPORTED = "Nothing found in the document supports this answer."
FROM_EXCERPTS = "Answered from excerpts alone, while the document was still being read."


class Citation(NamedTuple):
    passage: Passage
    name: str
    place: str
    page: int  # It is 0 outside a PDF.
    text: str
    section: str = ""  # This is the heading above it in a PDF.


class CitedEvidence(NamedTuple):
    scope: str  # It says what the model was given, unless that was everything.
    warnings: list[str]
    heading: str
    sources: list[Citation]
    given: list[Citation]
    notes: list[tuple[Citation, str]]  # A summary has one for each section.


def describe_evidence(
    cite: Callable[[Sequence[Passage]], list[Citation]], evidence: Evidence
) -> CitedEvidence:
    given = cite(evidence.given)
    notes = [
        (citation, note)
        for section, note in zip(evidence.sections, evidence.notes, strict=False)
        for citation in (cite(section[:1]) if note else ())
    ]
    scope = ""
    if evidence.mode == "excerpts":
        scope = FROM_EXCERPTS
    elif evidence.mode == "section" and given:
        parts = "; ".join(f"{each.name}, {each.place}" for each in given)
        scope = f"The model was given {parts}, with excerpts from all of the text."
    elif evidence.mode == "summary":
        scope = f"From notes on {len(notes)} of {len(evidence.sections)} sections."
    is_doubtful = evidence.is_supported is False
    warnings = [UNSUPPORTED] if is_doubtful else []
    warnings += [f"This quote is not in the document: “{quote}”" for quote in evidence.false_quotes]
    heading = "Closest passages" if is_doubtful else "Sources"
    return CitedEvidence(scope, warnings, heading, cite(evidence.sources), given, notes)
