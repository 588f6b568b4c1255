"""Lets the server come to rest, when whatever it still holds has leaked."""

from __future__ import annotations

import asyncio
import re
import time
from typing import NamedTuple

import stress_files
from stress_browser import Browser
from stress_server import IDLE_SECONDS, Server
from stress_tally import Fault, Proof, Tally
from stress_user import PATIENCE_SECONDS

# Idle KV leaves the pool, and the web server's spare threads end after ten seconds.
_QUIET_SECONDS = max(IDLE_SECONDS, 10) + 2
# Pools of threads and of connections fill only as they are needed.
_SPARE_THREADS, _SPARE_DESCRIPTORS = 8, 2
# Libraries make these folders, and leave them empty.
_LIBRARIES_FOLDER = re.compile(r"torchinductor_\w+|gradio(/\w+)?")
# Room for what the heap and the pool keep of their peaks. A leak of 30 kB an event exceeds it.
_SPARE_MEMORY = 0.03


class Footprint(NamedTuple):
    megabytes: int
    threads: int
    descriptors: int


class Inspector:
    def __init__(self, server: Server, admin: Browser, tally: Tally) -> None:
        self._server = server
        self._admin = admin
        self._tally = tally
        self._known_files: set[str] = set()  # A stray file is reported once.

    async def metrics(self) -> dict[str, float]:
        lines = (await self._admin.call("GET", "/metrics")).text.splitlines()
        pairs = (line.removeprefix("chatcore_").split() for line in lines if line[0] != "#")
        return {name: float(value) for name, value in pairs}

    async def count_work(self) -> None:
        """The counters begin again with each engine, so this is called at the end of each."""
        metrics = await self.metrics()
        self._tally.count(Proof.PREEMPTION, int(metrics["preemptions_total"]))
        for kind in ("read", "reused", "written"):
            total = int(metrics[f"{kind}_tokens_total"])
            self._tally.count(f"tokens {kind} that were counted", total)

    async def rest(self) -> Footprint:
        """Waits for all answers, jobs and readings, and then checks blocks and files."""
        await self._wait_for_quiet()
        if busy := int((await self.metrics())["kv_busy_blocks"]):
            self._tally.fault(Fault.BLOCK, f"{busy} are busy at rest", busy)
        # Ray keeps its own files there, and has processes of its own.
        has_ray = self._server.options.replicas
        temporary = set() if has_ray else stress_files.listing(self._server.temporary)
        temporary = {name for name in temporary if not _LIBRARIES_FOLDER.fullmatch(name)}
        for name in {*stress_files.stray_files(self._server.data), *temporary} - self._known_files:
            self._tally.fault(Fault.FILE, name)
            self._known_files.add(name)
        process = self._server.process
        for child in () if has_ray else process.children():
            self._tally.fault(Fault.THREAD, str(child))
        # SQLite keeps the database's descriptors for reuse. Its log's show a leaked connection.
        kept = sum(each.path.endswith("chatcore.db") for each in process.open_files())
        # Pages of mapped files are left out, since the system drops them as it likes.
        sizes = (each.memory_info() for each in (process, *self._server.replicas()))
        megabytes = sum(each.rss - each.shared for each in sizes) // 10**6
        return Footprint(megabytes, process.num_threads(), process.num_fds() - kept)

    def require_flat(self, warm: Footprint, last: Footprint) -> None:
        for fault, before, after, spare in (
            (Fault.MEMORY, warm.megabytes, last.megabytes, _SPARE_MEMORY * warm.megabytes),
            (Fault.THREAD, warm.threads, last.threads, _SPARE_THREADS),
            (Fault.DESCRIPTOR, warm.descriptors, last.descriptors, _SPARE_DESCRIPTORS),
        ):
            if after > before + spare:
                self._tally.fault(fault, f"{before} after warm-up, and now {after}", after - before)

    async def require_empty(self) -> None:
        """Once every user has been removed."""
        await self.rest()
        for name, value in (await self.metrics()).items():
            if name.startswith("kv_blocks") and value:
                self._tally.fault(Fault.BLOCK, f"{name} outlive their users", int(value))
        for name in stress_files.users_files(self._server.data):
            self._tally.fault(Fault.FILE, f"{name} outlives its user")

    async def _wait_for_quiet(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        last, changed_at = None, time.monotonic()
        while time.monotonic() < changed_at + _QUIET_SECONDS:
            metrics = await self.metrics()
            done = metrics["read_tokens_total"] + metrics["written_tokens_total"]
            due = metrics["writing_requests"] + metrics["queued_requests"]
            due += stress_files.count_running_jobs(self._server.data)
            if due or done != last:
                last, changed_at = done, time.monotonic()
            if time.monotonic() > deadline:
                return self._tally.fault(Fault.HANG, f"the server does not come to rest: {metrics}")
            await asyncio.sleep(0.5)
