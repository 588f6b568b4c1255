"""Runs a parser in a process of its own, where it can crash, hang or swell and harm nobody.

Each way goes a line of JSON and then bytes. Before its answer the worker may send empty lines,
each of which earns it more time.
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
from typing import IO, Any

import psutil

from chatcore.documents import limits
from chatcore.errors import DocumentError, PasswordError, disk_full, is_disk_full
from chatcore.sizes import format_size

_COMMAND = [sys.executable, "-P", "-m", "chatcore.documents.readers.main"]
_POLL_SECONDS = 0.05
_LEAST_SHARE_OF_A_CORE = 0.1
# Each job has its own slots, so that slow files do not hold up the picture of a page.
_slots = {"read": threading.Semaphore(4), "render": threading.Semaphore(2)}


def run(request: dict[str, object], data: bytes) -> tuple[dict[str, Any], bytes]:
    try:
        with (
            _slots[str(request["job"])],
            tempfile.TemporaryFile() as given,
            tempfile.TemporaryFile() as output,
        ):
            given.writelines([json.dumps(request).encode(), b"\n", data])
            given.seek(0)
            with subprocess.Popen(
                _COMMAND, stdin=given, stdout=output, stderr=subprocess.DEVNULL
            ) as process:
                try:
                    _watch(process, output)
                finally:
                    process.kill()
            if process.returncode:
                raise DocumentError("it is damaged, and its reader crashed.")
            output.seek(0)
            result = json.loads(next(line for line in output if line.strip()))
            attachment = output.read()
    except OSError as error:
        if is_disk_full(error):
            raise disk_full(tempfile.gettempdir()) from error
        raise DocumentError(f"its reader could not run: {error.strerror}.") from error
    if "error" in result:
        raise (PasswordError if result["needs_password"] else DocumentError)(result["error"])
    return result, attachment


def _watch(process: subprocess.Popen[bytes], output: IO[bytes]) -> None:
    written, started, used, used_before = 0, time.monotonic(), 0.0, 0.0
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_SECONDS)
            return
        with contextlib.suppress(psutil.Error):
            worker = psutil.Process(process.pid)
            used = sum(worker.cpu_times()[:2])
            if worker.memory_info().rss > limits.MAX_WORKER_BYTES:
                limit = format_size(limits.MAX_WORKER_BYTES)
                raise DocumentError(f"it needs more memory than the limit of {limit}.")
        if (size := os.fstat(output.fileno()).st_size) > written:
            written, started, used_before = size, time.monotonic(), used
        if _charged(time.monotonic() - started, used - used_before) > limits.MAX_WORKER_SECONDS:
            raise DocumentError(
                f"it takes longer than the limit of {limits.MAX_WORKER_SECONDS} seconds."
            )


def _charged(seconds: float, processor_seconds: float) -> float:
    """Waiting counts for little: at its low priority, a worker gives way to a busy engine."""
    return min(seconds, max(processor_seconds, seconds * _LEAST_SHARE_OF_A_CORE))
