"""All that building one user's prompts needs of a model. It holds no engine."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from chatcore.engine.protocol import EngineInfo, Span
from chatcore.llm.loading.section_sizes import SectionSizes
from chatcore.llm.template import Message
from chatcore.llm.tokenizer import Tokenizer


class Prompter(NamedTuple):
    tokenizer: Tokenizer
    limits: EngineInfo
    section_sizes: SectionSizes
    scope: str = ""

    def encode(
        self, messages: list[Message], thinks: bool = False, shared: Sequence[Span] = ()
    ) -> list[int]:
        thinks = thinks and self.tokenizer.can_think
        return self.tokenizer.encode_chat(messages, self.scope, thinks, shared=shared)
