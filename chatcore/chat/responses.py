"""A user's stored responses. Each holds its own messages, and names the response before it."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter

from chatcore.chat.completions import Output, SentMessage
from chatcore.library.cleanup import Cleaner
from chatcore.library.library import Library
from chatcore.qa.evidence import Evidence
from chatcore.store.responses import ResponseStore, StoredResponse

_MESSAGES = TypeAdapter(list[SentMessage])


class Responses:
    def __init__(self, library: Library, rows: ResponseStore, cleaner: Cleaner) -> None:
        self._library = library
        self._rows = rows
        self._cleaner = cleaner

    def messages_up_to(self, response_id: str) -> list[SentMessage]:
        own = self._library.llm.tokenizer.fingerprint
        return [
            message if each.tokenizer == own else message._replace(tokens=())
            for each in self._rows.chain(response_id)
            for message in _MESSAGES.validate_python(each.messages)
        ]

    def begin(
        self, key: str, previous_id: str | None, sent: list[SentMessage], body: dict[str, Any]
    ) -> None:
        """Store it before it runs, or its KV would be taken for that of a deleted response."""
        stored, library = self._stored(sent, body), self._library
        with library.quotas.locks[library.owner_id]:
            library.quotas.require_storage(library.owner_id, len(json.dumps(stored)))
            self._rows.add(key, previous_id, stored)

    def end(self, key: str, sent: list[SentMessage], output: Output, body: dict[str, Any]) -> None:
        """A summary's notes are left out, since they must not outlive their document."""
        evidence = replace(output.evidence, notes=()).to_json() if output.evidence else None
        calls, tokens = tuple(output.calls), () if output.calls else tuple(output.tokens)
        said = SentMessage("assistant", output.text, calls, (), tokens, evidence)
        self._rows.change(key, self._stored([*sent, said], body))

    def get(self, response_id: str) -> tuple[dict[str, Any], Evidence | None]:
        stored = self._rows.get(response_id)
        evidence = stored.messages[-1]["evidence"] if stored.messages else None
        return stored.body, Evidence.from_json(evidence) if evidence else None

    def delete(self, response_id: str) -> None:
        with self._cleaner.deleting("The response was deleted."):
            self._rows.delete(response_id)

    def _stored(self, messages: list[SentMessage], body: dict[str, Any]) -> StoredResponse:
        fingerprint = self._library.llm.tokenizer.fingerprint
        return StoredResponse([each._asdict() for each in messages], body, fingerprint)
