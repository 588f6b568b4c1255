"""Measure the KV tiers: resuming a chat, chats that take turns, and a stream beside a swap.

Needs Linux, to empty the page cache. The cache is written under --folder, to the disk in question.
"""

from __future__ import annotations

import argparse
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

from chatcore.engine.protocol import BringBack, ListTags
from chatcore.llm.generation import Generation
from chatcore.llm.llm import LLM, GenerationOptions
from chatcore.llm.loading.hardware import choose_backend
from chatcore.model import files
from chatcore.model.config import read_config
from chatcore.settings import SMALL_MODEL, Settings
from chatcore_kernels.batch import BLOCK_TOKENS
from chatcore_kernels.contract import block_bytes

CHAT_TOKENS = 4000
QUESTION_TOKENS = 16
ROUNDS = 5
_rng = random.Random(0)


def words(count: int) -> list[int]:
    """What the tokens say makes no difference to the time."""
    return _rng.choices(range(100, 20_000), k=count)


def answered(llm: LLM, prompt: list[int], count: int = 1) -> Generation:
    answer = llm.generate(prompt, GenerationOptions(count, ignore_eos=True), tag="chat")
    answer.wait()
    return answer


def wait_until(condition: Callable[[], object]) -> None:
    while not condition():
        time.sleep(0.05)


def swap_out(llm: LLM) -> None:
    """As if the idle time had passed."""
    engine = llm.engine
    for node in list(engine._engine.tiers.unheld):
        node.last_used = 0
    engine.call(ListTags())  # Wakes the engine.
    tiers = engine._engine.tiers
    wait_until(lambda: not (tiers.unheld or tiers.leaving or tiers.mirror.unsaved))


def empty_page_cache(folder: Path) -> None:
    os.sync()
    for path in folder.glob("*.kv"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def resume(llm: LLM, chat: list[int], tier: str) -> float:
    """The wait for the first token of the answer to a new question."""
    receipt = answered(llm, chat + words(QUESTION_TOKENS)).receipt
    assert list(receipt.reused_from) == [tier], receipt
    assert receipt.wait_seconds
    return receipt.wait_seconds


@contextmanager
def streaming(llm: LLM) -> Iterator[list[float]]:
    """Without drafts, whose tokens would come several at once with no gap between them."""
    times: list[float] = []
    with patch.object(llm.engine._engine._times, "_may_draft", False):
        answer = llm.generate(words(8), GenerationOptions(ignore_eos=True))
        answer.on_change = lambda: times.append(time.perf_counter())
        wait_until(lambda: len(times) > 2)
        yield times
        answer.cancel()
        answer.wait()


def gaps_during(times: list[float], action: Callable[[], object]) -> list[float]:
    start = len(times) - 1
    action()
    return [later - earlier for earlier, later in pairwise(times[start:])]


def measure_stream(llm: LLM, tier: str, settings: Settings) -> None:
    """Counts only the gaps that fall inside a swap, against those just before and after it."""
    engine = llm.engine

    def swap_in() -> None:
        engine.call(BringBack(["chat"]))
        engine.call(ListTags())
        time.sleep(0.1)
        wait_until(lambda: not engine._engine.workers.num_pending)

    gaps: dict[str, list[float]] = {"alone": [], "out": [], "in": []}
    seconds: dict[str, float] = {}
    swap_in()
    for _ in range(ROUNDS):
        engine._engine.disk.clear()  # So that each round writes the chat out again
        with streaming(llm) as times:
            for name, swap in (("out", lambda: swap_out(llm)), ("in", swap_in)):
                gaps["alone"] += gaps_during(times, lambda: time.sleep(1))
                empty_page_cache(settings.cache_folder)
                swapping = gaps_during(times, swap)
                gaps[name] += swapping
                seconds[name] = sum(swapping)
            gaps["alone"] += gaps_during(times, lambda: time.sleep(1))
    alone = statistics.median(gaps["alone"])
    for name, label in (("out", f"out to {tier}"), ("in", f"in from {tier}")):
        growth = statistics.median(gaps[name]) / alone - 1
        print(
            f"median gap of {alone * 1000:.1f} ms during a swap {label} ({seconds[name]:.1f} s): {growth:+.0%}"
        )


def measure_resuming(settings: Settings) -> None:
    chat, read_seconds = words(CHAT_TOKENS), 0.0
    for tier, tier_settings in (("host", settings), ("disk", replace(settings, host_memory=0))):
        with closing(LLM(tier_settings)) as llm:
            first = answered(llm, chat + words(QUESTION_TOKENS)).receipt
            if not read_seconds:
                read_seconds = first.wait_seconds or 0
                print(f"reading {CHAT_TOKENS} tokens: {read_seconds:.2f} s")
                resident = statistics.median(resume(llm, chat, "pool") for _ in range(ROUNDS))
                print(
                    f"resuming from the pool: {resident:.3f} s, {read_seconds / resident:.0f} times faster"
                )
            waits = []
            for _ in range(ROUNDS):
                swap_out(llm)
                empty_page_cache(settings.cache_folder)
                waits.append(resume(llm, chat, tier))
            wait = statistics.median(waits)
            print(f"resuming from {tier}: {wait:.3f} s, {read_seconds / wait:.0f} times faster")
            if tier == "disk":
                empty_page_cache(settings.cache_folder)
                started = time.perf_counter()
                size = sum(len(path.read_bytes()) for path in settings.cache_folder.glob("*.kv"))
                print(
                    f"a plain read of the cache's {size / 1e6:.0f} MB: {time.perf_counter() - started:.3f} s"
                )
            measure_stream(llm, tier, settings)


def measure_turns(settings: Settings) -> None:
    final_tokens, turn_tokens = 640, 2 * QUESTION_TOKENS
    shape = read_config(files.locate(str(settings.model))).shape
    pool_bytes = 3 * final_tokens // BLOCK_TOKENS * block_bytes(choose_backend(settings), shape)
    with closing(LLM(replace(settings, kv_memory=pool_bytes))) as llm:
        chats = [words(final_tokens - ROUNDS * turn_tokens) for _ in range(8)]
        shares = []
        for round_ in range(ROUNDS):
            for chat in chats:
                answer = answered(llm, chat + (question := words(QUESTION_TOKENS)), QUESTION_TOKENS)
                shares += [1 - answer.receipt.reused_tokens / len(chat)] if round_ else []
                chat += question + answer.tokens
    print(f"eight chats in a pool for three: at most {max(shares):.1%} of a chat computed again")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMALL_MODEL)
    parser.add_argument("--folder", type=Path, default=Path.home())
    args = parser.parse_args()
    for measure in (measure_resuming, measure_turns):
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            measure(Settings(Path(folder), args.model, idle_seconds=3600))


if __name__ == "__main__":
    main()
