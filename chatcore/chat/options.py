"""What a user can set for one chat."""

from __future__ import annotations

from dataclasses import dataclass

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
        self.for_generation()

    def for_generation(self) -> GenerationOptions:
        return GenerationOptions(self.max_tokens, Sampling(self.temperature, self.top_p))
