"""Answers in OpenAI's two forms: whole, and as a stream of chunks."""

from __future__ import annotations

import asyncio
import contextlib
import json
import time
import uuid
from collections.abc import AsyncIterator

from starlette.types import Receive

from chatcore.engine.protocol import Token
from chatcore.errors import ChatcoreError, EngineError, RequestError
from chatcore.llm.generation import Generation
from chatcore_ui.api.errors import error_body
from chatcore_ui.api.shapes import ChatShape, Json, TextShape

# The event loop keeps only weak references to its tasks.
_watchers: set[asyncio.Task[None]] = set()


class Completion:
    def __init__(
        self,
        generations: list[Generation],
        n: int,
        shape: ChatShape | TextShape,
        model: str,
        receive: Receive,
    ) -> None:
        """The generations come in groups of `n` that share a prompt."""
        self._generations = generations
        self._n = n
        self._shape = shape
        self._header: Json = {
            "id": f"{shape.id_prefix}-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model,
        }
        watcher = asyncio.create_task(self._cancel_on_hang_up(receive))
        _watchers.add(watcher)
        watcher.add_done_callback(_watchers.discard)

    async def whole(self) -> Json:
        async for _ in self._changes():
            pass
        choices = [
            self._choice(index, self._shape.whole(each), each.finish_reason, _scored(each))
            for index, each in enumerate(self._generations)
        ]
        return {
            **self._header,
            "object": self._shape.whole_object,
            "choices": choices,
            "usage": self._usage(),
        }

    async def chunks(self, include_usage: bool) -> AsyncIterator[str]:
        self._header |= {"usage": None} if include_usage else {}
        sent = dict.fromkeys(range(len(self._generations)), (0, 0, 0))
        for index in sent:
            yield self._chunk(self._choice(index, self._shape.piece(is_first=True), None, []))
        try:
            async for finished in self._changes():
                for index, (num_text, num_thinking, count) in list(sent.items()):
                    generation = self._generations[index]
                    (text, thinking), scored = self._shape.texts(generation), _scored(generation)
                    sent[index] = len(text), len(thinking), len(scored)
                    if sent[index] != (num_text, num_thinking, count):
                        piece = self._shape.piece(text[num_text:], thinking[num_thinking:])
                        yield self._chunk(self._choice(index, piece, None, scored, count))
                    if index in finished:
                        del sent[index]
                        piece = self._shape.piece()
                        yield self._chunk(self._choice(index, piece, generation.finish_reason, []))
        except ChatcoreError as error:
            yield f"data: {json.dumps(error_body(error))}\n\n"
            return
        if include_usage:
            yield self._chunk(usage=self._usage())
        yield "data: [DONE]\n\n"

    async def _changes(self) -> AsyncIterator[set[int]]:
        """Yield the indexes of the ended generations, each time that any may have changed."""
        changed, loop = asyncio.Event(), asyncio.get_running_loop()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # The loop closes first at shutdown.
                loop.call_soon_threadsafe(changed.set)

        for generation in self._generations:
            generation.on_change = wake
        while True:
            changed.clear()
            finished = {
                index: each for index, each in enumerate(self._generations) if each.finish_reason
            }
            for generation in finished.values():
                if generation.has_left_grammar:
                    raise RequestError(generation.error)
                if generation.finish_reason not in ("stop", "length"):
                    raise EngineError(
                        generation.error or "The answer was cut off: Chatcore is stopping."
                    )
            yield set(finished)
            if len(finished) == len(self._generations):
                return
            await changed.wait()

    async def _cancel_on_hang_up(self, receive: Receive) -> None:
        """A failed write would reveal a hang-up too late, as nothing is written during prefill."""
        while (await receive())["type"] != "http.disconnect":
            pass
        for generation in self._generations:
            generation.cancel()

    def _choice(
        self, index: int, content: Json, reason: str | None, scored: list[Token], start: int = 0
    ) -> Json:
        logprobs = self._shape.logprobs(scored, start)
        return {"index": index, **content, "logprobs": logprobs, "finish_reason": reason}

    def _chunk(self, *choices: Json, **extra: Json) -> str:
        chunk = {**self._header, "object": self._shape.chunk_object, "choices": choices, **extra}
        return f"data: {json.dumps(chunk)}\n\n"

    def _usage(self) -> Json:
        firsts = self._generations[:: self._n]
        read = sum(each.num_prompt_tokens for each in firsts)
        cached = sum(min(each.receipt.reused_tokens, each.num_prompt_tokens) for each in firsts)
        written = sum(
            each.num_forced_tokens + each.receipt.answer_tokens for each in self._generations
        )
        return {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {"cached_tokens": cached},
        }


def _scored(generation: Generation) -> list[Token]:
    """An end token is left out, since it is no part of the text."""
    return generation.scored[: len(generation.tokens)]
