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
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from chatcore.engine import encoding
from chatcore.engine.cache.disk import DISK_ERRORS, DiskCache
from chatcore.engine.cache.tiers import SwapOptions, Tiers
from chatcore.engine.cache.workers import Workers
from chatcore.engine.census import take_census
from chatcore.engine.heap import trim_heap
from chatcore.engine.protocol import (
    BringBack,
    Cancel,
    Census,
    CheckSchema,
    Command,
    CountAhead,
    CountCached,
    CountUnfinished,
    Describe,
    Discard,
    Encode,
    EngineInfo,
    Event,
    Finished,
    Forced,
    Forget,
    IsReady,
    IsRunning,
    ListTags,
    Progress,
    Request,
    Shutdown,
    Split,
    Submit,
    TakeCensus,
    Tier,
    Token,
    Totals,
)
from chatcore.engine.runner import Runner
from chatcore.engine.sampling.grammar import Grammars
from chatcore.engine.scheduler import Scheduler, StepPlan
from chatcore.engine.sequence import Sequence
from chatcore.engine.step_budget import StepTimes
from chatcore.errors import EngineError, TooFewTokensError
from chatcore.model.encoders import load_encoder
from chatcore_kernels.batch import BLOCK_TOKENS

Result = TypeVar("Result")

STOP_SECONDS = 5.0  # A stop waits this long for blocks to reach the disk.
_RETRY_SECONDS = 0.01
_QUESTION_BLOCKS = 2  # The next question will probably write to this many blocks.
_CENSUS_SECONDS = 0.9  # Counting walks the whole tree, so all who watch share one count.
# A request can be on its way only for moments, so the newest deletions are all that can meet it.
_MAX_FORGOTTEN = 1000
_STOPPED = "The engine has stopped. Restart Chatcore."
_log = logging.getLogger(__name__)


