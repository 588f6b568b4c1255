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

    def messages_up_to(self, response_id: str) -> tuple[list[SentMessage], str]:
        """Return the messages of the chain that ends with this response, and its first one's id."""
        own, chain = self._library.llm.tokenizer.fingerprint, self._rows.chain(response_id)
        messages = [
            message if each.tokenizer == own else message._replace(tokens=())
            for each in chain
            for message in _MESSAGES.validate_python(each.messages)
        ]
        return messages, chain[0].first_id

    def begin(
        self,
        key: str,
        previous_id: str,
        first_id: str,
        sent: list[SentMessage],
        body: dict[str, Any],
    ) -> None:
        """Store a response before it runs, or its KV would be taken for that of a deleted one."""
        library, messages = self._library, [each._asdict() for each in sent]
        stored = StoredResponse(messages, body, library.llm.tokenizer.fingerprint, first_id)
        with library.quotas.locks[library.owner_id]:
            library.quotas.require_storage(library.owner_id, len(json.dumps(stored)))
            self._rows.add(key, previous_id or None, stored)

    def end(self, key: str, output: Output, body: dict[str, Any]) -> None:
        """A summary's notes are left out, since they must not outlive their document."""
        evidence = replace(output.evidence, notes=()).to_json() if output.evidence else None
        calls, tokens = tuple(output.calls), () if output.calls else tuple(output.tokens)
        said = SentMessage("assistant", output.text, calls, (), tokens, evidence)
        self._rows.finish(key, said._asdict(), body)

    def get(self, response_id: str) -> tuple[dict[str, Any], Evidence | None]:
        stored = self._rows.get(response_id)
        evidence = stored.messages[-1]["evidence"] if stored.messages else None
        return stored.body, Evidence.from_json(evidence) if evidence else None

    def delete(self, response_id: str) -> None:
        with self._cleaner.deleting("The response, or another of its chain, was deleted."):
            self._rows.delete(response_id, has_run=True)

    def discard(self, response_id: str) -> None:
        """Take back one that was refused, and leave its chain's KV alone."""
        self._rows.delete(response_id, has_run=False)
