"""The answer to one question: a generation, any that lead up to it, and its evidence."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from chatcore.engine.protocol import Finished, FinishReason, Tier
from chatcore.llm.generation import Generation, Receipt
from chatcore.qa.evidence import Evidence


class Answer:
    """Any thread may read an answer while it is being written. Its text only ever grows.

    One with evidence ends when `finish` is called, after its check. Any other ends with its generation.
    """

    def __init__(self, evidence: Evidence | None = None) -> None:
        self.evidence = evidence
        self.generation: Generation | None = None
        self.preparations: list[Generation] = []
        self.stage = "…"  # It says how far the preparations are.
        self.on_change: Callable[[], object] = lambda: None
        self.is_cancelled = False
        self.num_pauses = 0
        self._may_run = threading.Event()
        self._may_run.set()
        self._parts: list[str | Generation] = []
        self._ending: Finished | None = None
        self._finished = threading.Event()

    @property
    def text(self) -> str:
        return "".join(each if isinstance(each, str) else each.text for each in self._parts[:])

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
    def progress(self) -> str:
        """What to show below the text while the answer has not ended."""
        if not self.generation:
            return self.stage
        return "Checking…" if self.generation.finish_reason and self.evidence else ""

    @property
    def is_from_excerpts(self) -> bool:
        return self.evidence is not None and self.evidence.mode == "excerpts"

    @property
    def tokens(self) -> list[int]:
        return self.generation.tokens if self.generation else []

    @property
    def finish_reason(self) -> FinishReason | None:
        if self.generation and not self.evidence:
            return self.generation.finish_reason
        return self._ending.reason if self._ending else None

    @property
    def error(self) -> str:
        if self._ending:
            return self._ending.error
        return self.generation.error if self.generation else ""

    @property
    def receipt(self) -> Receipt:
        generations = [*self.preparations, *filter(None, [self.generation])]
        if not generations:
            return Receipt({}, 0, 0, None, None)
        shown = next((each for each in self._parts if not isinstance(each, str)), generations[-1])
        receipts = [each.receipt for each in generations]
        reused: Counter[Tier] = Counter()
        for receipt in receipts:
            reused.update(receipt.reused_from)
        if (wait := shown.receipt.wait_seconds) is not None:
            wait += shown.asked_at - generations[0].asked_at
        computed = sum(each.computed_tokens for each in receipts)
        return replace(
            shown.receipt, reused_from=dict(reused), computed_tokens=computed, wait_seconds=wait
        )

    def prepare(self, generation: Generation) -> Generation:
        self.preparations.append(generation)
        if self.is_cancelled or self.is_paused:
            generation.cancel()
        return generation

    @property
    def can_pause(self) -> bool:
        """Only the notes of a summary can be taken up again, since nobody has read them yet."""
        is_summary = self.evidence is not None and self.evidence.mode == "summary"
        return is_summary and not (self.generation or self.is_cancelled or self._ending)

    @property
    def is_paused(self) -> bool:
        return not self._may_run.is_set() and self.can_pause

    def pause(self) -> None:
        if self.can_pause:
            self.num_pauses += 1
            self._may_run.clear()
            self._cancel_generations()

    def resume(self) -> None:
        self._may_run.set()

    def wait_while_paused(self) -> None:
        self._may_run.wait()

    def add_note(self, note: str) -> None:
        assert self.evidence
        self.evidence = replace(self.evidence, notes=(*self.evidence.notes, note))

    def begin(self, generation: Generation) -> None:
        """Make this generation the whole answer."""
        self.generation = generation
        self.go_on("", generation)
        if self.is_cancelled:
            generation.cancel()

    def go_on(self, heading: str, generation: Generation) -> None:
        """Show a generation after all that is there."""
        self._parts += [heading, generation]
        generation.on_change = lambda: self.on_change()
        self.on_change()

    def write(self, text: str, evidence: Evidence) -> None:
        """Add text that our own code has composed."""
        self._parts.append(text)
        self.evidence = evidence

    def finish(self, failure: Finished | None = None) -> None:
        """Without a failure, it ends as the first of its shown generations that did not stop."""
        endings = (
            Finished(each.finish_reason, each.error)
            for each in self._parts
            if not isinstance(each, str) and each.finish_reason and each.finish_reason != "stop"
        )
        self._ending = failure or next(endings, Finished("stop"))
        self._finished.set()
        self.on_change()

    def wait(self, timeout: float | None = None) -> bool:
        if self.generation and not self.evidence:
            return self.generation.wait(timeout)
        return self._finished.wait(timeout)

    def cancel(self) -> None:
        self.is_cancelled = True
        self.resume()
        self._cancel_generations()

    def _cancel_generations(self) -> None:
        for generation in filter(None, [*self.preparations, self.generation]):
            if not generation.finish_reason:
                generation.cancel()