class Engine:
    """Any thread may call `handle`. Events go to `emit`, on the engine's own thread."""

    def __init__(
        self,
        runner: Runner,
        disk: DiskCache,
        options: SwapOptions,
        grammars: Grammars,
        num_threads: int,
    ) -> None:
        self.emit: Callable[[int, Event], None] = lambda request_id, event: None
        self._grammars = grammars
        self._encoders = encoding.EncoderTurns(num_threads)
        self._commands: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.runner = runner
        self.disk = disk
        self.workers = Workers(self._commands.put)
        self.tiers = Tiers(runner.pool, disk, self.workers, options, time.time)
        self.scheduler = Scheduler(self.tiers, BLOCK_TOKENS, runner.traits)
        tier_blocks: dict[Tier, int] = {
            "pool": runner.pool.num_blocks,
            "host": options.num_host_blocks,
            "disk": disk.capacity // runner.pool.block_bytes,
        }
        self._info = EngineInfo(
            runner.window,
            runner.vocab_size,
            BLOCK_TOKENS,
            tier_blocks,
            runner.traits.reserved_blocks,
        )
        self.totals = Totals()
        self._num_unfinished: Counter[str] = Counter()
        self.num_computed_tokens = 0  # Drafts are not counted here.
        self.num_accepted_drafts = 0
        self.is_running = True
        self._times = StepTimes(runner.may_draft)
        self._active: dict[int, Sequence] = {}  # The keys are the requests' ids.
        self._forgotten: dict[str, str] = {}  # It maps tags to reasons, oldest first.
        self._census: Census | None = None
        self._counted_at = -math.inf
        self._has_run_since_trim = False
        self._accepting = threading.Lock()
        self._discover()
        self._thread = threading.Thread(target=self._serve, name="engine", daemon=True)
        self._thread.start()

    def handle(self, command: Command[Any]) -> object:
        match command:
            case Submit(request):
                self._submit(request)
            case Cancel(request_id):
                self._commands.put(partial(self._finish, request_id, Finished("cancelled")))
            case CheckSchema(schema, scope):
                self._grammars.constrain(schema, scope)
            case Encode():
                return self._await(partial(self._encoders.add, encoding.prepare(command)))
            case Split(texts):
                return list(map(load_encoder("embedder").split, texts))
            case BringBack(tags):
                self._commands.put(partial(self._bring_back, tags))
            case Forget(tags, reason):
                self._await(partial(self._forget, tags, reason))
                return True
            case Discard(tag):
                self._commands.put(partial(self.tiers.discard, tag))
            case CountCached(request):
                return self.scheduler.count_cached(Sequence(request))
            case CountAhead(request_id):
                sequence = self._active.get(request_id)
                return self.scheduler.count_ahead(sequence) if sequence else 0
            case CountUnfinished(scope):
                return self._num_unfinished[scope]
            case ListTags():
                return self._list_tags()
            case TakeCensus():
                return self._ask(self._take_census)
            case Describe():
                return self._info
            case IsRunning() | IsReady():
                return self.is_running
            case Shutdown():
                self._commands.put(self._refuse_more)
                self._thread.join()
        return None

    def _submit(self, request: Request) -> None:
        """Check the request and compile its grammar on the caller's thread, so no step waits."""
        constraint, forced = None, []
        if request.schema is not None:
            constraint = self._grammars.constrain(request.schema, request.scope)
            forced, limit = constraint.take_forced(), request.max_new_tokens
            if forced and len(forced) >= limit:
                raise TooFewTokensError(f"The schema needs more than the limit of {limit} tokens.")
            request = replace(
                request, prompt=request.prompt + forced, max_new_tokens=limit - len(forced)
            )
            constraint.skip(request.written)
        self._info.require_prompt(request.prompt)
        self._discover()  # Another process may have prefilled this prompt's start.
        self._send(partial(self._start, Sequence(request, constraint), forced))
        with self._accepting:
            self._num_unfinished[request.scope] += not request.is_background

    def _take_census(self) -> Census:
        """All its figures are of one moment, so that they agree."""
        if not self._census or time.monotonic() > self._counted_at + _CENSUS_SECONDS:
            self._census = take_census(self.scheduler, self.totals)
            self._counted_at = time.monotonic()
        return self._census

    def _list_tags(self) -> set[str]:
        active = self._active.values()
        tags = self._ask(lambda: {*self.tiers.tree.tags(), *(each.request.tag for each in active)})
        with contextlib.suppress(*DISK_ERRORS):
            tags |= self.disk.tags()
        return tags

    def _bring_back(self, tags: list[str]) -> None:
        self.scheduler.wanted = self.tiers.tree.latest_path(tags)

    def _forget(self, tags: list[str], reason: str, done: Future[None]) -> None:
        unwanted = dict.fromkeys(tags, reason)
        self._forgotten = dict(list((self._forgotten | unwanted).items())[-_MAX_FORGOTTEN:])
        for request in [each.request for each in self._active.values()]:
            if {request.tag, *(span.scope for span in request.shared_spans)} & unwanted.keys():
                self._finish(request.id, Finished("cancelled", reason))
        self.tiers.forget(tags, partial(done.set_result, None))

    def _ask(self, function: Callable[[], Result]) -> Result:
        """Run `function` on the engine's thread, between two steps."""

        def run(future: Future[Result]) -> None:
            future.set_result(function())

        return self._await(run)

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
            # The cache's state may be corrupt, so requests are told and nothing is freed. Queued
            # commands run first, since some of them start requests.
            while not self._commands.empty():
                with contextlib.suppress(Exception):
                    self._commands.get()()
            for request_id in list(self._active):
                self._tell(request_id, Finished("error", _STOPPED))
        self.workers.close()
        self._encoders.close()

    def _apply_commands(self, patience: float | None) -> bool:
        with contextlib.suppress(queue.Empty):
            self._commands.get(timeout=patience)()
        for _ in range(self._commands.qsize()):  # Later ones wait, or a flood would stall steps.
            self._commands.get()()
        return self.is_running

    def _step(self) -> float | None:
        """Run one step, and return how long the engine may then sleep, if no command comes."""
        if (patience := self._encoders.take_turn(self._active.values())) is not None:
            return patience
        plan = self.scheduler.plan(self._times.budget())
        if self.runner.pool.kv.is_cpu:  # A GPU's step does not share its cores with the workers.
            self.workers.set_streaming(any(sequence.is_decoding for sequence in plan.chunks))
        if plan.chunks:
            self._run(plan)
            return 0
        if self._encoders.has_work and not self._active:
            return 0
        has_work = self._active or self.scheduler.wanted or self.tiers.leaving
        if has_work:
            return _RETRY_SECONDS
        for block in self.tiers.free_blocks[-_QUESTION_BLOCKS:]:
            self.runner.pool.prepare(block)
        # With nothing due, even the last KV has gone idle, so no question is likely to meet the pause.
        if (patience := self.tiers.seconds_until_due()) is None and self._has_run_since_trim:
            self._has_run_since_trim = False
            trim_heap()
        return patience

    def _run(self, plan: StepPlan) -> None:
        started, self._has_run_since_trim = time.perf_counter(), True
        try:
            new_tokens = self.runner.run(plan)
        except Exception as error:
            _log.exception("A step failed")
            self.scheduler.abandon(plan)
            if isinstance(error, MemoryError) and len(plan.chunks) > 1:
                self.scheduler.max_running = len(plan.chunks) // 2  # The newest wait their turn.
                return
            for sequence in plan.chunks:
                self._finish(sequence.request.id, Finished("error", f"The model failed: {error}"))
            return
        self._times.record(plan.num_tokens, time.perf_counter() - started)
        self.num_computed_tokens += sum(plan.chunks.values())
        self.scheduler.commit(plan)
        for sequence, count in plan.chunks.items():
            self._add_to_totals(sequence, count, new_tokens.get(sequence, []))
            self._advance(sequence, new_tokens.get(sequence, []))

    def _add_to_totals(self, sequence: Sequence, num_computed: int, tokens: list[int]) -> None:
        if not sequence.num_new_tokens:
            self.totals.prefilled_tokens += num_computed
            reused = sum((sequence.cached_tokens or {}).values()) if tokens else 0
            self.totals.reused_tokens += reused
            self.totals.saved_seconds += reused * self._times.seconds_per_token

    def _advance(self, sequence: Sequence, tokens: list[int]) -> None:
        request = sequence.request
        if not sequence.num_new_tokens:
            self._tell(
                request.id, Progress(sequence.cached_tokens or {}, sequence.num_computed_tokens)
            )
        if not tokens and not sequence.num_missing_tokens:
            self._finish(request.id, Finished("length"))
        for index, token in enumerate(tokens):
            if index and request.is_plain:  # A forced token is computed with the next step.
                self.scheduler.accept_draft(sequence)
                self.num_accepted_drafts += 1
            sequence.tokens.append(token)
            self.totals.written_tokens += 1
            self._tell(request.id, Token(token, sequence.scores))
            if token in request.end_tokens:
                return self._finish(request.id, Finished("stop"))
            is_full = len(sequence.tokens) > self._info.max_tokens
            if is_full or sequence.num_new_tokens >= request.max_new_tokens:
                return self._finish(request.id, Finished("length"))

    def _wind_down(self) -> None:
        self._apply_commands(0)  # These are the last commands that were accepted.
        for request_id in list(self._active):
            self._finish(request_id, Finished("interrupted"))
        self.workers.set_streaming(False)
        self.tiers.save_all()
        deadline = time.monotonic() + STOP_SECONDS
        while (remaining := deadline - time.monotonic()) > 0:
            self.tiers.mirror.write_next()
            if not self.workers.num_pending:
                return
            self._apply_commands(remaining)

    def _start(self, sequence: Sequence, forced: list[int]) -> None:
        request = sequence.request
        self._active[request.id] = sequence
        self.scheduler.add(sequence)
        if forced:
            self._tell(request.id, Forced(forced))
        # A request may have been on its way while its document was deleted.
        for span in request.shared_spans:
            if reason := self._forgotten.get(span.scope):
                self._finish(request.id, Finished("cancelled", reason))

    def _finish(self, request_id: int, finished: Finished) -> None:
        if not (sequence := self._active.get(request_id)):
            return
        self.scheduler.remove(sequence)
        if len(self._active) == 1:  # An engine at rest must not be shown as busy.
            self._census = None
        self.totals.finished_requests += 1
        with self._accepting:
            self._num_unfinished[sequence.request.scope] -= not sequence.request.is_background
        if sequence.constraint and (failure := sequence.constraint.error):
            message = f"The answer could not keep to the schema: {failure}"
            finished = Finished("error", message, has_left_grammar=True)
        self._tell(request_id, sequence.failure or finished)
        del self._active[request_id]

    def _tell(self, request_id: int, event: Event) -> None:
        try:
            self.emit(request_id, event)
        except Exception as error:
            _log.exception("A listener failed")
            failure = self._active[request_id].failure = Finished("error", str(error))
            self._commands.put(partial(self._finish, request_id, failure))
