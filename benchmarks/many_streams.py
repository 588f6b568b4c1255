"""How many streams one front process carries, over real HTTP and Ray, from simulated replicas.

A replica computes nothing: it waits as long as a real step takes, and gives each request a token.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import multiprocessing
import socket
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import Any

from chatcore.engine import protocol
from chatcore.settings import SMALL_MODEL, Settings

STEP_SECONDS = 0.1  # The 360M takes about this long for 48 rows on two cores.
TOKENS = 300


class WaitingEngine:
    def __init__(self) -> None:
        self.emit: Any = None
        self._left: dict[int, int] = {}
        threading.Thread(target=self._run, daemon=True).start()

    def handle(self, command: protocol.Command[Any]) -> object:
        match command:
            case protocol.Submit(request):
                self._left[request.id] = request.max_new_tokens
            case protocol.Describe():
                return protocol.EngineInfo(8192, 49152, 32, {"pool": 9999, "host": 0, "disk": 0})
            case protocol.ListTags():
                return set()
        return True

    def _run(self) -> None:
        while True:
            time.sleep(STEP_SECONDS - time.monotonic() % STEP_SECONDS)
            for key in list(self._left):
                self._left[key] -= 1
                self.emit(key, protocol.Token(1000 + self._left[key]))
                if not self._left[key]:
                    del self._left[key]
                    self.emit(key, protocol.Finished("length"))


def listen_to(port: int, count: int) -> tuple[float, float]:
    """Return the median stream's share of its replica's pace, and the 99th percentile of the gaps."""
    body = json.dumps({"prompt": "Once", "max_tokens": TOKENS, "stream": True})
    head = f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"

    async def follow() -> list[float]:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(f"{head}\r\n\r\n{body}".encode())
        times = []
        while b"[DONE]" not in (piece := await reader.read(1 << 16)):
            if not piece or b'"error"' in piece:
                raise RuntimeError(f"a stream failed: {piece!r}")
            times.append(time.perf_counter())
        writer.close()
        return [*times, time.perf_counter()]

    async def run() -> list[list[float]]:
        return await asyncio.gather(*(follow() for _ in range(count)))

    streams = asyncio.run(run())
    if max(each[0] for each in streams) > min(each[-1] for each in streams):
        raise RuntimeError("the streams did not all run at once")
    gaps = [later - earlier for each in streams for earlier, later in pairwise(each)]
    shares = (TOKENS * STEP_SECONDS / (each[-1] - each[0]) for each in streams)
    return statistics.median(shares), statistics.quantiles(gaps, n=100)[-1]


def main() -> None:
    # These are imported here, so that the listeners' process does not import them.
    from chatcore.app.app import App
    from chatcore.cluster.client import ClusterClient
    from chatcore.cluster.deployment import start_replicas
    from chatcore.cluster.ray_session import nodes_for, ray_session
    from chatcore.engine.client import EngineClient
    from chatcore.llm.llm import LLM
    from chatcore.store.store import Store
    from chatcore_ui.access import Access
    from chatcore_ui.listener import Listener
    from chatcore_ui.server import build_site

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicas", type=int, default=8)
    parser.add_argument("--streams", type=int, nargs="+", default=[300, 600])
    args = parser.parse_args()
    engine: Any = WaitingEngine
    with (
        tempfile.TemporaryDirectory() as folder,
        ray_session(
            Settings(Path(folder), SMALL_MODEL, replicas=args.replicas, encoders=False)
        ) as settings,
        closing(Store(Path(folder))) as store,
        socket.create_server(("127.0.0.1", 0), backlog=2048) as bound,
        closing(Listener(bound)) as listener,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as users,
    ):
        links = start_replicas(
            "simulated", nodes_for(args.replicas, 1), lambda: (EngineClient(engine()), ""), 0, False
        )
        with closing(
            App(LLM(settings, connect=lambda: ClusterClient(links, "", list)), store)
        ) as app:
            listener.open(build_site(app, settings, None, Access(True), ""))
            sys.setswitchinterval(0.001)  # As `chatcore serve` does
            for count in args.streams:
                started, used = time.perf_counter(), time.process_time()
                share, gap = users.submit(listen_to, bound.getsockname()[1], count).result()
                load = (time.process_time() - used) / (time.perf_counter() - started)
                print(
                    f"{count} streams: {share:.0%} of the pace, gaps under {gap:.2f} s, {load:.0%} of a core",
                    flush=True,
                )


if __name__ == "__main__":
    main()
