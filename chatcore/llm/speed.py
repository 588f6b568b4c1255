"""Times the headline workloads, and works out what the machine's limits allow for each."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator
from typing import NamedTuple

from chatcore.errors import EngineError
from chatcore.llm.generation import Generation
from chatcore.llm.llm import LLM, GenerationOptions
from chatcore.llm.loading.hardware import weight_bytes
from chatcore.llm.template import Message

_USERS = 8
_ANSWER_TOKENS = 48
_MAX_DOCUMENT_TOKENS = 3000
_READING_SECONDS = 15
_TOPICS = ("river", "clock", "garden", "train", "island", "letter", "winter", "painter")


class Figure(NamedTuple):
    name: str
    value: float
    unit: str
    limit: float | None = None  # It has the same unit.


def measure(llm: LLM, limits: tuple[float, float] | None, sample: str) -> Iterator[Figure]:
    """The document is `sample`, repeated. `limits` are the machine's bytes and operations a second."""
    config = llm.config

    def limit(context: int, rows_per_step: int) -> float | None:
        if limits is None:
            return None
        steps = limits[0] / weight_bytes(config, llm.backend)
        return min(steps * rows_per_step, limits[1] / config.operations(context))

    def story(topic: str) -> list[Message]:
        return [Message("user", f"Write a long story about a {topic}.")]

    _generate(llm, [story("start")], 4)
    solo = _generate(llm, [story("harbour")])[0].receipt
    yield Figure("One user writing", solo.tokens_per_second or 0, "tokens/s", limit(0, 1))
    crowd = _rate(llm, [story(topic) for topic in _TOPICS])
    yield Figure(f"{_USERS} unrelated chats", crowd, "tokens/s", limit(0, _USERS))

    first = _generate(
        llm, [[Message("user", sample[: min(600, llm.engine.info.max_tokens // 4)])]], 1
    )[0].receipt
    affordable = _READING_SECONDS * first.computed_tokens / (first.wait_seconds or 1)
    length = min(_MAX_DOCUMENT_TOKENS, affordable, llm.engine.info.max_tokens / 2)
    size = int(length * len(sample) / len(llm.tokenizer.encode_chat([Message("user", sample)])))
    document = Message("system", (sample * (size // len(sample) + 1))[:size])

    def question(number: int) -> list[Message]:
        return [document, Message("user", f"Question {number}: what else should a visitor know?")]

    read = _generate(llm, [question(0)], 1)[0].receipt
    count = read.computed_tokens
    rate = count / (read.wait_seconds or 1)
    yield Figure(f"Reading {count:,} tokens", rate, "tokens/s", limit(count // 2, count))
    waits = [_generate(llm, [question(n)], 1)[0].receipt.wait_seconds or 0 for n in (1, 2, 3)]
    yield Figure("Wait for a later question", statistics.median(waits), "s")
    room = _rate(llm, [question(10 + user) for user in range(_USERS)])
    yield Figure(f"{_USERS} users on that document", room, "tokens/s")


def _rate(llm: LLM, chats: list[list[Message]]) -> float:
    started = time.perf_counter()
    count = sum(generation.receipt.answer_tokens for generation in _generate(llm, chats))
    return count / (time.perf_counter() - started)


def _generate(
    llm: LLM, chats: list[list[Message]], max_tokens: int = _ANSWER_TOKENS
) -> list[Generation]:
    options = GenerationOptions(max_tokens)
    generations = [llm.generate(llm.tokenizer.encode_chat(chat), options) for chat in chats]
    for generation in generations:
        generation.wait()
        if generation.error:
            raise EngineError(generation.error)
    return generations
