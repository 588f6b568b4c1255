"""The thread that owns all cache state. A step is: plan, run, commit."""

from __future__ import annotations

import contextlib
import logging
import math
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from chatcore.engine.census import Census, Holding, Totals, count_holdings, take_census
from chatcore.engine.disk import DISK_ERRORS, DiskCache
from chatcore.engine.request import TIERS, Event, Finished, Progress, Request, Tier, Token
from chatcore.engine.runner import Runner
from chatcore.engine.scheduler import Plan, Scheduler
from chatcore.engine.sequence import Sequence
from chatcore.engine.step_budget import StepTimes
from chatcore.engine.tiers import SwapOptions, Tiers
from chatcore.engine.workers import Workers
from chatcore.errors import EngineError, RequestError, TooLongError
from chatcore_kernels.batch import BLOCK_TOKENS

Listener = Callable[[Event], None]
Result = TypeVar("Result")

STOP_SECONDS = 5.0  # For writing out what is still only in memory
_RETRY_SECONDS = 0.01
_QUESTION_BLOCKS = 2  # What the next question will probably write to
_CENSUS_SECONDS = 0.9  # Counting walks the whole tree, so all who watch share one count.
# A request can be on its way only for moments, so the newest deletions are all that can meet it.
_MAX_FORGOTTEN = 1000
_STOPPED = "The engine has stopped. Restart Chatcore."
_log = logging.getLogger(__name__)


