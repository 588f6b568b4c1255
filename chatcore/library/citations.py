"""An answer's evidence with the names and places that people know."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from chatcore.qa.evidence import Evidence
from chatcore.retrieval.passages import Passage, joined
from chatcore.text import counted

UNSUPPORTED = "Nothing found in the document supports this answer."
DECLINED = "The document does not seem to tell."
UNCONFIRMED = "Some of these answers could not be confirmed in their files."
DOUBTFUL_QUERY = "This may not be what was asked for. Check the working."
FROM_EXCERPTS = "Answered from excerpts alone, while the document was still being read."
Verdict = Literal["supported", "unsupported", "declined"]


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
    marks: list[
        tuple[int, int]
    ]  # Each pairs a place in the answer with its source's number, from 1.
    verdict: Verdict | None = None  # It is None where the answer was not checked.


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
    elif evidence.mode == "parts":
        num_done = sum(section[0] in evidence.given for section in evidence.sections)
        covered = "; ".join(f"{each.name}, {each.place}" for each in cite(joined(evidence.given)))
        scope = f"It covers {num_done:,} of {counted(len(evidence.sections), 'part')}"
        scope += f": {covered}." if covered else "."
    elif evidence.mode == "each":
        scope = "Each file was asked by itself, from its best passages."
    is_doubtful = evidence.is_supported is False
    doubt = {"each": UNCONFIRMED, "computed": DOUBTFUL_QUERY}.get(evidence.mode, UNSUPPORTED)
    warnings = [DECLINED if evidence.is_declined else doubt] if is_doubtful else []
    warnings += [f"“{evidence.missing}” is not found in the documents."] if evidence.missing else []
    warnings += [f"This quote is not in the document: “{quote}”" for quote in evidence.false_quotes]
    is_closest = is_doubtful and evidence.mode not in ("each", "computed")
    sources = cite(evidence.sources)
    numbers = {each.passage: number for number, each in reversed(list(enumerate(sources, 1)))}
    cited = ((end, numbers.get(evidence.sources[index])) for end, index in evidence.citations)
    marks = [(end, number) for end, number in cited if number]
    heading = "Closest passages" if is_closest else "Sources"
    verdict: Verdict | None = "supported" if evidence.is_supported else None
    if is_doubtful:
        verdict = "declined" if evidence.is_declined else "unsupported"
    return CitedEvidence(scope, warnings, heading, sources, given, notes, marks, verdict)
