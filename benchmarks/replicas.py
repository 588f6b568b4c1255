"""Two real replicas of one thread beside one, and what the hop to a replica adds to the first token."""

from __future__ import annotations

import argparse
import contextlib
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from chatcore.settings import SMALL_MODEL

_SETUPS = {"in the process": [], "one replica": ["--replicas", "1"], "two": ["--replicas", "2"]}


@contextlib.contextmanager
def serving(model: str, options: list[str]) -> Iterator[httpx.Client]:
    command = [str(Path(sys.executable).with_name("chatcore")), "serve", "--no-browser", *options]
    command += ["--port", "0", "--threads", "1", "--model", model, "--no-encoders", "--data-dir"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([*command, folder], stderr=subprocess.PIPE, text=True) as server,
    ):
        assert server.stderr
        try:
            url = next(it[0] for line in server.stderr if (it := re.search(r"http://\S+", line)))
            with httpx.Client(base_url=url, timeout=600) as client:
                yield client
        finally:
            server.terminate()
            server.communicate()


def throughput(client: httpx.Client, num_users: int, run: int) -> float:
    """Each user has a prompt of their own, and streams 96 tokens."""

    def ask(user: int) -> None:
        prompt = f"{run}.{user}. Once upon a time, in a village by the sea,"
        body = {
            "prompt": prompt,
            "max_tokens": 96,
            "ignore_eos": True,
            "stream": True,
            "seed": user,
        }
        client.post("/v1/completions", json=body).raise_for_status()

    started = time.perf_counter()
    with ThreadPoolExecutor(num_users) as threads:
        list(threads.map(ask, range(num_users)))
    return 96 * num_users / (time.perf_counter() - started)


def first_token_seconds(client: httpx.Client) -> float:
    started = time.perf_counter()
    client.post("/v1/completions", json={"prompt": "Once upon", "max_tokens": 1}).raise_for_status()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMALL_MODEL)
    parser.add_argument("--users", type=int, default=32)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    for name, options in _SETUPS.items():
        with serving(args.model, options) as client:
            wait = statistics.median(first_token_seconds(client) for _ in range(60))
            rates = [throughput(client, args.users, run) for run in range(args.runs)]
        listed = ", ".join(f"{each:.0f}" for each in rates)
        print(f"{name}: {listed} tokens a second; first token in {1000 * wait:.1f} ms", flush=True)


if __name__ == "__main__":
    main()
