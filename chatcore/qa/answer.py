"""The answer to one question: a generation, any that lead up to it, and its evidence."""

from __future__ import annotations

import logging
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from chatcore.engine.protocol import Finished, FinishReason, Tier
from chatcore.llm.generation import Generation, Receipt
from chatcore.qa.evidence import Evidence
from chatcore.qa.support import Support


class Answer:
    """Any thread may read an answer while it is being written."""

    def __init__(
        self, evidence: Evidence | None = None, check: Callable[[str], Support] | None = None
    ) -> None:
        self.generation: Generation | None = None
        self.preparations: list[Generation] = []
        self.stage = ""  # It says how far the preparations are.
        self.on_change: Callable[[], object] = lambda: None
        self.is_cancelled = False
        self._evidence = evidence
        self._check = check
        self._failure: Finished | None = None
        self._begun = threading.Event()

    @property
    def text(self) -> str:
        return self.generation.text if self.generation else ""

    @property
    def thinking(self) -> str:
        return self.generation.thinking if self.generation else ""

    @property
    def status(self) -> str:
        """What to show until the model has written something."""
        if not self.generation:
            return self.stage
        receipt, total = self.generation.receipt, self.generation.num_prompt_tokens
        done = 100 * receipt.computed_tokens // max(1, total - receipt.reused_tokens)
        if ahead := self.generation.num_ahead:
            return f"Waiting: you are number {ahead + 1} in the queue."
        return f"Reading… {done}%" if 0 < done < 100 else "…"

    @property
    def is_from_excerpts(self) -> bool:
        return self._evidence is not None and self._evidence.mode == "excerpts"

    @property
    def tokens(self) -> list[int]:
        return self.generation.tokens if self.generation else []

    @property
    def finish_reason(self) -> FinishReason | None:
        if self._failure:
            return self._failure.reason
        return self.generation.finish_reason if self.generation else None

    @property
    def error(self) -> str:
        if self._failure:
            return self._failure.error
        return self.generation.error if self.generation else ""

    @property
    def receipt(self) -> Receipt:
        last = self.generation.receipt if self.generation else Receipt({}, 0, 0, None, None)
        reused: Counter[Tier] = Counter(last.reused_from)
        computed = last.computed_tokens
        for receipt in [each.receipt for each in self.preparations[:]]:
            reused.update(receipt.reused_from)
            computed += receipt.computed_tokens
        wait = last.wait_seconds
        if wait is not None and self.generation and self.preparations:
            wait += self.generation.asked_at - self.preparations[0].asked_at
        return replace(last, reused_from=dict(reused), computed_tokens=computed, wait_seconds=wait)

    @property
    def evidence(self) -> Evidence | None:
        """The sources are added the first time that this is read after the answer has ended."""
        check = self._check
        if self._evidence and check and self.finish_reason and (said := self.text.strip()):
            try:
                support = check(said)
            except Exception:  # The answer must still be saved and shown.
                logging.getLogger(__name__).exception("An answer could not be checked")
                support = Support((), False, ())
            self._evidence = replace(self._evidence, **support._asdict())
            self._check = None
        return self._evidence

    def prepare(self, generation: Generation) -> Generation:
        self.preparations.append(generation)
        if self.is_cancelled:
            generation.cancel()
        return generation

    def add_note(self, note: str) -> None:
        assert self._evidence
        self._evidence = replace(self._evidence, notes=(*self._evidence.notes, note))

    def begin(self, generation: Generation) -> None:
        self.generation = generation
        generation.on_change = lambda: self.on_change()
        if self.is_cancelled:
            generation.cancel()
        self._begun.set()
        self.on_change()

    def fail(self, failure: Finished) -> None:
        """End the answer with an error before any of its own tokens was generated."""
        self._failure = failure
        self._begun.set()
        self.on_change()

    def wait(self, timeout: float | None = None) -> bool:
        return self._begun.wait(timeout) and (
            self.generation is None or self.generation.wait(timeout)
        )

    def cancel(self) -> None:
        self.is_cancelled = True
        for generation in filter(None, [*self.preparations, self.generation]):
            if not generation.finish_reason:
                generation.cancel()
