"""What is done to each row, and the loop that does it to all."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

from chatcore.errors import DocumentError, LimitError, RequestError
from chatcore.jobs.calls import Calls
from chatcore.jobs.sources import Item

Result = dict[str, Any]
ERROR = "error"
_ROWS_AT_ONCE = 32
_ROWS_AHEAD = 128  # One slow row must not leave the engine without work.


class Task(Protocol):
    """A task checks its settings when it is made, which needs no model."""

    columns: list[str]  # The task adds these to each row.
    settings: object  # This is all that its results depend on, as JSON.

    def prepare(self, calls: Calls) -> None: ...

    def run(self, calls: Calls, text: str) -> Result:
        """Any thread may call this. A RequestError fails this row alone."""


def results_of(
    task: Task, calls: Calls, items: Iterable[Item]
) -> Generator[tuple[Item, Result], None, None]:
    """Yield the results in the items' order. Closing the generator stops what is under way."""
    num_replicas = calls.llm.engine.info.num_replicas
    ahead: deque[tuple[Item, Future[Result]]] = deque()
    threads = ThreadPoolExecutor(_ROWS_AT_ONCE * num_replicas, "row")
    try:
        task.prepare(calls)
        for item in items:
            ahead.append((item, threads.submit(_result, task, calls, item)))
            while ahead and (len(ahead) >= _ROWS_AHEAD * num_replicas or ahead[0][1].done()):
                first, future = ahead.popleft()
                yield first, future.result()
        for item, future in ahead:
            yield item, future.result()
    finally:
        calls.stop()
        threads.shutdown(cancel_futures=True)


def _result(task: Task, calls: Calls, item: Item) -> Result:
    try:
        if not (text := item.text().strip()):
            raise RequestError("Its text is empty.")
        return task.run(calls, text)
    except LimitError:  # It will pass, as a change of model does, so the row stays to be done.
        raise
    except (RequestError, DocumentError) as error:
        return dict.fromkeys(task.columns) | {ERROR: str(error)}
