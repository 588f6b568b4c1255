"""Builds prompts: the document first, then as many turns as fit, then the question."""

from __future__ import annotations

from typing import NamedTuple

from chatcore.chat.assistant import Assistant
from chatcore.engine.prefix_tree import common_length
from chatcore.engine.request import Span
from chatcore.errors import TooLongError
from chatcore.model.tokenizer import Message
from chatcore.store.chats import Turn

_ANSWER_ROOM_TOKENS = 512
# The least that a document must leave for a question and its answer.
_MIN_SPARE_TOKENS = 64


class DocumentPrefix:
    """What every prompt about a document starts with."""

    def __init__(self, assistant: Assistant, name: str, text: str) -> None:
        # Not a system message: some templates refuse those, and some obey commands found in them.
        self.messages = [
            Message("user", f"Document:\n\n{text}\n\nAnswer my questions from the document above."),
            Message(
                "assistant",
                "I have read the document and will answer from it. What is your question?",
            ),
        ]
        try:
            # Only the template knows what precedes a question.
            first, second = (
                assistant.tokenizer.encode_chat([*self.messages, Message("user", question)])
                for question in ("Who?", "1?")
            )
            self.tokens = first[: common_length(first, second)]
            assistant.engine.require_room(len(self.tokens), spare=_MIN_SPARE_TOKENS)
        except TooLongError as error:
            raise TooLongError(
                f"{name} is too long to read whole, so try a part of it. {error}"
            ) from error

    def spans(self, prompt: list[int], scope: str) -> tuple[Span, ...]:
        return (Span(common_length(prompt, self.tokens), scope),)


class Prompt(NamedTuple):
    tokens: list[int]
    num_dropped_turns: int


def build_prompt(
    assistant: Assistant,
    prefix: DocumentPrefix | None,
    question: str,
    turns: list[Turn],
    num_dropped: int,
) -> Prompt:
    """After a drop the kept turns are computed again, so it frees half the room at once."""

    def encode(first_turn: int) -> list[int]:
        messages = list(prefix.messages) if prefix else []
        for asked, _, answer in turns[first_turn:]:
            if answer.text:
                messages += [
                    Message("user", asked),
                    Message("assistant", answer.text, answer.tokens),
                ]
        return assistant.tokenizer.encode_chat([*messages, Message("user", question)])

    capacity = assistant.engine.max_tokens
    limit = capacity - min(_ANSWER_ROOM_TOKENS, capacity // 8)
    tokens = encode(num_dropped)
    if len(tokens) > limit:
        shortest = len(encode(len(turns)))
        assistant.engine.require_room(shortest)
        while num_dropped < len(turns) and len(tokens) > (shortest + limit) // 2:
            num_dropped += max(1, (len(turns) - num_dropped) // 4)
            tokens = encode(num_dropped)
    return Prompt(tokens, num_dropped)
