"""Runs a batch into its file, and tells how far it is."""

from __future__ import annotations

import threading
import time

from chatcore.errors import JobError
from chatcore.jobs.batch import Batch
from chatcore.jobs.calls import Calls
from chatcore.jobs.output import Output
from chatcore.jobs.sources import Source
from chatcore.jobs.task import Task
from chatcore.library.library import Library
from chatcore.text import counted
from chatcore_ui.cli.console import console, warn

_LINE_SECONDS = 10  # Away from a terminal, progress is printed this often.


def plan_batch(task: Task, source: Source, output: Output) -> Batch:
    batch = Batch(task, source, output.journal)
    output.check(batch, batch.stamp)
    for name, new_name in batch.renamed.items():
        if name != "error":
            warn(f"The input's own column {name!r} is kept as {new_name!r}.")
    return batch


def run_batch(library: Library, batch: Batch, output: Output) -> None:
    started, has_ended = time.perf_counter(), threading.Event()
    teller = threading.Thread(target=_tell, args=[batch, has_ended], daemon=True)
    teller.start()
    try:
        output.write(batch, Calls(library))
    finally:
        has_ended.set()
        teller.join()
        if batch.num_done and output.journal.path.exists():
            console.print(f"Stopped at {batch.progress}. The same command goes on from there.")
    seconds = time.perf_counter() - started
    console.print(f"Wrote {counted(batch.num_rows, 'row')} to {output.path} in {seconds:.1f} s")
    if batch.num_failed == batch.num_rows:
        raise JobError("Every row failed. Each says why under `error`.")
    if batch.num_failed:
        warn(f"Rows that failed: {batch.num_failed:,}. Each says why under `error`.")


def _tell(batch: Batch, has_ended: threading.Event) -> None:
    with console.status("Reading the prompt…") as status:
        while not has_ended.wait(0.5 if console.is_terminal else _LINE_SECONDS):
            (status.update if console.is_terminal else console.print)(batch.progress)
