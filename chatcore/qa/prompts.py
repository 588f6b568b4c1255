"""Builds prompts: the documents first, then as many turns as fit, then the question."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from chatcore.engine.protocol import Span
from chatcore.llm.prompter import Prompter
from chatcore.llm.tags import document_tag
from chatcore.llm.template import Message
from chatcore.retrieval.passages import split_passages
from chatcore.text import one_line
from chatcore.tokens import common_length

_ANSWER_ROOM_TOKENS = 512
# Worked examples take about this many, which only a roomy prompt and a longer text are worth.
_EXAMPLE_TOKENS = 300
_MIN_WINDOW_FOR_EXAMPLES = 4096
_MIN_CHARACTERS_FOR_EXAMPLES = 3000
_EXAMPLE_SENTENCE_BYTES = range(70, 160)
_EXAMPLES_SCOPE = "examples"  # Our own examples hold no user's text, so all users share their KV.


class DocumentPrefix:
    """What every prompt about some documents starts with: the prefix `before`, then this one."""

    def __init__(
        self,
        prompter: Prompter,
        document_id: str,
        text: str,
        before: DocumentPrefix | None = None,
    ) -> None:
        self.messages: list[Message] = [
            *(before.messages if before else ()),
            # Some templates refuse system messages, and some obey commands found in them.
            Message("user", f"Document:\n\n{text}\n\nAnswer my questions from the document above."),
            Message(
                "assistant",
                "I have read the document and will answer from it. What is your question?",
            ),
            *(_examples(text) if example_tokens(prompter, len(text)) else ()),
        ]
        # Earlier documents may be tokenised again here, so the scope for that names them all.
        tag, earlier = document_tag(document_id), before.turn_spans if before else []
        scope = f"{earlier[-1].scope} {tag}" if earlier else tag
        self.tokens = start_of_next_turn(prompter._replace(scope=scope), self.messages, earlier)
        self.turn_spans: list[Span] = [*earlier, Span(len(self.tokens), scope)]
        self._ends: list[Span] = [*(before._ends if before else ()), Span(len(self.tokens), tag)]

    def spans(self, prompt: list[int]) -> tuple[Span, ...]:
        shared = common_length(prompt, self.tokens)
        return tuple(Span(min(end, shared), scope) for end, scope in self._ends)


class Exchange(NamedTuple):
    question: str
    answer: str
    tokens: tuple[int, ...] = ()  # These are the answer's tokens.


class PromptOptions(NamedTuple):
    instructions: str = ""
    thinks: bool = False


class Prompt(NamedTuple):
    tokens: tuple[int, ...]
    spans: tuple[Span, ...]
    num_dropped_turns: int


def start_of_next_turn(
    prompter: Prompter, messages: list[Message], shared: Sequence[Span] = ()
) -> list[int]:
    """Return the tokens that precede any next question, which only the template knows."""
    first, second = (
        prompter.encode([*messages, Message("user", each)], shared=shared)
        for each in ("Who?", "1?")
    )
    return first[: common_length(first, second)]


def prompt_after_examples(
    prompter: Prompter,
    request: str,
    examples: dict[str, str],
    asked: str,
    about: Sequence[tuple[str, str]] = (),
) -> Prompt:
    """Show each example with its reply, then any texts `about` documents, by their ids, and then ask."""
    messages: list[Message] = []
    for example, reply in examples.items():
        messages += [
            Message("user", example if messages else request + example),
            Message("assistant", reply),
        ]
    spans = [Span(len(start_of_next_turn(prompter, messages)), _EXAMPLES_SCOPE)]
    for document_id, text in about:
        messages += [Message("user", text), Message("assistant", "What is your question?")]
        spans.append(Span(len(start_of_next_turn(prompter, messages)), document_tag(document_id)))
    return Prompt(tuple(prompter.encode([*messages, Message("user", asked)])), tuple(spans), 0)


def closed_object(properties: dict[str, Any]) -> dict[str, Any]:
    """Make the schema of an object that has these properties, in order, and no others."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def with_excerpts(question: str, excerpts: list[str]) -> str:
    """The best excerpt, which is given first, goes nearest to the question."""
    if not excerpts:
        return question
    return "\n".join(["From the document:", *reversed(excerpts), "", f"Question: {question}"])


def example_tokens(prompter: Prompter, num_characters: int) -> int:
    has_room = prompter.limits.max_tokens >= _MIN_WINDOW_FOR_EXAMPLES
    return _EXAMPLE_TOKENS if has_room and num_characters >= _MIN_CHARACTERS_FOR_EXAMPLES else 0


def build_prompt(
    prompter: Prompter,
    prefix: DocumentPrefix | None,
    question: str,
    turns: list[Exchange],
    num_dropped: int,
    options: PromptOptions,
) -> Prompt:
    """Drop old turns if need be, and then half at once, since the kept ones are prefilled again."""
    opening = [*(prefix.messages if prefix else []), *_instruct(options.instructions, bool(prefix))]
    shared = prefix.turn_spans if prefix else ()

    def encode(first_turn: int) -> list[int]:
        messages = list(opening)
        for asked, answer, tokens in turns[first_turn:]:
            if answer:
                messages += [Message("user", asked), Message("assistant", answer, tokens)]
        return prompter.encode([*messages, Message("user", question)], options.thinks, shared)

    capacity = prompter.limits.max_tokens
    limit = capacity - min(_ANSWER_ROOM_TOKENS, capacity // 8)
    tokens = encode(num_dropped)
    if len(tokens) > limit:
        shortest = len(encode(len(turns)))
        prompter.limits.require_room(shortest)
        while num_dropped < len(turns) and len(tokens) > (shortest + limit) // 2:
            num_dropped += max(1, (len(turns) - num_dropped) // 4)
            tokens = encode(num_dropped)
    return Prompt(tuple(tokens), prefix.spans(tokens) if prefix else (), num_dropped)


def _instruct(instructions: str, follows_documents: bool) -> list[Message]:
    """Instructions follow the documents, whose KV is shared, and so cannot be a system turn."""
    if not instructions.strip():
        return []
    if not follows_documents:
        return [Message("system", instructions)]
    request = f"Follow these instructions in all your answers:\n\n{instructions}"
    return [Message("user", request), Message("assistant", "I will. What is your question?")]


def _examples(text: str) -> list[Message]:
    """Make two turns that answer from their excerpts. Small models do as they are shown, not told.

    They are made of the text's own sentences, so nothing foreign can find its way into an answer.
    """
    sentences = (one_line(text[start:end]) for start, end in split_passages(text))
    usable = [each for each in sentences if len(each.encode()) in _EXAMPLE_SENTENCE_BYTES]
    messages = []
    for index in (len(usable) // 3, 2 * len(usable) // 3) if len(usable) > 3 else ():
        topic = " ".join(sorted(usable[index].rstrip(".").split(), key=len)[-2:])
        asked = with_excerpts(f"What does it say about {topic}?", usable[index : index + 2])
        messages += [Message("user", asked), Message("assistant", usable[index])]
    return messages
