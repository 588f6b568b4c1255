"""Lets the encoders take turns with the engine's steps, so that the two never fight for a core."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from chatcore.engine.protocol import Encode
from chatcore.engine.sequence import Sequence
from chatcore.errors import ModelError
from chatcore.model.encoders import EncoderModel, Tokenised, load_encoder

_TOKENS_A_THREAD = 192  # A turn then lasts about a tenth of a second.
_MAX_THREADS = 4  # More would mostly wait for the GIL.
_MAX_SECONDS_BETWEEN_STEPS = 0.5
_BACKGROUND_SHARE = 0.1  # Background work gets this much of the time while anyone awaits an answer.
# A question's search makes two calls, and a long step should not come between them.
_LINGER_SECONDS = 0.02


@dataclass
class Job:
    model: EncoderModel
    inputs: list[Tokenised]
    is_background: bool
    outputs: dict[int, list[float]] = field(default_factory=dict)


class _Item(NamedTuple):
    job: Job
    number: int
    future: Future[list[list[float]]]

    @property
    def tokenised(self) -> Tokenised:
        return self.job.inputs[self.number]


def prepare(command: Encode) -> Job:
    """Load and tokenise on the caller's thread, so that no step waits for it."""
    model = load_encoder(command.encoder)
    return Job(model, list(map(model.tokenise, command.inputs)), command.is_background)


class EncoderTurns:
    """Only the engine's thread uses it."""

    def __init__(self, num_threads: int) -> None:
        # Beside the native kernels torch has one thread, so a batch is split over several of ours.
        self._num_threads = max(1, min(_MAX_THREADS, num_threads // torch.get_num_threads()))
        self._threads = ThreadPoolExecutor(self._num_threads, "encoder")
        self._foreground: deque[_Item] = deque()
        self._background: deque[_Item] = deque()
        self._seconds_since_step = 0.0
        self._background_due = 0.0

    @property
    def has_work(self) -> bool:
        return bool(self._foreground or self._background)

    def add(self, job: Job, future: Future[list[list[float]]]) -> None:
        """Inputs of like length go together, so that little is padded."""
        numbers = sorted(range(len(job.inputs)), key=lambda number: len(job.inputs[number].ids))
        queue = self._background if job.is_background else self._foreground
        queue.extend(_Item(job, number, future) for number in numbers)

    def take_turn(self, active: Collection[Sequence]) -> float | None:
        """Run a batch, if one is due. Return None for a step next, or how long to await commands."""
        started = time.monotonic()
        awaited = [
            each
            for each in (active if self.has_work else ())
            if each.request.max_new_tokens
            and not (each.request.is_background or each.request.is_bulk)
        ]
        if self._foreground:
            self._run(self._foreground)
            may_go_on = not any(each.is_decoding for each in awaited)
            patience = 0 if self._foreground or not active else _LINGER_SECONDS
        elif self._background and not (awaited and started < self._background_due):
            self._run(self._background)
            self._background_due = started + (time.monotonic() - started) / _BACKGROUND_SHARE
            may_go_on, patience = not awaited, 0
        else:
            may_go_on = False
        self._seconds_since_step += time.monotonic() - started
        if may_go_on and self._seconds_since_step < _MAX_SECONDS_BETWEEN_STEPS:
            return patience
        self._seconds_since_step = 0
        return None

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    def _run(self, queue: deque[_Item]) -> None:
        model = queue[0].job.model
        batches = [_take_batch(queue, model) for _ in range(self._num_threads)]
        items = [item for batch in batches for item in batch]
        if not all(batches):  # A short queue is shared out evenly.
            batches = [items[start :: self._num_threads] for start in range(self._num_threads)]
        batches = [batch for batch in batches if batch]
        try:
            inputs = ([item.tokenised for item in batch] for batch in batches)
            results = list(self._threads.map(model.run, inputs))
        except Exception as error:  # The engine must go on, whatever an encoder does.
            for future in {item.future for item in items if not item.future.done()}:
                future.set_exception(ModelError(f"An encoder failed: {error}"))
            return
        for batch, outputs in zip(batches, results, strict=True):
            for (job, number, future), output in zip(batch, outputs, strict=True):
                job.outputs[number] = output
                if len(job.outputs) == len(job.inputs):
                    future.set_result([job.outputs[each] for each in range(len(job.inputs))])


def _take_batch(queue: deque[_Item], model: EncoderModel) -> list[_Item]:
    batch: list[_Item] = []
    width = 0
    while queue and queue[0].job.model is model:
        width = max(width, len(queue[0].tokenised.ids))
        if batch and width * (len(batch) + 1) > _TOKENS_A_THREAD:
            break
        batch.append(queue.popleft())
    return batch
