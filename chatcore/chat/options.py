"""What a user can set for one chat."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from chatcore.engine.protocol import Sampling
from chatcore.errors import RequestError
from chatcore.llm.llm import GenerationOptions

MAX_INSTRUCTION_CHARACTERS = 20_000
MAX_ANSWER_TOKENS = 32_768


@dataclass(frozen=True)
class ChatOptions:
    instructions: str = ""
    temperature: float = 0.2
    top_p: float = 0.9
    max_tokens: int = 2048
    thinks: bool = False

    def __post_init__(self) -> None:
        if len(self.instructions) > MAX_INSTRUCTION_CHARACTERS:
            raise RequestError(
                f"The instructions have {len(self.instructions):,} characters, "
                f"and the limit is {MAX_INSTRUCTION_CHARACTERS:,}."
            )
        if not 1 <= self.max_tokens <= MAX_ANSWER_TOKENS:
            raise RequestError(f"The longest answer must be 1 to {MAX_ANSWER_TOKENS:,} tokens.")
        self.for_generation({})

    @classmethod
    def from_stored(cls, stored: dict[str, Any], recommended: dict[str, Any]) -> ChatOptions:
        """A chat that has set nothing samples as the model recommends."""
        usual = {
            name: recommended[name] for name in ("temperature", "top_p") if name in recommended
        }
        return cls(**usual | stored)

    def for_generation(self, recommended: dict[str, Any]) -> GenerationOptions:
        sampling = replace(Sampling(**recommended), temperature=self.temperature, top_p=self.top_p)
        return GenerationOptions(self.max_tokens, sampling)
