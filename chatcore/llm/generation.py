"""One request to the engine, whose events become text and a receipt."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from chatcore.engine.client import EngineClient
from chatcore.engine.protocol import (
    TIERS,
    CountAhead,
    Event,
    Finished,
    FinishReason,
    Forced,
    Progress,
    Request,
    Tier,
    Token,
)
from chatcore.llm.output_parser import OutputParser
from chatcore.llm.text_stream import TextStream

TIER_NAMES: dict[Tier, str] = {"pool": "the pool", "host": "host memory", "disk": "disk"}


@dataclass(frozen=True)
class Receipt:
    reused_from: dict[Tier, int]
    computed_tokens: int
    answer_tokens: int
    wait_seconds: float | None  # It is None before the first token.
    tokens_per_second: float | None  # It is None before the second token.
    model: str = ""  # Release 0.1.0 did not record it.

    @property
    def reused_tokens(self) -> int:
        return sum(self.reused_from.values())

    def __str__(self) -> str:
        reused = f"{self.reused_tokens:,} tokens reused"
        tiers = [tier for tier in TIERS if tier in self.reused_from]
        if len(tiers) == 1:
            reused += f" from {TIER_NAMES[tiers[0]]}"
        elif tiers:
            shares = (f"{self.reused_from[tier]:,} from {TIER_NAMES[tier]}" for tier in tiers)
            reused += f" ({', '.join(shares)})"
        parts = [reused, f"{self.computed_tokens:,} computed"]
        if self.wait_seconds is not None:
            parts.append(f"{self.wait_seconds:.2f} s wait")
        if self.tokens_per_second is not None:
            parts.append(f"{self.tokens_per_second:.1f} tokens/s")
        return " · ".join(parts)


class EndedError(Exception):
    """One of an answer's requests was stopped or has failed, and the answer ends in the same way."""

    def __init__(self, finished: Finished) -> None:
        self.finished = finished


class Generation:
    """Making one submits its request. Its texts only ever grow.

    The engine's thread writes it, and any thread may read it: the page polls it.
    """

    def __init__(
        self,
        engine: EngineClient,
        request: Request,
        stream: TextStream,
        parser: OutputParser,
        model: str,
        opening: list[int],
    ) -> None:
        """The request's prompt ends with `opening`, which counts as output."""
        self.output = ""  # This is all that the model wrote, with any thinking and its tags.
        self.tokens: list[int] = []
        self.scored: list[Token] = []  # An end token is scored too.
        self.finish_reason: FinishReason | None = None  # It is set after the last of the text.
        self.end_token: int | None = None
        self.error = ""
        self.has_left_grammar = False
        self.num_prompt_tokens = len(request.prompt) - len(opening)
        self.num_forced_tokens = 0
        self.progress = Progress({}, 0)
        self.on_change: Callable[[], object] = lambda: None  # It runs on the engine's thread.
        self.asked_at = time.perf_counter()
        self._engine = engine
        self._request = request
        self._stream = stream
        self._parser = parser
        self._model = model
        self._token_times: list[float] = []
        self._finished = threading.Event()
        self._receive(Forced(opening))
        engine.submit(request, self._receive)

    @property
    def text(self) -> str:
        return self._parser.text

    @property
    def thinking(self) -> str:
        return self._parser.thinking

    @property
    def stopped_by(self) -> str:
        """The stop string that ended it, if one did."""
        return self._stream.stopped_by

    @property
    def receipt(self) -> Receipt:
        reused, done = self.progress
        times = self._token_times[:]
        duration = times[-1] - times[0] if times else 0
        return Receipt(
            reused_from=reused,
            computed_tokens=done - sum(reused.values()),
            answer_tokens=len(times),
            wait_seconds=times[0] - self.asked_at if times else None,
            tokens_per_second=(len(times) - 1) / duration if duration else None,
            model=self._model,
        )

    @property
    def num_ahead(self) -> int:
        return self._engine.call(CountAhead(self._request.id))

    def wait(self, timeout: float | None = None) -> bool:
        return self._finished.wait(timeout)

    def cancel(self) -> None:
        self._engine.cancel(self._request)

    def _receive(self, event: Event) -> None:
        match event:
            case Forced(tokens):
                self.num_forced_tokens += len(tokens)
                self.tokens += tokens
                self._write("".join(map(self._stream.push, tokens)))
            case Progress():
                self.progress = event
            case Token(token) if not self._stream.is_stopped:  # One step can bring several.
                self._token_times.append(time.perf_counter())
                self.scored += [event] if event.scores else []
                if token in self._request.end_tokens:
                    self.end_token = token
                else:
                    self.tokens.append(token)
                    self._write(self._stream.push(token))
            case Finished(reason, error, has_left_grammar):
                self._write(self._stream.flush())
                self._parser.finish()
                self.error, self.has_left_grammar = error, has_left_grammar
                self.finish_reason = "stop" if self._stream.is_stopped else reason
                self._finished.set()
        self.on_change()

    def _write(self, piece: str) -> None:
        self.output += piece
        self._parser.push(piece)
        if self._stream.is_stopped:
            self.cancel()
