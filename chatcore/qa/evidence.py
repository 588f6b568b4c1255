"""What an answer was given of its documents, and what in them supports it.

It holds spans, not a document's text, so that deleting the document leaves none behind. The store
then drops the model's notes too.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Literal

from pydantic import TypeAdapter

from chatcore.retrieval.passages import Passage

Mode = Literal["whole", "section", "excerpts", "summary", "parts", "each", "computed"]


@dataclass(frozen=True)
class Evidence:
    mode: Mode
    # These stand at the prompt's start, or are the parts or files that have been answered.
    given: tuple[Passage, ...] = ()
    excerpts: tuple[Passage, ...] = ()  # These stand beside the question.
    sources: tuple[Passage, ...] = ()
    is_supported: bool | None = None  # It is None until the answer has been checked.
    false_quotes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # A summary has one note on each of its `sections`.
    sections: tuple[tuple[Passage, ...], ...] = ()
    # Each pairs the place in the answer where a sentence ends with the index of its source.
    citations: tuple[tuple[int, int], ...] = ()
    is_declined: bool = False  # The answer says that the document does not tell.
    missing: str = ""  # The question names this page, section or file, which is not there.
    # Its spans count in the texts that 0.1.0 read. What that release stored lacks this key.
    is_of_first_text: bool = False

    @property
    def document_ids(self) -> list[str]:
        groups = (self.given, self.excerpts, self.sources, *self.sections)
        return list({each.document_id: None for group in groups for each in group})

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(stored: dict[str, Any]) -> Evidence:
        return _ADAPTER.validate_python({"is_of_first_text": True} | stored)


_ADAPTER = TypeAdapter(Evidence)
