"""One user's HTTP, as the page's script speaks it. Every reply is checked on its way in."""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Container
from contextlib import asynccontextmanager
from typing import Any

import httpx

from stress_tally import Fault, Tally

Json = dict[str, Any]


class WrongReplyError(Exception):
    def __init__(self, fault: Fault, detail: str) -> None:
        super().__init__(detail)
        self.fault = fault


class Browser:
    def __init__(self, url: str, foreign_words: list[str], tally: Tally) -> None:
        # A connection that is kept could be closed by the server just as it is used again.
        limits = httpx.Limits(max_keepalive_connections=0)
        self._client = httpx.AsyncClient(base_url=url, timeout=None, limits=limits, trust_env=False)
        self._foreign_words = foreign_words
        self._tally = tally
        self._config: Json = {}
        self.reload()

    def reload(self) -> None:
        """A new tab, which knows nothing of the last one's events."""
        self._tab = uuid.uuid4().hex
        self._pending: set[str] = set()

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
        html = (await self.call("GET", "/page/lists")).json()["html"]
        found = re.findall(rf'data-action="{action}" data-id="(\w+)" data-name="([^"]*)"', html)
        return {name: found_id for found_id, name in found}

    async def send(self, action: str, chat_id: str, text: str = "") -> None:
        """A command, whose effects come through `updates`."""
        details = {"action": action, "chat_id": chat_id, "text": text}
        await self._join(await self._command_event(), [], details)

    async def limit_answers(self, chat_id: str, max_tokens: int) -> None:
        save_options = max(await self._all_events(), key=lambda each: len(each["inputs"]))
        await self._join(save_options, [chat_id, "", 0.2, 0.9, max_tokens, False], None)
        await self.follow()

    async def updates(self) -> AsyncGenerator[Json, None]:
        """The page's parts by name, until every event that was sent has ended."""
        outputs = (await self._command_event())["outputs"]
        names = {each["id"]: each["props"].get("elem_id") for each in self._config["components"]}
        while self._pending:
            path = f"/gradio_api/queue/data?session_hash={self._tab}"
            async with self.stream("GET", path) as response:
                async for message in self.messages(response):
                    if message.get("success") is False:
                        raise WrongReplyError(Fault.SERVER_ERROR, f"an event failed: {message}")
                    if message["msg"] == "process_generating":
                        parts = zip(outputs, message["output"]["data"], strict=True)
                        yield {names[number]: part for number, part in parts}
                    elif message["msg"] == "process_completed":
                        self._pending.discard(message["event_id"])

    async def follow(self) -> None:
        async for _ in self.updates():
            pass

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

    async def _all_events(self) -> list[Json]:
        self._config = self._config or (await self.call("GET", "/config")).json()
        return self._config["dependencies"]

    async def _command_event(self) -> Json:
        (event,) = [each for each in await self._all_events() if each["targets"][0][1] == "submit"]
        return event

    async def _join(self, event: Json, inputs: list[object], details: Json | None) -> None:
        body = {
            "data": inputs,
            "event_data": details,
            "fn_index": event["id"],
            "session_hash": self._tab,
        }
        joined = await self.call("POST", "/gradio_api/queue/join", json=body)
        self._pending.add(joined.json()["event_id"])
