"""A batch's requests to the model, which can all be stopped at once."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from chatcore.chat.answer import Answer
from chatcore.chat.assistant import AnswerOptions
from chatcore.chat.chats import Chats
from chatcore.chat.reply import Reply
from chatcore.engine.prefix_tree import common_length
from chatcore.engine.request import Span
from chatcore.errors import JobError

Result = TypeVar("Result", Answer, Reply)


class Calls:
    def __init__(
        self, chats: Chats, job_id: str | None = None, is_background: bool = False
    ) -> None:
        """The KV of a job of the server's is deleted with it."""
        self.chats = chats
        self.job_id = job_id
        self.assistant = chats.assistant
        self._is_background = is_background
        self._scope = f"job:{job_id}" if job_id else f"batch:{chats.owner_id}"
        self._prefix: list[int] = []
        self._running: set[Answer | Reply] = set()
        self._stopped = threading.Event()

    def options(self, options: AnswerOptions) -> AnswerOptions:
        return replace(options, is_background=self._is_background, is_bulk=True)

    def read_prefix(self, tokens: list[int]) -> None:
        """What all rows' prompts start with. Read by itself, its last short block is shared too."""
        self.assistant.engine.require_room(len(tokens), spare=1)
        self._prefix = tokens
        self.answer(tokens, AnswerOptions(0), self._scope)

    @contextmanager
    def row(self) -> Iterator[str]:
        """A tag for one row's KV, which is freed afterwards: it would only push out chats."""
        tag = f"row-{uuid.uuid4().hex}:{self.chats.owner_id}"
        try:
            yield tag
        finally:
            self.assistant.engine.discard(tag)

    def answer(self, prompt: list[int], options: AnswerOptions, tag: str) -> Answer:
        spans = (Span(common_length(prompt, self._prefix), self._scope),)
        return self.wait(self.assistant.answer(prompt, self.options(options), spans, tag))

    def wait(self, result: Result) -> Result:
        self._running.add(result)
        if self._stopped.is_set():
            result.cancel()
        result.wait()
        self._running.remove(result)
        is_rows_fault = isinstance(result, Answer) and result.has_left_grammar
        if result.finish_reason not in ("stop", "length") and not is_rows_fault:
            # No RequestError: it is not the row's fault, so the row is tried again later.
            raise JobError(result.error or "It was stopped.")
        return result

    def stop(self) -> None:
        self._stopped.set()
        for result in self._running.copy():
            result.cancel()
