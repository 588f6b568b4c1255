"""Limits wrong guesses at passwords."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from chatcore.errors import LimitError

WINDOW_SECONDS = 600
MAX_FROM_ADDRESS = 10
# A name allows more, so that one person cannot lock another out from a single address.
MAX_AT_NAME = 30


class _Guess(NamedTuple):
    address: str
    name: str
    time: float


class Guesses:
    def __init__(self) -> None:
        self._wrong: list[_Guess] = []
        self._lock = threading.Lock()

    @contextmanager
    def attempt(self, address: str, name: str) -> Iterator[None]:
        """A guess counts as wrong until it succeeds, so guessing in parallel gains nothing."""
        guess = _Guess(address, name, time.monotonic())
        with self._lock:
            self._wrong = [each for each in self._wrong if each.time > guess.time - WINDOW_SECONDS]
            _require_fewer(
                [g for g in self._wrong if g.address == address], MAX_FROM_ADDRESS, guess
            )
            _require_fewer([g for g in self._wrong if g.name == name], MAX_AT_NAME, guess)
            self._wrong.append(guess)
        yield
        with self._lock:
            self._wrong = [each for each in self._wrong if each is not guess]


def _require_fewer(earlier: list[_Guess], limit: int, guess: _Guess) -> None:
    if len(earlier) >= limit:
        seconds = math.ceil(earlier[0].time + WINDOW_SECONDS - guess.time)
        minutes = math.ceil(seconds / 60)
        raise LimitError(f"Too many wrong passwords. Try again in {minutes} min.", seconds)
