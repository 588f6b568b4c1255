"""Where the speed comes from: what paging costs, each technique in turn, and 1 to 64 users."""

from __future__ import annotations

import argparse
import random
import statistics
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from matplotlib.figure import Figure
from torch.nn import functional

from baselines import Result, run_stages
from chatcore.model import files
from chatcore.model.checkpoint import Checkpoint
from chatcore.model.config import read_config
from chatcore.model.decoder import Decoder
from chatcore.settings import SMALL_MODEL
from chatcore_kernels import work_list
from chatcore_kernels.batch import BLOCK_TOKENS, Segment
from chatcore_kernels.contract import ModelShape, Operations, Rows, block_elements
from chatcore_kernels.formats import BFLOAT16
from steps import make_backend, medians_in_turn

USERS = (1, 2, 4, 8, 16, 32, 64)
DOCUMENT_BLOCKS = 100


def time_paging() -> dict[str, float]:
    """Attention alone, for 64 sequences of 8,192 tokens, which no processor's cache holds.

    With one layer and one KV head, consecutive blocks are one contiguous array.
    """
    num_sequences, num_blocks, heads, head_dim = 64, 256, 3, 64
    backend = make_backend(None, BFLOAT16)
    shape = ModelShape(1, heads, 1, head_dim, 64, 1e-5, torch.ones(head_dim // 2))
    table = backend.matrix(torch.randn(64, (heads + 2) * head_dim))

    def forward(operations: Operations) -> Rows:
        return operations.attend(operations.embed(table), 0, False, None, None)

    blocks = range(num_sequences * num_blocks)
    kv = torch.zeros(len(blocks), block_elements(backend, shape), dtype=backend.kv_dtype)
    program = backend.compile(forward, shape, kv)
    program([Segment(list(range(BLOCK_TOKENS)), 0, [0], 0)])
    kv[1:] = kv[0]

    def step(order: list[int]) -> list[Segment]:
        tables = (order[start : start + num_blocks] for start in blocks[::num_blocks])
        return [Segment([1], num_blocks * BLOCK_TOKENS - 1, each, 0) for each in tables]

    steps = {
        "contiguous": step(list(blocks)),
        "scattered": step(random.Random(0).sample(blocks, len(blocks))),
    }
    times: dict[str, list[float]] = {name: [] for name in steps}
    kernels = backend.kernels  # type: ignore[attr-defined]
    run = kernels.run

    def timed(name: str, *args: object) -> None:  # Without the planning, which is Python's
        started = time.perf_counter()
        run(*args)
        times[name].append(time.perf_counter() - started)

    for name in [*steps] * 200:
        with patch.object(kernels, "run", partial(timed, name)):
            program(steps[name])
    torch.set_num_threads(kernels.num_threads)
    queries = torch.randn(num_sequences, 1, heads, head_dim).bfloat16()
    keys, values = torch.randn(2, num_sequences, 1, num_blocks * BLOCK_TOKENS, head_dim).bfloat16()
    sdpa = partial(functional.scaled_dot_product_attention, queries, keys, values)
    medians = {name: statistics.median(each) for name, each in times.items()}
    return medians | {"torch, contiguous": medians_in_turn([sdpa])[0]}


def time_users(model: str) -> dict[str, list[float]]:
    """Tokens a second, in steps where every user writes one token about the same document."""
    folder = files.locate(model)
    config, backend = read_config(folder), make_backend(None, BFLOAT16)
    decoder = Decoder(config, Checkpoint(files.fetch_weights(model, folder)), backend)
    size = DOCUMENT_BLOCKS + max(USERS), block_elements(backend, config.shape)
    kv = torch.zeros(size, dtype=backend.kv_dtype)
    program = backend.compile(decoder.forward, config.shape, kv)
    program([Segment(list(range(100, 100 + BLOCK_TOKENS)), 0, [0], 0)])
    kv[1:] = kv[0]
    thresholds = {
        "shared-prefix attention": work_list.MIN_SHARED_BLOCKS,
        "each on their own": 10**9,
    }
    rates: dict[str, list[float]] = {name: [] for name in thresholds}

    def run(step: list[Segment], threshold: int) -> None:
        with patch.object(work_list, "MIN_SHARED_BLOCKS", threshold):
            program(step)

    for users in USERS:
        tables = ([*range(DOCUMENT_BLOCKS), DOCUMENT_BLOCKS + user] for user in range(users))
        step = [Segment([100], DOCUMENT_BLOCKS * BLOCK_TOKENS, table, 1) for table in tables]
        times = medians_in_turn([partial(run, step, each) for each in thresholds.values()])
        for name, seconds in zip(thresholds, times, strict=True):
            rates[name].append(users / seconds)
    return rates


def draw(stages: dict[str, Result], users: dict[str, list[float]], path: Path) -> None:
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=[3, 2])
    bars = left.barh(
        list(stages), [each.tokens_per_second for each in stages.values()], color="#0d9488"
    )
    labels = [f"{e.tokens_per_second:.1f} ({e.live_share:.0%} of KV live)" for e in stages.values()]
    left.bar_label(bars, labels, padding=4)
    left.invert_yaxis()
    left.margins(x=0.45)
    left.set(title="Eight requests about one document", xlabel="answer tokens a second")
    for (name, rates), colour in zip(users.items(), ("#0d9488", "#a1a1aa"), strict=True):
        right.plot(USERS, rates, "o-", label=name, color=colour)
    right.set_xscale("log", base=2)
    right.set_xticks(USERS, labels=list(map(str, USERS)))
    right.set(title="On one 3,200-token document", xlabel="users", ylabel="tokens a second")
    right.set_ylim(bottom=0)
    right.legend(frameon=False)
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("document", type=Path, help="a UTF-8 text file of 1,000 tokens or more")
    parser.add_argument("--model", default=SMALL_MODEL)
    parser.add_argument(
        "--chart", type=Path, default=Path(__file__).parents[1] / "docs/ablation.png"
    )
    args = parser.parse_args()
    for name, seconds in time_paging().items():
        print(f"attention, {name}: {seconds * 1000:.2f} ms", flush=True)
    users = time_users(args.model)
    for name, rates in users.items():
        print(
            f"{name}, tokens a second by users:",
            *map("{}: {:.0f} ".format, USERS, rates),
            flush=True,
        )
    stages = {}
    for name, result in run_stages(args.model, args.document.read_text("utf-8")):
        stages[name] = result
        print(
            f"{name:44}{result.seconds:7.1f} s{result.tokens_per_second:7.1f} tokens/s"
            f"{result.live_share:6.0%} of KV live",
            flush=True,
        )
    draw(stages, users, args.chart)


if __name__ == "__main__":
    main()
