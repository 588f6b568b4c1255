"""A response as OpenAI spells it: its items, whole or as the events that build them."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Iterator
from itertools import count
from typing import Any, NamedTuple

from fastapi.concurrency import run_in_threadpool

from chatcore.chat.chats import Chats
from chatcore.errors import ChatcoreError
from chatcore.library.library import Library
from chatcore.qa.evidence import Evidence
from chatcore_ui.api import annotations as citing
from chatcore_ui.api.response_request import Started
from chatcore_ui.api.shapes import Written
from chatcore_ui.api.watching import changes

Json = dict[str, Any]


class _Item(NamedTuple):
    stream: str  # This names its events.
    fields: Json
    text: str

    @property
    def is_call(self) -> bool:
        return self.stream == "function_call_arguments"

    def part(self, text: str) -> Json:
        extras: Json = {"annotations": [], "logprobs": []} if self.stream == "output_text" else {}
        return {"type": self.stream, "text": text} | extras

    def whole(self, status: str) -> Json:
        content = {"arguments": self.text} if self.is_call else {"content": [self.part(self.text)]}
        return self.fields | content | {"status": status}


class RunningResponse:
    def __init__(self, chats: Chats, started: Started) -> None:
        self._chats = chats
        self._started = started
        self._sent: list[_Item] = []
        self._numbers = count()

    async def whole(self) -> Json:
        async for _ in changes([self._started.output]):
            pass
        return await run_in_threadpool(self._end)

    async def events(self) -> AsyncIterator[str]:
        body = self._started.body
        yield self._event("created", response=body) + self._event("in_progress", response=body)
        try:
            async for ended in changes([self._started.output]):
                if news := "".join(self._news(self._items(bool(ended)))):
                    yield news
            body = await run_in_threadpool(self._end)
        except ChatcoreError as error:
            failure = {"status": "failed", "error": {"code": "server_error", "message": str(error)}}
            yield self._event("failed", response=body | failure)
            return
        yield "".join(self._close(len(self._sent) - 1, body["output"][-1]))
        yield self._event(body["status"], response=body)

    def _items(self, has_ended: bool) -> list[_Item]:
        key, (calls, text, thinking) = self._started.key, Written.of(self._started.output)
        items = []
        if thinking:
            fields: Json = {"id": f"rs_{key}", "type": "reasoning", "summary": []}
            items.append(_Item("reasoning_text", fields, thinking))
        if text or (has_ended and not calls):
            fields = {"id": f"msg_{key}", "type": "message", "role": "assistant"}
            items.append(_Item("output_text", fields, text))
        for call in calls:
            fields = {"id": f"fc_{call.id}", "type": "function_call", "call_id": call.id}
            fields["name"] = call.name
            items.append(_Item("function_call_arguments", fields, call.arguments))
        return items

    def _end(self) -> Json:
        """It is stored before the client hears that it has ended, and may go on from it."""
        key, body, output = self._started
        is_cut = output.ending is not None and output.ending.reason == "length"
        status, usage = "incomplete" if is_cut else "completed", output.usage
        *earlier, last = self._items(True)
        body = body | {
            "status": status,
            "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
            "output": [*(each.whole("completed") for each in earlier), last.whole(status)],
            "usage": {
                "input_tokens": usage.prompt_tokens,
                "input_tokens_details": {
                    "cached_tokens": usage.cached_tokens,
                    "cache_write_tokens": 0,
                },
                "output_tokens": usage.written_tokens,
                "output_tokens_details": {"reasoning_tokens": usage.thinking_tokens},
                "total_tokens": usage.prompt_tokens + usage.written_tokens,
            },
        }
        if body["store"]:
            self._chats.responses.end(key, output, body)
        return with_citations(self._chats.library, body, output.evidence)

    def _news(self, items: list[_Item]) -> Iterator[str]:
        before, self._sent = self._sent, items
        for index in range(max(0, len(before) - 1), len(items)):
            item, place = items[index], self._place(index)
            if index >= len(before):
                empty = {"arguments": ""} if item.is_call else {"content": list[Json]()}
                begun = item.fields | empty | {"status": "in_progress"}
                yield self._event("output_item.added", output_index=index, item=begun)
                if not item.is_call:
                    yield self._event("content_part.added", **place, part=item.part(""))
            if delta := item.text[len(before[index].text) if index < len(before) else 0 :]:
                yield self._event(f"{item.stream}.delta", **place, delta=delta, logprobs=[])
            if index < len(items) - 1:
                yield from self._close(index, item.whole("completed"))

    def _close(self, index: int, whole: Json) -> Iterator[str]:
        item, place = self._sent[index], self._place(index)
        if item.is_call:
            yield self._event(
                f"{item.stream}.done", **place, name=whole["name"], arguments=item.text
            )
        else:
            (part,) = whole["content"]
            for number, each in enumerate(part.get("annotations", ())):
                added = {"annotation_index": number, "annotation": each}
                yield self._event("output_text.annotation.added", **place, **added)
            yield self._event(f"{item.stream}.done", **place, text=item.text, logprobs=[])
            yield self._event("content_part.done", **place, part=part)
        yield self._event("output_item.done", output_index=index, item=whole)

    def _place(self, index: int) -> Json:
        item = self._sent[index]
        place = {"item_id": item.fields["id"], "output_index": index}
        return place if item.is_call else place | {"content_index": 0}

    def _event(self, kind: str, /, **fields: object) -> str:
        event = {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}
        return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"


def with_citations(library: Library, body: Json, evidence: Evidence | None) -> Json:
    """Citations are never stored, so that a deleted document leaves no quote behind."""
    if not evidence:
        return body
    *earlier, message = body["output"]
    part = message["content"][0] | citing.for_response(library.cite_evidence(evidence))
    return body | {"output": [*earlier, message | {"content": [part]}]}
