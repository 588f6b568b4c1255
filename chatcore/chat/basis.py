"""An answer's grounding as people read it, for the page and the terminal alike."""

from __future__ import annotations

from typing import NamedTuple

from chatcore.chat.grounding import Grounding
from chatcore.chat.library import Citation, Library

UNSUPPORTED = "Nothing found in the document supports this answer."
FROM_EXCERPTS = "Answered from excerpts alone, while the document was still being read."


class Basis(NamedTuple):
    scope: str  # What the model was given, unless that was everything
    warnings: list[str]
    heading: str
    sources: list[Citation]
    given: list[Citation]
    notes: list[tuple[Citation, str]]  # On each section, in a summary


def explain(library: Library, grounding: Grounding) -> Basis:
    given = library.cite(grounding.given)
    notes = [
        (citation, note)
        for section, note in zip(grounding.sections, grounding.notes, strict=False)
        for citation in (library.cite(section[:1]) if note else ())
    ]
    scope = ""
    if grounding.mode == "excerpts":
        scope = FROM_EXCERPTS
    elif grounding.mode == "section" and given:
        parts = "; ".join(f"{each.name}, {each.place}" for each in given)
        scope = f"The model was given {parts}, with excerpts from all of the text."
    elif grounding.mode == "summary":
        scope = f"From notes on {len(notes)} of {len(grounding.sections)} sections."
    is_doubtful = grounding.is_supported is False
    warnings = [UNSUPPORTED] if is_doubtful else []
    warnings += [
        f"This quote is not in the document: “{quote}”" for quote in grounding.false_quotes
    ]
    heading = "Closest passages" if is_doubtful else "Sources"
    return Basis(scope, warnings, heading, library.cite(grounding.sources), given, notes)
