"""Time single steps of the model, beside the machine's read bandwidth and peak arithmetic."""

from __future__ import annotations

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import get_args

import torch

from chatcore.llm.loading.hardware import weight_bytes
from chatcore.llm.loading.model_files import ModelFiles
from chatcore.llm.loading.start import load_decoder
from chatcore.llm.tokenizer import Tokenizer
from chatcore.machine import allowed_cores
from chatcore.model.config import ModelConfig, read_config
from chatcore.model.decoder import Decoder
from chatcore.settings import SMALL_MODEL, Settings, Weights
from chatcore_kernels.batch import BLOCK_TOKENS, Segment
from chatcore_kernels.contract import Backend, Program, block_bytes, block_elements
from chatcore_kernels.cpu.backend import CpuBackend
from chatcore_kernels.cpu.library import installed_library
from chatcore_kernels.cpu.packing import huge_pages
from chatcore_kernels.cpu.selection import fastest_instruction_set
from chatcore_kernels.formats import FORMATS, GGUF, NumberFormat
from chatcore_kernels.reference import TorchBackend

# (sequences, new tokens of each, tokens of context that they share)
CASES = [(1, rows, 0) for rows in (1, 2, 4, 8, 16, 48, 192)]
CASES += [(1, 1, 3200), (8, 1, 3200), (1, 20, 3200), (1, 192, 3200)]
BY_NAME = FORMATS | {GGUF.name: GGUF}
NUM_BLOCKS = 128
PROBE_BYTES = 720 << 20
PROBE_TURNS = 10_000_000


def make_segments(num_sequences: int, num_tokens: int, context: int) -> list[Segment]:
    blocks = random.Random(0).sample(range(NUM_BLOCKS), NUM_BLOCKS)
    shared = [blocks.pop() for _ in range(context // BLOCK_TOKENS)]
    own_blocks = -(-num_tokens // BLOCK_TOKENS)
    tables = [shared + [blocks.pop() for _ in range(own_blocks)] for _ in range(num_sequences)]
    return [Segment(list(range(num_tokens)), context, table, 1) for table in tables]


def count_operations(config: ModelConfig, segments: list[Segment]) -> float:
    """As done, so the last layer's MLP and the head count for the sampled rows alone."""
    shape = config.shape
    last = config.architecture.layers[-1]
    skipped = 2 * sum(each.num_weights for each in (last.mixing.out, last.mlp.into, last.mlp.out))
    head = 2 * config.hidden_size * shape.vocab_size
    positions = [position for each in segments for position in range(each.start, each.end)]
    per_row = sum(config.operations(position + 1) - skipped for position in positions)
    return per_row + len(segments) * (skipped + head)


def make_backend(name: str | None, weights: NumberFormat, kv_bits: int | None = None) -> Backend:
    library = installed_library()
    if name == "torch" or library is None:
        return TorchBackend(weights, torch.device("cpu"))
    torch.set_num_threads(1)
    name = name or fastest_instruction_set(library, weights, kv_bits)
    print(f"instruction set: {name}")
    return CpuBackend(library, name, weights, allowed_cores(), kv_bits)


def make_decoder(name: str, backend: Backend) -> Decoder:
    settings = Settings(Path(tempfile.gettempdir(), "chatcore-benchmarks"), name)
    config = read_config((model := ModelFiles(settings)).folder)
    return load_decoder(settings, model, config, backend, Tokenizer(model.folder, config.window))[0]


def make_program(decoder: Decoder) -> Program:
    """Every block of its pool holds real KV."""
    backend, shape = decoder.backend, decoder.config.shape
    kv = torch.zeros(NUM_BLOCKS, block_elements(backend, shape), dtype=backend.kv_dtype)
    program = backend.compile(decoder.forward, shape, kv)
    program([Segment(list(range(100, 100 + BLOCK_TOKENS)), 0, [0], 0)])
    kv[1:] = kv[0]
    return program


def medians_in_turn(works: Sequence[Callable[[], object]], at_least: float = 2) -> list[float]:
    """Each one's seconds. They take turns, so that a machine's drift touches all alike."""
    times: list[list[float]] = [[] for _ in works]
    while len(times[0]) < 3 or sum(map(sum, times)) < at_least:
        for work, own in zip(works, times, strict=True):
            started = time.perf_counter()
            work()
            own.append(time.perf_counter() - started)
    return list(map(statistics.median, times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMALL_MODEL)
    parser.add_argument("--weights", default="bfloat16", choices=[*get_args(Weights), GGUF.name])
    parser.add_argument("--backend", help="torch, or an instruction set; by default the fastest")
    args = parser.parse_args()
    backend = make_backend(args.backend, BY_NAME[args.weights])
    config = (decoder := make_decoder(args.model, backend)).config
    program = make_program(decoder)

    probes: list[Callable[[], object]] = []
    if isinstance(backend, CpuBackend):
        memory, kernels = huge_pages(PROBE_BYTES).fill_(1), backend.kernels
        probes = [
            partial(kernels.read, memory),
            partial(kernels.exercise, backend.weights, PROBE_TURNS),
        ]
        probe_operations = kernels.exercise(backend.weights, PROBE_TURNS)

    print("sequences  tokens  context       ms     GB/s    GOP/s  of reading  of peak")
    for case in CASES:
        segments = make_segments(*case)
        seconds, *probed = medians_in_turn([partial(program, segments), *probes])
        num_bytes = weight_bytes(config, backend)
        num_bytes += block_bytes(backend, config.shape) * case[2] // BLOCK_TOKENS
        read, multiplied = num_bytes / seconds, count_operations(config, segments) / seconds
        row = "{:9}{:8}{:9}".format(*case)
        row += f"{seconds * 1000:9.1f}{read / 1e9:9.1f}{multiplied / 1e9:9.0f}"
        if probed:
            row += f"{read * probed[0] / PROBE_BYTES:12.0%}{multiplied * probed[1] / probe_operations:9.0%}"
        print(row, flush=True)


if __name__ == "__main__":
    main()
