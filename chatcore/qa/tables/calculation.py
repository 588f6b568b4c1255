"""What a formula and a query have in common."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

from chatcore.llm.prompter import Prompter
from chatcore.qa.prompts import Prompt
from chatcore.retrieval.passages import Passage


class Computed(NamedTuple):
    text: str  # It has the result and the working.
    rows: tuple[Passage, ...]
    is_supported: bool


class Calculation(Protocol):
    @property
    def schema(self) -> dict[str, Any]:
        """The model's choice must keep to this."""

    @property
    def settled(self) -> dict[str, Any] | None:
        """This is the choice, if the question leaves only one."""

    def prompt(self, prompter: Prompter) -> Prompt: ...

    def compute(self, choice: dict[str, Any]) -> Computed | None:
        """None means that the question is better answered in words."""
