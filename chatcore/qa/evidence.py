"""What an answer was given of its documents, and what in them supports it.

It holds spans, not a document's text, so that deleting the document leaves none behind. The store
then drops the model's notes too.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Literal

from chatcore.retrieval.passages import Passage

Mode = Literal["whole", "section", "excerpts", "summary"]


@dataclass(frozen=True)
class Evidence:
    mode: Mode
    given: tuple[Passage, ...] = ()  # These stand at the prompt's start.
    excerpts: tuple[Passage, ...] = ()  # These stand beside the question.
    sources: tuple[Passage, ...] = ()
    is_supported: bool | None = None  # It is None until the answer has been checked.
    false_quotes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # A summary has one note on each of its `sections`.
    sections: tuple[tuple[Passage, ...], ...] = ()

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(stored: dict[str, Any]) -> Evidence:
        def passages(spans: list[Any]) -> tuple[Passage, ...]:
            return tuple(Passage(*span) for span in spans)

        return Evidence(
            stored["mode"],
            given=passages(stored["given"]),
            excerpts=passages(stored["excerpts"]),
            sources=passages(stored["sources"]),
            is_supported=stored["is_supported"],
            false_quotes=tuple(stored["false_quotes"]),
            notes=tuple(stored["notes"]),
            sections=tuple(map(passages, stored["sections"])),
        )
