"""One user's HTTP, as the page's script speaks it. Every reply is checked on its way in."""

from __future__ import annotations

import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Container
from contextlib import aclosing, asynccontextmanager
from typing import Any

import httpx

from stress_tally import Fault, Tally

Json = dict[str, Any]


class WrongReplyError(Exception):
    def __init__(self, fault: Fault, detail: str) -> None:
        super().__init__(detail)
        self.fault = fault


class ChangingModelError(Exception):
    """The server takes no new work while it changes over."""


class Browser:
    def __init__(self, url: str, foreign_words: list[str], tally: Tally) -> None:
        # A connection that is kept could be closed by the server just as it is used again.
        limits = httpx.Limits(max_keepalive_connections=0)
        self._client = httpx.AsyncClient(base_url=url, timeout=None, limits=limits, trust_env=False)
        self._foreign_words = foreign_words
        self._tally = tally

    def use_key(self, key: str) -> None:
        """Only the API's routes look at it."""
        self._client.headers["Authorization"] = f"Bearer {key}"

    async def call(
        self,
        method: str,
        path: str,
        allowed: Container[int] = (200, 303),
        **options: Any,  # noqa: ANN401 (httpx's own)
    ) -> httpx.Response:
        async with self.stream(method, path, allowed, **options) as response:
            await response.aread()
        self.look_for_foreign_words(response.text)
        return response

    @asynccontextmanager
    async def stream(
        self,
        method: str,
        path: str,
        allowed: Container[int] = (200,),
        **options: Any,  # noqa: ANN401 (httpx's own)
    ) -> AsyncIterator[httpx.Response]:
        async with self._client.stream(method, path, **options) as response:
            self._tally.count("HTTP requests")
            if response.status_code not in allowed:
                await response.aread()
                if response.status_code == 429 and "model" in response.text:
                    raise ChangingModelError
                fault = Fault.SERVER_ERROR if response.is_server_error else Fault.WRONG_REPLY
                detail = f"{method} {path}: {response.status_code} {response.text[-300:]}"
                raise WrongReplyError(fault, detail)
            yield response

    def look_for_foreign_words(self, text: str) -> None:
        folded = text.lower()
        for word in self._foreign_words:
            if (place := folded.find(word)) >= 0:
                self._tally.fault(Fault.FOREIGN_WORD, text[max(0, place - 200) : place + 100])

    async def listed(self, action: str) -> dict[str, str]:
        """The ids of what the sidebar has this button for, by name."""
        html = (await self.look(""))["sidebar"]
        found = re.findall(rf'data-action="{action}" data-id="(\w+)" data-name="([^"]*)"', html)
        return {name: found_id for found_id, name in found}

    async def limit_answers(self, chat_id: str, max_tokens: int) -> None:
        await self.call("PUT", f"/page/chats/{chat_id}/options", json={"max_tokens": max_tokens})

    async def updates(self, chat_id: str) -> AsyncGenerator[Json, None]:
        """The page's parts by name, as they are pushed to a tab."""
        async with self.stream("GET", f"/page/events?chat={chat_id}") as response:
            async for parts in self.messages(response):
                yield parts

    async def look(self, chat_id: str) -> Json:
        async with aclosing(self.updates(chat_id)) as updates:
            return await anext(updates)

    async def messages(self, response: httpx.Response) -> AsyncIterator[Json]:
        """Of a stream of server-sent events."""
        rest = b""
        async for piece in response.aiter_bytes():
            # Not `aiter_lines`, which also ends a line at separators that JSON leaves unescaped
            *events, rest = (rest + piece).split(b"\n\n")
            for event in map(bytes.decode, events):
                self.look_for_foreign_words(event)
                if event.startswith("data: {"):
                    yield json.loads(event.removeprefix("data: "))
