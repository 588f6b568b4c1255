"""Builds prompts: the documents first, then as many turns as fit, then the question."""

from __future__ import annotations

from typing import NamedTuple

from chatcore.chat.assistant import Assistant
from chatcore.chat.tags import document_tag
from chatcore.engine.prefix_tree import common_length
from chatcore.engine.request import Span
from chatcore.model.tokenizer import Message

_ANSWER_ROOM_TOKENS = 512


class DocumentPrefix:
    """What every prompt about these texts, by their documents' ids, starts with."""

    def __init__(self, assistant: Assistant, texts: dict[str, str]) -> None:
        self.messages: list[Message] = []
        self._ends: list[Span] = []
        for document_id, text in texts.items():
            # Not a system message: some templates refuse those, and some obey commands found in them.
            self.messages += [
                Message(
                    "user", f"Document:\n\n{text}\n\nAnswer my questions from the document above."
                ),
                Message(
                    "assistant",
                    "I have read the document and will answer from it. What is your question?",
                ),
            ]
            # Only the template knows what precedes a question.
            first, second = (
                assistant.tokenizer.encode_chat([*self.messages, Message("user", question)])
                for question in ("Who?", "1?")
            )
            self.tokens = first[: common_length(first, second)]
            self._ends.append(Span(len(self.tokens), document_tag(document_id)))

    def spans(self, prompt: list[int]) -> tuple[Span, ...]:
        shared = common_length(prompt, self.tokens)
        return tuple(Span(min(end, shared), scope) for end, scope in self._ends)


class Exchange(NamedTuple):
    question: str
    answer: str
    tokens: tuple[int, ...] = ()  # The answer's


class Prompt(NamedTuple):
    tokens: list[int]
    spans: tuple[Span, ...]
    num_dropped_turns: int


def with_excerpts(question: str, excerpts: list[str]) -> str:
    if not excerpts:
        return question
    return "\n".join(["From the document:", *excerpts, "", f"Question: {question}"])


def build_prompt(
    assistant: Assistant,
    prefix: DocumentPrefix | None,
    question: str,
    turns: list[Exchange],
    num_dropped: int,
) -> Prompt:
    """After a drop the kept turns are computed again, so it frees half the room at once."""

    def encode(first_turn: int) -> list[int]:
        messages = list(prefix.messages) if prefix else []
        for asked, answer, tokens in turns[first_turn:]:
            if answer:
                messages += [Message("user", asked), Message("assistant", answer, tokens)]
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
    return Prompt(tokens, prefix.spans(tokens) if prefix else (), num_dropped)
