"""Waits for another thread, or makes the engine's wait."""

import contextlib
import threading
import time
from unittest.mock import patch

from chatcore.engine.sampling.drafts import Drafter


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


@contextlib.contextmanager
def stepping(engine):
    """Holds the engine inside each step until the returned semaphore is released once more.

    Without drafts, so that a step gives one token.
    """
    permits, run = threading.Semaphore(0), engine._engine.runner.run
    engine._engine.runner.run = lambda plan: permits.acquire() and run(plan)
    try:
        with patch.object(Drafter, "guess", lambda *_: []):
            yield permits
    finally:
        del engine._engine.runner.run
        permits.release()