class Engine:
    """Its methods are for any thread. Listeners run on the engine's own."""

    def __init__(self, runner: Runner, disk: DiskCache, options: SwapOptions) -> None:
        self._commands: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.runner = runner
        self.disk = disk
        self.workers = Workers(self._commands.put)
        self.tiers = Tiers(runner.pool, disk, self.workers, options, time.time)
        self.scheduler = Scheduler(self.tiers, BLOCK_TOKENS)
        self.pool_tokens = runner.pool.num_blocks * BLOCK_TOKENS
        self.max_tokens = min(runner.window, self.pool_tokens)
        self.tier_blocks: dict[Tier, int] = {
            "pool": runner.pool.num_blocks,
            "host": options.num_host_blocks,
            "disk": disk.capacity // runner.pool.block_bytes,
        }
        self.cache_tokens = max(self.tier_blocks.values()) * BLOCK_TOKENS
        self.totals = Totals()
        self.num_unfinished: Counter[str] = Counter()  # Requests in the foreground, by scope
        self.num_computed_tokens = 0  # Without drafts
        self.num_accepted_drafts = 0
        self.is_running = True
        self._times = StepTimes(runner.may_draft)
        self._active: dict[Request, tuple[Sequence, Listener]] = {}
        self._forgotten: dict[str, str] = {}  # The reason by tag, oldest first
        self._holdings: dict[str, Holding] = {}
        self._counted_at = -math.inf
        self._accepting = threading.Lock()
        self._discover()
        self._thread = threading.Thread(target=self._serve, name="engine", daemon=True)
        self._thread.start()

    def submit(self, request: Request, listener: Listener) -> None:
        self.require_prompt(request.prompt)
        self._discover()  # Another process may have read this prompt's start.
        self._send(partial(self._start, request, listener))
        with self._accepting:
            self.num_unfinished[request.scope] += not request.is_background

    def cancel(self, request: Request) -> None:
        """Takes effect before the next step. It does nothing to a request that has finished."""
        self._commands.put(partial(self._finish, request, Finished("cancelled")))

    def count_cached(self, request: Request) -> int:
        """In any tier. It reads the tree without waiting for a step, so it is only a good guess."""
        return len(self.scheduler.match(Sequence(request))) * BLOCK_TOKENS

    def count_ahead(self, request: Request) -> int:
        """Its place in the queue; 0 once its turn has come."""
        active = self._active.get(request)
        return self.scheduler.count_ahead(active[0]) if active else 0

    def take_census(self) -> Census:
        def count(future: Future[Census]) -> None:
            if time.monotonic() > self._counted_at + _CENSUS_SECONDS:
                self._holdings, self._counted_at = count_holdings(self.scheduler), time.monotonic()
            future.set_result(take_census(self.scheduler, self.totals, self._holdings))

        return self._await(count)

    def tags(self) -> set[str]:
        """Of every tier and request, and on disk of every model."""

        def find(future: Future[set[str]]) -> None:
            future.set_result({*self.tiers.tree.tags(), *(each.tag for each in self._active)})

        tags = self._await(find)
        with contextlib.suppress(*DISK_ERRORS):
            tags |= self.disk.tags()
        return tags

    def bring_back(self, tags: list[str]) -> None:
        """Starts loading what was last used under the first of these tags that is cached."""

        def want() -> None:
            self.scheduler.wanted = self.tiers.tree.latest_path(tags)

        self._commands.put(want)

    def locate(self, tag_lists: list[list[str]]) -> list[Tier | None]:
        """For each list, the slowest tier that `bring_back` would load from; None if not cached."""

        def find(future: Future[list[Tier | None]]) -> None:
            paths = map(self.tiers.tree.latest_path, tag_lists)
            tiers = ({node.tier for node in path} for path in paths)
            future.set_result([max(found, key=TIERS.index, default=None) for found in tiers])

        return self._await(find)

    def forget(self, tags: list[str], reason: str) -> None:
        """Ends the requests with these tags, and waits until no tier has what only they used."""
        unwanted = set(tags)

        def forget(future: Future[None]) -> None:
            remembered = self._forgotten | dict.fromkeys(tags, reason)
            self._forgotten = dict(list(remembered.items())[-_MAX_FORGOTTEN:])
            for request in list(self._active):
                if {request.tag, *(span.scope for span in request.shared_spans)} & unwanted:
                    self._finish(request, Finished("cancelled", reason))
            self.tiers.forget(tags, partial(future.set_result, None))

        self._await(forget)

    def discard(self, tag: str) -> None:
        """Frees, without waiting, what only this tag used, so that it pushes out nothing of worth."""
        self._commands.put(partial(self.tiers.discard, tag))

    def require_prompt(self, prompt: list[int]) -> None:
        self.require_room(len(prompt))
        if not prompt or min(prompt) < 0 or max(prompt) >= self.runner.vocab_size:
            raise RequestError("The prompt is empty, or has a token that the model does not know.")

    def require_room(self, num_tokens: int, spare: int = 0) -> None:
        """Refuses a prompt that can never fit with `spare` tokens after it."""
        if num_tokens + spare <= self.max_tokens:
            return
        is_window = num_tokens + spare > self.runner.window
        limit = (
            f"the model's window holds {self.runner.window}"
            if is_window
            else f"the KV pool holds {self.max_tokens}"
        )
        reserve = f", of which {spare} must stay free" if spare else ""
        advice = "" if is_window else " Shorten it, or give the pool more with --kv-memory."
        raise TooLongError(f"The prompt has {num_tokens} tokens, but {limit}{reserve}.{advice}")

    def close(self) -> None:
        self._commands.put(self._refuse_more)
        self._thread.join()

    def _send(self, command: Callable[[], None]) -> None:
        with self._accepting:
            if not self.is_running:
                raise EngineError(_STOPPED)
            self._commands.put(command)

    def _await(self, command: Callable[[Future[Result]], None]) -> Result:
        future: Future[Result] = Future()
        self._send(partial(command, future))
        while self._thread.is_alive():
            with contextlib.suppress(TimeoutError):
                return future.result(timeout=1)
        raise EngineError(_STOPPED)

    def _discover(self) -> None:
        with contextlib.suppress(*DISK_ERRORS):
            self._commands.put(partial(self.tiers.mirror.adopt, self.disk.discover()))

    def _refuse_more(self) -> None:
        with self._accepting:
            self.is_running = False

    def _serve(self) -> None:
        try:
            patience: float | None = 0
            while self._apply_commands(patience):
                patience = self._step()
            self._wind_down()
        except Exception:
            _log.exception("The engine has stopped")
            self._refuse_more()
            # The accounts may be broken, so requests are only told. Some are still in the queue.
            while not self._commands.empty():
                with contextlib.suppress(Exception):
                    self._commands.get()()
            for request in list(self._active):
                self._tell(request, Finished("error", _STOPPED))
        self.workers.close()

    def _apply_commands(self, patience: float | None) -> bool:
        with contextlib.suppress(queue.Empty):
            self._commands.get(timeout=patience)()
        for _ in range(self._commands.qsize()):  # No more, or a flood could keep off the next step
            self._commands.get()()
        return self.is_running

    def _step(self) -> float | None:
        """Returns how long the engine may then sleep, if no command comes."""
        plan = self.scheduler.plan(self._times.budget())
        if self.runner.pool.kv.is_cpu:  # A GPU's step does not share its cores with the workers.
            self.workers.set_streaming(any(sequence.is_decoding for sequence in plan.chunks))
        if plan.chunks:
            self._run(plan)
            return 0
        has_work = self._active or self.scheduler.wanted or self.tiers.leaving
        if has_work:
            return _RETRY_SECONDS
        for block in self.tiers.free_blocks[-_QUESTION_BLOCKS:]:
            self.runner.pool.prepare(block)
        return self.tiers.seconds_until_due()

    def _run(self, plan: Plan) -> None:
        started = time.perf_counter()
        try:
            new_tokens = self.runner.run(plan)
        except Exception as error:
            _log.exception("A step failed")
            self.scheduler.abandon(plan)
            if isinstance(error, MemoryError) and len(plan.chunks) > 1:
                self.scheduler.max_running = len(plan.chunks) // 2  # The newest wait their turn.
                return
            for sequence in plan.chunks:
                self._finish(sequence.request, Finished("error", f"The model failed: {error}"))
            return
        self._times.record(plan.num_tokens, time.perf_counter() - started)
        self.num_computed_tokens += sum(plan.chunks.values())
        self.scheduler.commit(plan)
        for sequence, count in plan.chunks.items():
            self._add_to_totals(sequence, count, new_tokens.get(sequence, []))
            self._advance(sequence, new_tokens.get(sequence, []))

    def _add_to_totals(self, sequence: Sequence, num_computed: int, tokens: list[int]) -> None:
        if not sequence.num_new_tokens:
            self.totals.read_tokens += num_computed
            reused = sum((sequence.cached_tokens or {}).values()) if tokens else 0
            self.totals.reused_tokens += reused
            self.totals.saved_seconds += reused * self._times.seconds_per_token

    def _advance(self, sequence: Sequence, tokens: list[int]) -> None:
        request = sequence.request
        if not sequence.num_new_tokens:
            self._tell(
                request, Progress(sequence.cached_tokens or {}, sequence.num_computed_tokens)
            )
        if not tokens and not sequence.num_missing_tokens:
            self._finish(request, Finished("length"))
        for index, token in enumerate(tokens):
            if index and request.is_plain:  # A forced token is computed with the next step.
                self.scheduler.count_computed(sequence, 1)
                self.num_accepted_drafts += 1
            sequence.tokens.append(token)
            self.totals.written_tokens += 1
            self._tell(request, Token(token, sequence.scores))
            if token in request.end_tokens:
                return self._finish(request, Finished("stop"))
            is_full = len(sequence.tokens) > self.max_tokens
            if is_full or sequence.num_new_tokens >= request.max_new_tokens:
                return self._finish(request, Finished("length"))

    def _wind_down(self) -> None:
        self._apply_commands(0)  # The last that were accepted
        for request in list(self._active):
            self._finish(request, Finished("interrupted"))
        self.workers.set_streaming(False)
        self.tiers.save_all()
        deadline = time.monotonic() + STOP_SECONDS
        while (remaining := deadline - time.monotonic()) > 0:
            self.tiers.mirror.write_next()
            if not self.workers.num_pending:
                return
            self._apply_commands(remaining)

    def _start(self, request: Request, listener: Listener) -> None:
        sequence = Sequence(request)
        self._active[request] = sequence, listener
        self.scheduler.add(sequence)
        # A request may have been on its way while its document was deleted.
        for span in request.shared_spans:
            if reason := self._forgotten.get(span.scope):
                self._finish(request, Finished("cancelled", reason))

    def _finish(self, request: Request, finished: Finished) -> None:
        if request in self._active:
            self.scheduler.remove(self._active[request][0])
            self.totals.finished_requests += 1
            with self._accepting:
                self.num_unfinished[request.scope] -= not request.is_background
            self._tell(request, finished)
            del self._active[request]

    def _tell(self, request: Request, event: Event) -> None:
        try:
            self._active[request][1](event)
        except Exception as error:
            _log.exception("A listener failed")
            self._commands.put(partial(self._finish, request, Finished("error", str(error))))
