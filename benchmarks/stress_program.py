"""A user's program, which keeps a file and a stored response through the API, and calls tools."""

from __future__ import annotations

import json
import random

from stress_browser import Browser, Json, WrongReplyError
from stress_ledger import Ledger
from stress_tally import Fault, Proof, Tally

_PARAMETERS = {"type": "object", "properties": {"door": {"enum": [1, 2]}}, "required": ["door"]}
_TOOLS = [{"type": "function", "function": {"name": "unlock", "parameters": _PARAMETERS}}]


class Program:
    def __init__(self, ledger: Ledger, chance: random.Random, tally: Tally) -> None:
        self._browser: Browser = ledger.browser
        self._ledger = ledger
        self._chance = chance
        self._tally = tally
        self._secret = f"My code word is {ledger.word}."
        self._file_id = self._response_id = ""

    async def ask_about_a_file(self) -> None:
        if not self._file_id or self._chance.random() < 0.3:
            await self._replace_file()
        parts = [
            {"type": "file", "file": {"file_id": self._file_id}},
            {"type": "text", "text": "What is my code word?"},
        ]
        message = await self._complete(parts, max_tokens=16)
        self._ledger.count_answer(message["content"])
        self._tally.count("questions about a file over HTTP")

    async def call_a_tool(self) -> None:
        asked = {"tools": _TOOLS, "tool_choice": "required", "parallel_tool_calls": False}
        message = await self._complete(f"{self._secret} Unlock a door.", max_tokens=60, **asked)
        (call,) = message["tool_calls"]
        if json.loads(call["function"]["arguments"])["door"] not in (1, 2):
            raise WrongReplyError(Fault.WRONG_REPLY, str(call))
        self._tally.count(Proof.TOOL)

    async def go_on_from_a_response(self) -> None:
        """A chain has two responses, of which only the first is told the code word."""
        first, self._response_id = self._response_id, ""
        body = {
            "input": "Repeat the code word." if first else self._secret,
            "max_output_tokens": 16,
        }
        body |= {"previous_response_id": first or None}
        key = (await self._browser.call("POST", "/v1/responses", json=body)).json()["id"]
        self._tally.count("responses stored")
        if not first:
            self._ledger.kept[f"/v1/responses/{key}"], self._response_id = key.encode(), key
            return
        for each in (key, first):
            await self._ledger.delete(f"/v1/responses/{each}")

    async def _replace_file(self) -> None:
        old, self._file_id = self._file_id, ""
        if old:
            self._ledger.kept.pop(f"/v1/files/{old}/content", None)
            await self._ledger.delete(f"/v1/files/{old}")
        content = f"Note {self._chance.getrandbits(40)}.\n\n{self._secret}".encode()
        added = await self._browser.call("POST", "/v1/files", files={"file": ("api.txt", content)})
        self._file_id = added.json()["id"]
        self._ledger.kept[f"/v1/files/{self._file_id}/content"] = content

    async def _complete(self, content: object, **fields: object) -> Json:
        body = {"messages": [{"role": "user", "content": content}], "temperature": 0, **fields}
        reply = await self._browser.call("POST", "/v1/chat/completions", json=body)
        return reply.json()["choices"][0]["message"]
