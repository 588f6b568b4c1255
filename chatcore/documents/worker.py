"""Runs a parser in a process of its own, where it can crash, hang or swell and harm nobody.

Each way goes a line of JSON and then bytes. The worker also writes its steps to a file, a line
each, and every one earns it more time.
"""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import psutil

from chatcore.documents import limits
from chatcore.errors import DocumentError, PasswordError, ReaderError, disk_full, is_disk_full
from chatcore.sizes import format_size

# It is given the latest step, or "", many times a second. What it raises ends the worker.
OnProgress = Callable[[str], object]
_COMMAND = [sys.executable, "-P", "-m", "chatcore.documents.readers.main"]
# In a virtual environment on Windows, that command is a launcher, and the parser is its child.
_HAS_LAUNCHER = sys.platform == "win32"
_POLL_SECONDS = 0.05
_QUICK_SECONDS = 5
_LEAST_SHARE_OF_A_CORE = 0.1
# Each job has its own slots, so that slow files do not hold up the picture of a page.
_slots = {"read": threading.Semaphore(4), "render": threading.Semaphore(2)}


def run(
    request: dict[str, object], data: bytes, on_progress: OnProgress | None = None
) -> tuple[dict[str, Any], bytes]:
    try:
        with (
            _slots[str(request["job"])],
            # The worker's temporary files go here too, so that none outlives it.
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
            tempfile.TemporaryFile() as given,
            tempfile.TemporaryFile() as output,
            Path(scratch, "steps").open("w+", encoding="utf-8") as steps,
        ):
            given.writelines([json.dumps(request | {"progress": steps.name}).encode(), b"\n", data])
            given.seek(0)
            environment = os.environ | {"TMPDIR": scratch}
            with subprocess.Popen(
                _COMMAND, stdin=given, stdout=output, stderr=subprocess.DEVNULL, env=environment
            ) as process:
                try:
                    _watch(process, steps, on_progress)
                finally:
                    _end(process)
            if process.returncode:
                raise DocumentError("it is damaged, and its reader crashed.")
            output.seek(0)
            result = json.loads(output.readline())
            attachment = output.read()
    except OSError as error:
        if is_disk_full(error):
            raise disk_full(tempfile.gettempdir()) from error
        raise ReaderError(f"its reader could not run: {error.strerror}.") from error
    if "error" in result:
        raise (PasswordError if result["needs_password"] else DocumentError)(result["error"])
    return result, attachment


def _watch(
    process: subprocess.Popen[bytes], steps: IO[str], on_progress: OnProgress | None
) -> None:
    step, started, used, used_before = "", time.monotonic(), 0.0, 0.0
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_SECONDS)
            return
        with contextlib.suppress(psutil.Error):
            is_slow = time.monotonic() - started > _QUICK_SECONDS
            family = _family(process, with_children=_HAS_LAUNCHER or is_slow)
            used = sum(sum(each.cpu_times()[:4]) for each in family)
            if sum(each.memory_info().rss for each in family) > limits.MAX_WORKER_BYTES:
                limit = format_size(limits.MAX_WORKER_BYTES)
                raise DocumentError(f"it needs more memory than the limit of {limit}.")
        if new := steps.read().splitlines():
            step, started, used_before = new[-1], time.monotonic(), used
        if on_progress:
            on_progress(step)
        if _charged(time.monotonic() - started, used - used_before) > limits.MAX_WORKER_SECONDS:
            raise DocumentError(
                f"it takes longer than the limit of {limits.MAX_WORKER_SECONDS} seconds."
            )


def _family(process: subprocess.Popen[bytes], with_children: bool) -> list[psutil.Process]:
    """The worker may have started LibreOffice. Looking for it means listing every process."""
    worker = psutil.Process(process.pid)
    return [worker, *(worker.children(recursive=True) if with_children else ())]


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        with contextlib.suppress(psutil.Error):
            for each in _family(process, with_children=True):
                with contextlib.suppress(psutil.Error):
                    each.kill()
        process.kill()


def _charged(seconds: float, processor_seconds: float) -> float:
    """Waiting counts for little: at its low priority, a worker gives way to a busy engine."""
    return min(seconds, max(processor_seconds, seconds * _LEAST_SHARE_OF_A_CORE))
