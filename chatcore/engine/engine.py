"""The thread that owns all cache state. A step is: plan, run, commit."""

from __future__ import annotations

import logging
import queue
import threading
import time
from collections.abc import Callable
from functools import partial

from chatcore.engine.request import Event, Finished, Progress, Request, Token
from chatcore.engine.runner import Runner
from chatcore.engine.scheduler import Scheduler
from chatcore.engine.sequence import Sequence
from chatcore.engine.step_budget import StepBudget
from chatcore.errors import EngineError, RequestError, TooLongError

Listener = Callable[[Event], None]
_log = logging.getLogger(__name__)


class Engine:
    """Its methods are for any thread. Listeners run on the engine's own."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.scheduler = Scheduler(runner.num_blocks, runner.block_tokens)
        self.max_tokens = min(runner.window, runner.num_blocks * runner.block_tokens)
        self.num_computed_tokens = 0
        self.is_running = True
        self._budget = StepBudget()
        self._active: dict[Request, tuple[Sequence, Listener]] = {}
        self._commands: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._submitting = threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="engine", daemon=True)
        self._thread.start()

    def submit(self, request: Request, listener: Listener) -> None:
        prompt = request.prompt
        self.require_room(len(prompt))
        if not prompt or min(prompt) < 0 or max(prompt) >= self.runner.vocab_size:
            raise RequestError("The prompt is empty, or has a token that the model does not know.")
        with self._submitting:
            if not self.is_running:
                raise EngineError("The engine has stopped. Restart Chatcore.")
            self._commands.put(partial(self._start, request, listener))

    def cancel(self, request: Request) -> None:
        """Takes effect before the next step. It does nothing to a request that has finished."""
        self._commands.put(partial(self._finish, request, Finished("cancelled")))

    def close(self) -> None:
        self._commands.put(self._refuse_requests)
        self._thread.join()

    def require_room(self, num_tokens: int, spare: int = 0) -> None:
        """Refuses a prompt that can never fit with `spare` tokens after it."""
        if num_tokens + spare <= self.max_tokens:
            return
        size = f"The prompt has {num_tokens} tokens" + (f" and needs {spare} more" if spare else "")
        if num_tokens + spare > self.runner.window:
            raise TooLongError(f"{size}, but the model's window holds {self.runner.window}.")
        raise TooLongError(
            f"{size}, but the KV pool holds {self.max_tokens}. Give it more with --kv-memory."
        )

    def _serve(self) -> None:
        try:
            while self._apply_commands():
                if self._active:
                    self._step()
        except Exception:
            _log.exception("The engine has stopped")
        self._refuse_requests()
        # The accounts may be broken, so from here on requests are only told.
        while not self._commands.empty():
            try:
                self._commands.get()()
            except Exception:
                _log.exception("A request could not be ended cleanly")
        for request in list(self._active):
            self._tell(request, Finished("error", "The engine has stopped."))

    def _apply_commands(self) -> bool:
        if not self._active:
            self._commands.get()()
        while not self._commands.empty():
            self._commands.get()()
        return self.is_running

    def _step(self) -> None:
        plan = self.scheduler.plan(self._budget.streaming, self._budget.idle)
        started = time.perf_counter()
        try:
            new_tokens = self.runner.run(plan)
        except Exception as error:
            _log.exception("A step failed")
            # Those that were only admitted go too, since their copies may not have been made.
            for sequence in list(self.scheduler.running):
                self.scheduler.discard(sequence)
                self._tell(sequence.request, Finished("error", f"The model failed: {error}"))
                del self._active[sequence.request]
            return
        num_tokens = sum(plan.chunks.values())
        self._budget.record(num_tokens, time.perf_counter() - started)
        self.num_computed_tokens += num_tokens
        for sequence, count in plan.chunks.items():
            self.scheduler.commit(sequence, count)
            self._advance(sequence, new_tokens.get(sequence))

    def _advance(self, sequence: Sequence, token: int | None) -> None:
        request = sequence.request
        if not sequence.num_new_tokens:
            self._tell(
                request, Progress(sequence.num_cached_tokens or 0, sequence.num_computed_tokens)
            )
        if token is not None:
            sequence.tokens.append(token)
            self._tell(request, Token(token))
        if token in request.end_tokens:
            self._finish(request, Finished("stop"))
        elif (token is not None or not sequence.num_missing_tokens) and (
            sequence.num_new_tokens >= request.max_new_tokens
            or len(sequence.tokens) > self.max_tokens
        ):
            self._finish(request, Finished("length"))

    def _start(self, request: Request, listener: Listener) -> None:
        sequence = Sequence(request)
        self._active[request] = sequence, listener
        self.scheduler.add(sequence)

    def _finish(self, request: Request, finished: Finished) -> None:
        if request in self._active:
            self.scheduler.remove(self._active[request][0])
            self._tell(request, finished)
            del self._active[request]

    def _tell(self, request: Request, event: Event) -> None:
        try:
            self._active[request][1](event)
        except Exception as error:
            _log.exception("A listener failed")
            self._commands.put(partial(self._finish, request, Finished("error", str(error))))

    def _refuse_requests(self) -> None:
        with self._submitting:
            self.is_running = False
