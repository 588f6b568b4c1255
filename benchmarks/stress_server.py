"""The server under stress: a process that can be started, watched and killed."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

COMMAND = str(Path(sys.executable).with_name("chatcore"))
IDLE_SECONDS = 5
# With the default model the pool holds 1,000 tokens, and each lower tier overflows too.
_TIERS = ("--kv-memory", "24MB", "--host-memory", "16MB", "--disk-cache", "100MB")
_START_SECONDS = 300


class Server:
    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.options, self.watched = options, folder / "watched"
        self.data, self.temporary, self.log = folder / "data", folder / "tmp", folder / "server.log"
        self.temporary.mkdir()
        self.watched.mkdir()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        self._command = [
            *(COMMAND, "serve", "--lan", "--no-browser"),
            *("--host", "127.0.0.1", "--port", str(port), "--data-dir", str(self.data)),
            *("--watch", str(self.watched), "--idle-seconds", str(IDLE_SECONDS), *_TIERS),
        ]
        for name in ("model", "weights", "threads", "replicas", "database"):
            if value := getattr(options, name):
                self._command += [f"--{name}", str(value)]
        self.start_seconds = 0.0  # Of the last start that was waited for
        self.start()

    @property
    def process(self) -> psutil.Process:
        return psutil.Process(self._life.pid)

    def start(self) -> None:
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("CHATCORE_")
        }
        environment |= {"TMPDIR": str(self.temporary), "COLUMNS": "300"}
        with self.log.open("ab") as log:
            self._log_start, self._started_at = log.tell(), time.monotonic()
            self._life = subprocess.Popen(
                self._command, env=environment, stdout=log, stderr=log, start_new_session=True
            )

    async def link(self, kind: str = "join") -> str:
        """Waits until it is ready, and returns the path of a link that it has printed."""
        async with asyncio.timeout(_START_SECONDS):
            while not (found := re.search(rf"(/{kind}/[\w-]+)\s", self.output())):
                self._require_alive()
                self.start_seconds = time.monotonic() - self._started_at
                await asyncio.sleep(0.05)
        return found[1]

    def kill(self) -> None:
        """The server alone, as a crash would: its readers of files must end by themselves."""
        self._require_alive()
        self._life.kill()
        self._life.wait()

    def replicas(self) -> list[psutil.Process]:
        found = []
        for each in self.process.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                found += [each] if "ServeReplica" in "".join(each.cmdline()[:1]) else []
        return found

    def tracebacks(self) -> list[str]:
        """The last line of each, over all its lives."""
        pattern = r"Traceback \(most recent call last\):\n(?: .*\n)*(.*)"
        return re.findall(pattern, self.log.read_text("utf-8", "replace"))

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._life.pid, signal.SIGKILL)
        self._life.wait()

    def output(self) -> str:
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def _require_alive(self) -> None:
        if (status := self._life.poll()) is not None:
            raise RuntimeError(f"The server ended with status {status}:\n{self.output()[-3000:]}")
