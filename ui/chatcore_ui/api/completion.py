"""Answers in OpenAI's two forms: whole, and as a stream of chunks."""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import AsyncIterator, Sequence

from chatcore.chat.completions import Output
from chatcore.engine.protocol import Token
from chatcore.errors import ChatcoreError
from chatcore_ui.api.errors import error_body
from chatcore_ui.api.shapes import ChatShape, Json, TextShape, Written
from chatcore_ui.api.watching import changes


class Completion:
    def __init__(
        self, outputs: Sequence[Output], n: int, shape: ChatShape | TextShape, model: str
    ) -> None:
        """The outputs come in groups of `n` that share a prompt."""
        self._outputs = outputs
        self._n = n
        self._shape = shape
        self._header: Json = {
            "id": f"{shape.id_prefix}-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model,
        }

    async def whole(self) -> Json:
        async for _ in changes(self._outputs):
            pass
        choices = [
            self._choice(index, await self._shape.whole(each), _reason(each), each.scored)
            for index, each in enumerate(self._outputs)
        ]
        return {
            **self._header,
            "object": self._shape.whole_object,
            "choices": choices,
            "usage": self._usage(),
        }

    async def chunks(self, include_usage: bool) -> AsyncIterator[str]:
        self._header |= {"usage": None} if include_usage else {}
        sent = dict.fromkeys(range(len(self._outputs)), (Written(), 0))
        for index in sent:
            yield self._chunk(self._choice(index, self._shape.first_piece, None, []))
        try:
            async for finished in changes(self._outputs):
                for index, (before, count) in list(sent.items()):
                    output = self._outputs[index]
                    written, scored = self._shape.written(output), output.scored
                    sent[index] = written, len(scored)
                    if sent[index] != (before, count):
                        piece = self._shape.piece(before, written)
                        yield self._chunk(self._choice(index, piece, None, scored, count))
                    if index in finished:
                        del sent[index]
                        piece = await self._shape.last_piece(output)
                        yield self._chunk(self._choice(index, piece, _reason(output), []))
        except ChatcoreError as error:
            yield f"data: {json.dumps(error_body(error))}\n\n"
            return
        if include_usage:
            yield self._chunk(usage=self._usage())
        yield "data: [DONE]\n\n"

    def _choice(
        self, index: int, content: Json, reason: str | None, scored: list[Token], start: int = 0
    ) -> Json:
        logprobs = self._shape.logprobs(scored, start)
        return {"index": index, **content, "logprobs": logprobs, "finish_reason": reason}

    def _chunk(self, *choices: Json, **extra: Json) -> str:
        chunk = {**self._header, "object": self._shape.chunk_object, "choices": choices, **extra}
        return f"data: {json.dumps(chunk)}\n\n"

    def _usage(self) -> Json:
        usages = [each.usage for each in self._outputs]
        read = sum(each.prompt_tokens for each in usages[:: self._n])
        cached = sum(each.cached_tokens for each in usages[:: self._n])
        written = sum(each.written_tokens for each in usages)
        thought = sum(each.thinking_tokens for each in usages)
        return {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {"cached_tokens": cached},
            "completion_tokens_details": {"reasoning_tokens": thought},
        }


def _reason(output: Output) -> str:
    assert output.ending
    return "tool_calls" if output.calls and output.ending.reason == "stop" else output.ending.reason
