"""The requests to the model that lead up to one answer. Stopping the answer stops them all."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from chatcore.engine.protocol import Finished, Span
from chatcore.llm.generation import EndedError, Generation
from chatcore.llm.llm import LLM, GenerationOptions
from chatcore.llm.template import Message
from chatcore.qa.answer import Answer
from chatcore.qa.corpus import Context, Corpus
from chatcore.qa.plan import Plan
from chatcore.qa.prompts import Prompt

_MAX_AT_ONCE = 8
_CHOICE_TOKENS = 400


class Steps(NamedTuple):
    llm: LLM
    corpus: Corpus
    plan: Plan
    answer: Answer
    options: GenerationOptions  # These are for what the user will read.
    tag: str

    def start(
        self, prompt: Sequence[int], options: GenerationOptions, spans: tuple[Span, ...] = ()
    ) -> Generation:
        options = replace(
            options, is_background=self.options.is_background, is_bulk=self.options.is_bulk
        )
        return self.answer.prepare(self.llm.generate(list(prompt), options, spans, self.tag))

    def start_on(self, context: Context, request: str, options: GenerationOptions) -> Generation:
        prefix = self.corpus.prefix(context)
        prompt = self.llm.prompter.encode([*prefix.messages, Message("user", request)])
        return self.start(prompt, options, prefix.spans(prompt))

    def require_running(self) -> None:
        if self.answer.is_cancelled:
            raise EndedError(Finished("cancelled"))

    def choose(self, prompt: Prompt, schema: dict[str, Any]) -> dict[str, Any] | None:
        """Have the model fill in a schema. None means that it did not come to an end."""
        generation = self.start(
            prompt.tokens, GenerationOptions(_CHOICE_TOKENS, schema=schema), prompt.spans
        )
        generation.wait()
        if generation.has_left_grammar or ended(generation).finish_reason == "length":
            return None
        return json.loads(generation.text)

    def in_order(self, generations: Iterator[Generation]) -> Iterator[Generation]:
        """Yield each while it runs. One starts when it is drawn, so only a batch runs at once."""
        # More than fit would only push each other, and other people's chats, out of the pool.
        fitting = self.llm.engine.info.pool_tokens // (3 * self.llm.section_sizes.section)
        running: deque[Generation] = deque()
        for generation in generations:
            running.append(generation)
            if len(running) >= min(_MAX_AT_ONCE, fitting):
                yield running.popleft()
        yield from running


def whole_sentences(generation: Generation) -> str:
    """Wait for its text, and leave out any sentence that was cut off."""
    text = ended(generation).text.strip()
    return text if generation.finish_reason == "stop" else text[: text.rfind(". ") + 1] or text


def ended(generation: Generation) -> Generation:
    generation.wait()
    if generation.finish_reason not in ("stop", "length"):
        raise EndedError(Finished(generation.finish_reason or "error", generation.error))
    return generation
