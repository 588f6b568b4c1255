"""A task over a source, which goes on from where its journal ends."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from datetime import timedelta
from typing import Any

from chatcore.documents.grids.headers import fold
from chatcore.jobs.calls import Calls
from chatcore.jobs.journal import Journal
from chatcore.jobs.sources import Source
from chatcore.jobs.task import ERROR, Result, Task, results_of


class Batch:
    def __init__(self, task: Task, source: Source, journal: Journal) -> None:
        self.num_rows = source.num_rows
        self.num_done = self.num_failed = 0
        self.journal = journal
        added = [*task.columns, ERROR]
        # The input may have true labels under the same name, which must not be lost.
        self.renamed: dict[str, str] = {}
        taken = set(map(fold, added))
        for name in (name for name in source.columns if fold(name) in taken):
            self.renamed[name] = f"input_{name}"
            while self.renamed[name] in (*source.columns, *added):
                self.renamed[name] = f"input_{self.renamed[name]}"
        self.columns = [*(self.renamed.get(name, name) for name in source.columns), *added]
        settings = hashlib.sha256(json.dumps(task.settings).encode()).hexdigest()
        self.stamp = {"input": source.digest, "set of options": settings}
        self.task = task
        self.source = source
        self._first_new: tuple[float, int] | None = None  # When, and how many were then done

    @property
    def progress(self) -> str:
        done = f"{self.num_done:,} of {self.num_rows:,} rows"
        if not self._first_new or self.num_done == self._first_new[1]:
            return done
        started, num_before = self._first_new
        rate = (self.num_done - num_before) / (time.monotonic() - started)
        left = timedelta(seconds=round((self.num_rows - self.num_done) / rate))
        return f"{done}, {rate:.1f} a second, {left} left"

    def rows_so_far(self) -> Iterator[dict[str, Any]]:
        pairs = zip(self.journal.results(), self.source.items(), strict=False)
        return (self.join(item.values, result) for result, item in pairs)

    def run(self, calls: Calls) -> Generator[dict[str, Any], None, None]:
        """Yield every row: first those in the journal, and then the rest as they are done."""
        items = self.source.items()
        with self.journal.adding(self.stamp_with(calls)) as add:
            for result, item in zip(self.journal.results(), items, strict=False):
                self._count(result)
                yield self.join(item.values, result)
            with closing(results_of(self.task, calls, items)) as results:
                for item, result in results:
                    add(result)
                    self._count(result)
                    self._first_new = self._first_new or (time.monotonic(), self.num_done)
                    yield self.join(item.values, result)

    def stamp_with(self, calls: Calls) -> dict[str, str]:
        return self.stamp | {"model": calls.llm.weights_fingerprint}

    def join(self, values: dict[str, Any], result: Result) -> dict[str, Any]:
        return {self.renamed.get(name, name): value for name, value in values.items()} | result

    def _count(self, result: Result) -> None:
        self.num_done += 1
        self.num_failed += ERROR in result
