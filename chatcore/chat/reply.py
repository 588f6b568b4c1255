"""The reply to one question: an answer, perhaps after others that lead up to it, and its sources."""

from __future__ import annotations

import logging
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from chatcore.chat.answer import Answer, Receipt
from chatcore.chat.grounding import Grounding
from chatcore.chat.thoughts import split_thought
from chatcore.documents.sources import Support
from chatcore.engine.request import Finished, FinishReason, Tier


class Reply:
    """Any thread may read it."""

    def __init__(
        self, grounding: Grounding | None = None, check: Callable[[str], Support] | None = None
    ) -> None:
        self.answer: Answer | None = None
        self.preparations: list[Answer] = []
        self.stage = ""  # Of the preparations
        self.on_change: Callable[[], object] = lambda: None
        self.is_cancelled = False
        self._grounding = grounding
        self._check = check
        self._failure: Finished | None = None
        self._begun = threading.Event()

    @property
    def text(self) -> str:
        return self.answer.text if self.answer else ""

    @property
    def status(self) -> str:
        """While there is no text."""
        if not self.answer:
            return self.stage
        receipt, total = self.answer.receipt, self.answer.num_prompt_tokens
        done = 100 * receipt.computed_tokens // max(1, total - receipt.reused_tokens)
        if ahead := self.answer.num_ahead:
            return f"Waiting: you are number {ahead + 1} in the queue."
        return f"Reading… {done}%" if 0 < done < 100 else "…"

    @property
    def is_from_excerpts(self) -> bool:
        return self._grounding is not None and self._grounding.mode == "excerpts"

    @property
    def tokens(self) -> list[int]:
        return self.answer.tokens if self.answer else []

    @property
    def finish_reason(self) -> FinishReason | None:
        if self._failure:
            return self._failure.reason
        return self.answer.finish_reason if self.answer else None

    @property
    def error(self) -> str:
        if self._failure:
            return self._failure.error
        return self.answer.error if self.answer else ""

    @property
    def receipt(self) -> Receipt:
        last = self.answer.receipt if self.answer else Receipt({}, 0, 0, None, None)
        reused: Counter[Tier] = Counter(last.reused_from)
        computed = last.computed_tokens
        for receipt in [each.receipt for each in self.preparations[:]]:
            reused.update(receipt.reused_from)
            computed += receipt.computed_tokens
        wait = last.wait_seconds
        if wait is not None and self.answer and self.preparations:
            wait += self.answer.asked_at - self.preparations[0].asked_at
        return replace(last, reused_from=dict(reused), computed_tokens=computed, wait_seconds=wait)

    @property
    def grounding(self) -> Grounding | None:
        """With its sources once the answer has ended."""
        check = self._check
        if (
            self._grounding
            and check
            and self.finish_reason
            and (said := split_thought(self.text).said.strip())
        ):
            try:
                sources, is_supported, false_quotes = check(said)
            except Exception:  # The answer must still be saved and shown.
                logging.getLogger(__name__).exception("An answer could not be checked")
                sources, is_supported, false_quotes = [], False, []
            self._grounding = replace(
                self._grounding,
                sources=tuple(sources),
                is_supported=is_supported,
                false_quotes=tuple(false_quotes),
            )
            self._check = None
        return self._grounding

    def prepare(self, answer: Answer) -> Answer:
        self.preparations.append(answer)
        if self.is_cancelled:
            answer.cancel()
        return answer

    def add_note(self, note: str) -> None:
        assert self._grounding
        self._grounding = replace(self._grounding, notes=(*self._grounding.notes, note))

    def begin(self, answer: Answer) -> None:
        self.answer = answer
        answer.on_change = lambda: self.on_change()
        if self.is_cancelled:
            answer.cancel()
        self._begun.set()
        self.on_change()

    def fail(self, failure: Finished) -> None:
        """Instead of `begin`."""
        self._failure = failure
        self._begun.set()
        self.on_change()

    def wait(self, timeout: float | None = None) -> bool:
        return self._begun.wait(timeout) and (self.answer is None or self.answer.wait(timeout))

    def cancel(self) -> None:
        self.is_cancelled = True
        for answer in filter(None, [*self.preparations, self.answer]):
            if not answer.finish_reason:
                answer.cancel()
