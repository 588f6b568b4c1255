"""Brings a corpus into the cache: what is needed at once, and the rest while the engine is idle."""

from __future__ import annotations

import contextlib
import threading
from typing import NamedTuple

from chatcore.errors import ChatcoreError
from chatcore.llm.generation import Generation
from chatcore.llm.llm import LLM, GenerationOptions
from chatcore.qa.corpus import Context, Corpus
from chatcore.qa.prompts import DocumentPrefix

# One long document must not push everything else out of the cache.
_SHARE_OF_CACHE = 0.25
_NEGLIGIBLE_TOKENS = 128


class PrefillState(NamedTuple):
    num_done_tokens: int
    num_tokens: int
    num_prefilled_sections: int
    num_sections: int
    was_cached: bool
    error: str


class Prefill:
    def __init__(self, llm: LLM, corpus: Corpus) -> None:
        self.parts: dict[Context, Generation] = {}  # These generations write no token.
        self._llm = llm
        self._corpus = corpus
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._idler: threading.Thread | None = None

    @property
    def is_busy(self) -> bool:
        is_idling = self._idler is not None and self._idler.is_alive()
        return is_idling or not all(part.finish_reason for part in self.parts.copy().values())

    @property
    def state(self) -> PrefillState:
        parts = self.parts.copy()
        sizes = self._corpus.contexts | {key: part.num_prompt_tokens for key, part in parts.items()}
        return PrefillState(
            sum(self._count_done(context, part) for context, part in parts.items()),
            sum(sizes.values()),
            sum(part.finish_reason == "length" for part in parts.values()),
            len(sizes),
            was_cached=all(part.receipt.computed_tokens <= 1 for part in parts.values()),
            error=next((part.error for part in parts.values() if part.error), ""),
        )

    def take_over_from(self, previous: Prefill) -> None:
        """Keep what the prefill of a chat's earlier documents has finished."""
        for context, part in previous.parts.copy().items():
            if part.finish_reason == "length" and context in self._corpus.contexts:
                self.parts.setdefault(context, part)

    def start(self) -> None:
        if len(self._corpus.contexts) == 1:
            self.need(next(iter(self._corpus.contexts)))
        elif not self.is_busy or self._stopped.is_set():
            self._stopped = threading.Event()
            self._idler = threading.Thread(
                target=self._prefill_while_idle, args=[self._stopped], daemon=True
            )
            self._idler.start()

    def need(self, context: Context) -> Generation:
        """Load the context from a tier, or compute it. A section waits until nobody asks."""
        prefix = self._corpus.prefix(context)
        options = GenerationOptions(0, is_background=len(self._corpus.contexts) > 1)
        with self._lock:
            if context not in self.parts or self.parts[context].finish_reason:
                spans = prefix.spans(prefix.tokens)
                self.parts[context] = self._llm.generate(prefix.tokens, options, spans)
            return self.parts[context]

    def cancel(self) -> None:
        self._stopped.set()
        for part in self.parts.copy().values():
            if not part.finish_reason:
                part.cancel()

    def _count_done(self, context: Context, part: Generation) -> int:
        if part.finish_reason or part.progress.num_done_tokens:
            return part.progress.num_done_tokens
        # It may be waiting while another user's request prefills the same text.
        prefix = self._corpus.prefix(context)
        spans = prefix.spans(prefix.tokens)
        return self._llm.count_cached(prefix.tokens, spans, is_for_display=True)

    def _prefill_while_idle(self, stopped: threading.Event) -> None:
        room = _SHARE_OF_CACHE * self._llm.engine.info.cache_tokens
        with contextlib.suppress(ChatcoreError):  # A question that needs it will report it.
            for context, count in self._corpus.contexts.items():
                room -= count
                if room < 0 or stopped.is_set():
                    return
                if context in self.parts and self.parts[context].finish_reason == "length":
                    continue
                part = self.need(context)
                while not part.wait(0.1):
                    if stopped.is_set():
                        return part.cancel()
                if part.finish_reason != "length":
                    return


def is_cached(llm: LLM, prefix: DocumentPrefix) -> bool:
    """Whether so little of the prefix is missing that a question may wait for it."""
    cached = llm.count_cached(prefix.tokens, prefix.spans(prefix.tokens))
    return len(prefix.tokens) - cached <= _NEGLIGIBLE_TOKENS
