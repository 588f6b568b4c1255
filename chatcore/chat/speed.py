"""Times the headline workloads, and works out what the machine's limits allow for each."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator
from typing import NamedTuple

from chatcore.chat.answer import Answer
from chatcore.chat.assistant import AnswerOptions, Assistant
from chatcore.errors import EngineError
from chatcore.loading.hardware import weight_bytes
from chatcore.loading.model_choice import Capacity
from chatcore.model.tokenizer import Message

_USERS = 8
_ANSWER_TOKENS = 48
_MAX_DOCUMENT_TOKENS = 3000
_READING_SECONDS = 15
_TOPICS = ("river", "clock", "garden", "train", "island", "letter", "winter", "painter")


class Figure(NamedTuple):
    name: str
    value: float
    unit: str
    limit: float | None = None  # In the same unit


def measure(assistant: Assistant, capacity: Capacity | None, sample: str) -> Iterator[Figure]:
    """The document is `sample`, repeated. Without a capacity there are no limits."""
    config = assistant.config

    def limit(context: int, rows_per_step: int) -> float | None:
        if capacity is None:
            return None
        steps = capacity.read_bytes_per_second / weight_bytes(config, assistant.backend)
        return min(
            steps * rows_per_step, capacity.operations_per_second / config.operations(context)
        )

    def story(topic: str) -> list[Message]:
        return [Message("user", f"Write a long story about a {topic}.")]

    _answers(assistant, [story("start")], 4)
    solo = _answers(assistant, [story("harbour")])[0].receipt
    yield Figure("One user writing", solo.tokens_per_second or 0, "tokens/s", limit(0, 1))
    crowd = _rate(assistant, [story(topic) for topic in _TOPICS])
    yield Figure(f"{_USERS} unrelated chats", crowd, "tokens/s", limit(0, _USERS))

    first = _answers(
        assistant, [[Message("user", sample[: min(600, assistant.engine.max_tokens // 4)])]], 1
    )[0].receipt
    affordable = _READING_SECONDS * first.computed_tokens / (first.wait_seconds or 1)
    length = min(_MAX_DOCUMENT_TOKENS, affordable, assistant.engine.max_tokens / 2)
    size = int(
        length * len(sample) / len(assistant.tokenizer.encode_chat([Message("user", sample)]))
    )
    document = Message("system", (sample * (size // len(sample) + 1))[:size])

    def question(number: int) -> list[Message]:
        return [document, Message("user", f"Question {number}: what else should a visitor know?")]

    read = _answers(assistant, [question(0)], 1)[0].receipt
    count = read.computed_tokens
    rate = count / (read.wait_seconds or 1)
    yield Figure(f"Reading {count:,} tokens", rate, "tokens/s", limit(count // 2, count))
    waits = [_answers(assistant, [question(n)], 1)[0].receipt.wait_seconds or 0 for n in (1, 2, 3)]
    yield Figure("Wait for a later question", statistics.median(waits), "s")
    room = _rate(assistant, [question(10 + user) for user in range(_USERS)])
    yield Figure(f"{_USERS} users on that document", room, "tokens/s")


def _rate(assistant: Assistant, chats: list[list[Message]]) -> float:
    started = time.perf_counter()
    count = sum(answer.receipt.answer_tokens for answer in _answers(assistant, chats))
    return count / (time.perf_counter() - started)


def _answers(
    assistant: Assistant, chats: list[list[Message]], max_tokens: int = _ANSWER_TOKENS
) -> list[Answer]:
    options = AnswerOptions(max_tokens)
    answers = [assistant.answer(assistant.tokenizer.encode_chat(chat), options) for chat in chats]
    for answer in answers:
        answer.wait()
        if answer.error:
            raise EngineError(answer.error)
    return answers
