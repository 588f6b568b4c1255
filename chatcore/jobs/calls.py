"""A batch's requests to the model, which can all be stopped at once."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from chatcore.engine.protocol import Discard, Span
from chatcore.errors import JobError
from chatcore.library.library import Library
from chatcore.llm.generation import Generation
from chatcore.llm.llm import GenerationOptions
from chatcore.qa.answer import Answer
from chatcore.tokens import common_length

Result = TypeVar("Result", Generation, Answer)


class Calls:
    def __init__(
        self, library: Library, job_id: str | None = None, is_background: bool = False
    ) -> None:
        """The KV of a job of the server's is deleted with it."""
        self.library = library
        self.job_id = job_id
        self.llm = library.llm
        self.encoders = self.llm.encoders and self.llm.encoders.in_background()
        self._is_background = is_background
        self._scope = f"job:{job_id}" if job_id else f"batch:{library.owner_id}"
        self._prefix: list[int] = []
        self._running: set[Generation | Answer] = set()
        self._stopped = threading.Event()

    def options(self, options: GenerationOptions) -> GenerationOptions:
        return replace(options, is_background=self._is_background, is_bulk=True)

    def prefill_prefix(self, tokens: list[int]) -> None:
        """Prefill the start of all rows' prompts by itself, so that its short last block is shared."""
        self.llm.engine.info.require_room(len(tokens), spare=1)
        self._prefix = tokens
        self.generate(tokens, GenerationOptions(0), self._scope)

    @contextmanager
    def row(self) -> Iterator[str]:
        """Yield a tag for one row's KV, which is freed afterwards: it would only push out chats."""
        tag = (
            f"row-{uuid.uuid4().hex}:{','.join(filter(None, [self.library.owner_id, self.job_id]))}"
        )
        try:
            yield tag
        finally:
            self.llm.engine.call(Discard(tag))

    def generate(self, prompt: list[int], options: GenerationOptions, tag: str) -> Generation:
        spans = (Span(common_length(prompt, self._prefix), self._scope),)
        return self.wait(self.llm.generate(prompt, self.options(options), spans, tag))

    def wait(self, result: Result) -> Result:
        self._running.add(result)
        if self._stopped.is_set():
            result.cancel()
        result.wait()
        self._running.remove(result)
        is_rows_fault = isinstance(result, Generation) and result.has_left_grammar
        if result.finish_reason not in ("stop", "length") and not is_rows_fault:
            # This is not the row's fault, so the row is not marked as failed, and is tried again.
            raise JobError(result.error or "It was stopped.")
        return result

    def require_running(self) -> None:
        if self._stopped.is_set():
            raise JobError("It was stopped.")

    def stop(self) -> None:
        self._stopped.set()
        for result in self._running.copy():
            result.cancel()
