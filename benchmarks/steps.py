"""Time single steps of the model on the CPU kernels, with the GB/s and GFLOP/s that they reach."""

from __future__ import annotations

import argparse
import random
import statistics
import time

import torch

from chatcore.machine import allowed_cores
from chatcore.model import files
from chatcore.model.checkpoint import Checkpoint
from chatcore.model.config import ModelConfig, read_config
from chatcore.model.decoder import Decoder
from chatcore.settings import DEFAULT_MODEL
from chatcore_kernels.batch import BLOCK_TOKENS, Segment
from chatcore_kernels.contract import Backend
from chatcore_kernels.cpu.backend import CpuBackend
from chatcore_kernels.cpu.library import installed_library
from chatcore_kernels.reference import TorchBackend

# (sequences, new tokens of each, tokens of context that they share)
CASES = [
    (1, 1, 64),
    (8, 1, 64),
    (1, 1, 3200),
    (8, 1, 3200),
    (1, 20, 3200),
    (1, 192, 0),
    (1, 192, 3200),
]
NUM_BLOCKS = 128


def make_segments(num_sequences: int, num_tokens: int, context: int) -> list[Segment]:
    blocks = random.Random(0).sample(range(NUM_BLOCKS), NUM_BLOCKS)
    shared = [blocks.pop() for _ in range(context // BLOCK_TOKENS)]
    own_blocks = -(-num_tokens // BLOCK_TOKENS)
    tables = [shared + [blocks.pop() for _ in range(own_blocks)] for _ in range(num_sequences)]
    return [Segment(list(range(num_tokens)), context, table, True) for table in tables]


def count_flop(config: ModelConfig, segments: list[Segment]) -> float:
    """As done, so the last layer's MLP and the head count for the sampled rows alone."""
    shape, hidden = config.shape, config.hidden_size
    queries, keys = shape.num_heads * shape.head_dim, shape.num_kv_heads * shape.head_dim
    qkv, rest = hidden * (queries + 2 * keys), hidden * (queries + 3 * config.intermediate_size)
    rows = sum(len(segment.tokens) for segment in segments)
    pairs = sum(sum(range(segment.start + 1, segment.end + 1)) for segment in segments)
    per_row = shape.num_layers * (qkv + rest) - rest
    per_sample = rest + hidden * shape.vocab_size
    return 2 * (
        rows * per_row + len(segments) * per_sample + 2 * pairs * queries * shape.num_layers
    )


def make_backend(name: str | None) -> Backend:
    library = installed_library()
    if name == "torch" or library is None:
        return TorchBackend(torch.bfloat16, torch.device("cpu"))
    torch.set_num_threads(1)
    return CpuBackend(
        library, name or library.instruction_sets()[0], torch.bfloat16, allowed_cores()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--backend", help="torch, or an instruction set; by default the fastest")
    args = parser.parse_args()
    folder = files.locate(args.model)
    config, backend = read_config(folder), make_backend(args.backend)
    decoder = Decoder(config, Checkpoint(files.fetch_weights(args.model, folder)), backend)
    kv = torch.randn(NUM_BLOCKS, config.shape.block_elements, dtype=backend.dtype)
    program = backend.compile(decoder.forward, config.shape, kv)

    print("sequences  tokens  context       ms     GB/s  GFLOP/s")
    for case in CASES:
        segments = make_segments(*case)
        times: list[float] = []
        while len(times) < 3 or sum(times) < 1.5:
            started = time.perf_counter()
            program(segments)
            times.append(time.perf_counter() - started)
        seconds = statistics.median(times)
        num_bytes = 2 * (config.num_weights + config.shape.block_elements * case[2] / BLOCK_TOKENS)
        rates = num_bytes / seconds / 1e9, count_flop(config, segments) / seconds / 1e9
        print("{:9}{:8}{:9}{:9.1f}{:9.1f}{:9.0f}".format(*case, seconds * 1000, *rates))


if __name__ == "__main__":
    main()
