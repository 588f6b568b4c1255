"""Time the scheduler alone, with 32 running requests and ever more cached chats."""

from __future__ import annotations

import queue
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from chatcore.engine.cache.disk import DiskCache
from chatcore.engine.cache.pool import Pool
from chatcore.engine.cache.tiers import SwapOptions, Tiers
from chatcore.engine.cache.workers import Workers
from chatcore.engine.protocol import Request
from chatcore.engine.scheduler import Scheduler
from chatcore.engine.sequence import Sequence
from chatcore.engine.step_budget import Budget
from chatcore.engine.traits import ModelTraits
from chatcore_kernels.batch import BLOCK_TOKENS
from chatcore_kernels.contract import ModelShape
from chatcore_kernels.formats import FLOAT32
from chatcore_kernels.reference import TorchBackend

NUM_RUNNING = 32
CHAT_TOKENS = 1000
NUM_STEPS = 3000


def time_steps(num_cached: int, folder: Path) -> list[float]:
    """The pool is full, so new blocks push old ones out to host memory. No model runs."""
    rng = random.Random(0)
    reports: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
    shape = ModelShape(1, 1, 1, 2, 1, 0, torch.zeros(1))
    num_blocks = (num_cached + NUM_RUNNING) * (CHAT_TOKENS // BLOCK_TOKENS + 1)
    pool = Pool(TorchBackend(FLOAT32, torch.device("cpu")), shape, num_blocks + 8 * NUM_RUNNING)
    workers = Workers(reports.put)
    tiers = Tiers(pool, DiskCache(folder), workers, SwapOptions(10**6, 3600), time.time)
    scheduler = Scheduler(tiers, BLOCK_TOKENS, ModelTraits())
    preamble = rng.choices(range(50_000), k=40)
    chats = [
        preamble + rng.choices(range(50_000), k=CHAT_TOKENS - 40)
        for _ in range(num_cached + NUM_RUNNING)
    ]

    def step(arrivals: list[Request]) -> float:
        started = time.perf_counter()
        while not reports.empty():
            reports.get()()
        for request in arrivals:
            scheduler.add(Sequence(request))
        plan = scheduler.plan(Budget(48, 512, 0.1))
        scheduler.commit(plan)
        for sequence in plan.chunks:
            if not sequence.num_missing_tokens:
                sequence.tokens.append(0)
                if sequence.num_new_tokens >= sequence.request.max_new_tokens:
                    scheduler.remove(sequence)
        return time.perf_counter() - started

    for index, chat in enumerate(chats):
        step([Request(chat, 1, "user", tag=str(index))])
        while scheduler.running:
            step([])
    times = []
    for _ in range(NUM_STEPS):
        vacancies = NUM_RUNNING - len(scheduler.running) - len(scheduler.waiting)
        indexes = rng.sample(range(len(chats)), vacancies)
        prompts = {index: chats[index] + rng.choices(range(50_000), k=16) for index in indexes}
        times.append(
            step([Request(p, rng.randint(50, 200), "user", tag=str(i)) for i, p in prompts.items()])
        )
        time.sleep(0.001)  # Stands for the model, beside which the copies run.
    workers.close()
    return times[100:]


def main() -> None:
    print("cached chats  median ms  mean ms  99th percentile ms")
    for num_cached in (10, 100, 1000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            times = [1000 * seconds for seconds in time_steps(num_cached, Path(folder))]
        tail = statistics.quantiles(times, n=100)[-1]
        print(
            f"{num_cached:12}{statistics.median(times):11.3f}{statistics.mean(times):9.3f}{tail:20.3f}"
        )


if __name__ == "__main__":
    main()
