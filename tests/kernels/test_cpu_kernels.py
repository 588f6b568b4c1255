"""Every instruction set against the torch reference."""

import os
import random
import subprocess
from pathlib import Path

import pytest
import torch

from chatcore_kernels.batch import BLOCK_TOKENS, MAX_STEP_TOKENS, Segment
from chatcore_kernels.contract import ModelShape
from chatcore_kernels.cpu.backend import CpuBackend
from chatcore_kernels.cpu.library import Library, installed_library
from chatcore_kernels.reference import TorchBackend

NATIVE = Path(__file__).parents[2] / "kernels" / "native"
# The AVX-512 kernels' source, with their lanes, tiles and rounding, built for any processor.
EMULATED = {"emulated_avx512": 0, "emulated_avx512_bf16": 1}
INSTRUCTION_SETS = [*installed_library().instruction_sets(), *EMULATED]
VOCABULARY = 300


@pytest.fixture(scope="module", params=INSTRUCTION_SETS)
def instruction_set(request, tmp_path_factory):
    """Its library, its name there, and whether it rounds activations to bfloat16."""
    name = request.param
    if name not in EMULATED:
        return installed_library(), name, name.endswith("bf16")
    path = tmp_path_factory.mktemp(name) / "kernels.so"
    macros = ["INSTRUCTION_SET=portable", "LANES=16", f"BF16_DOT={EMULATED[name]}"]
    flags = ["-std=c++17", "-O0", "-w", "-shared", "-fPIC", "-pthread"]
    flags += [f"-DCHATCORE_{macro}" for macro in macros]
    subprocess.run(
        [os.environ.get("CXX", "c++"), *flags, *NATIVE.glob("*.cpp"), "-o", path], check=True
    )
    return Library(str(path)), "portable", bool(EMULATED[name])


@pytest.fixture(params=[torch.float32, torch.bfloat16], ids=["float32", "bfloat16"])
def backend(request, instruction_set):
    library, name, rounds = instruction_set
    backend = CpuBackend(library, name, request.param, num_threads=3)
    backend.rounds = rounds and request.param == torch.bfloat16
    return backend


def make_shape(num_heads=2, num_kv_heads=1, head_dim=8):
    frequencies = 1 / 10000 ** (torch.arange(0, head_dim, 2) / head_dim)
    return ModelShape(2, num_heads, num_kv_heads, head_dim, VOCABULARY, 1e-5, frequencies)


def make_program(backend, build, shape, num_blocks=64):
    """Weights are exact in bfloat16, so every back end and type gets the same ones."""
    generator = torch.Generator().manual_seed(0)

    def weight(*size, scale=1.0):
        return (scale * torch.randn(size, generator=generator)).bfloat16()

    kv = torch.full((num_blocks, shape.block_elements), float("nan"), dtype=backend.dtype)
    return backend.compile(build(backend, weight), shape, kv)


def reference(dtype=torch.float32):
    return TorchBackend(dtype, torch.device("cpu"))


def assert_close(actual, expected, tolerance):
    assert actual.shape == expected.shape
    assert (actual - expected).abs().max() <= tolerance * expected.abs().max()


def mlp(hidden, inner):
    def build(backend, weight):
        table = backend.matrix(weight(VOCABULARY, hidden))
        norm = backend.vector(weight(hidden))
        gate_up = backend.gated_matrix(
            weight(2 * inner, hidden, scale=hidden**-0.5), weight(2 * inner)
        )
        down = backend.matrix(weight(hidden, inner, scale=inner**-0.5), weight(hidden))

        def forward(operations):
            rows = operations.embed(table)
            rows = operations.add_projection(rows, operations.project(rows, norm, gate_up), down)
            return operations.project(operations.keep_sampled(rows), norm, table)

        return forward

    return build


def attention(shape, has_norms=False, scale=1.0):
    def build(backend, weight):
        width = (shape.num_heads + 2 * shape.num_kv_heads) * shape.head_dim
        table = backend.matrix(weight(VOCABULARY, width, scale=scale))
        norms = [backend.vector(weight(shape.head_dim)) if has_norms else None for _ in range(2)]
        return lambda operations: operations.keep_sampled(
            operations.attend(operations.embed(table), 1, True, *norms)
        )

    return build


def random_tokens(rng, count):
    return [rng.randrange(VOCABULARY) for _ in range(count)]


@pytest.mark.parametrize(("hidden", "inner"), [(64, 128), (70, 33)])
def test_products_at_every_tile_height(backend, hidden, inner):
    ours, theirs = (
        make_program(b, mlp(hidden, inner), make_shape()) for b in (backend, reference())
    )
    rng = random.Random(0)
    for count in [*range(1, 14), 25, 64]:
        segments = [Segment(random_tokens(rng, 1), 0, [block], True) for block in range(count)]
        assert_close(ours(segments), theirs(segments), 1e-2 if backend.rounds else 3e-6)


def test_a_row_is_the_same_alone_and_in_the_largest_batch(backend):
    program = make_program(backend, mlp(32, 700), make_shape())
    rng = random.Random(0)
    segments = [Segment(random_tokens(rng, MAX_STEP_TOKENS // 64), 0, [b], True) for b in range(64)]
    together = program(segments).clone()
    alone = [program([Segment(s.tokens[-1:], 0, [0], True)]).clone() for s in segments]
    assert torch.equal(together, torch.cat(alone))


@pytest.mark.parametrize(
    ("heads", "has_norms"),
    [((3, 1, 64), False), ((2, 2, 128), True), ((7, 1, 20), True), ((1, 1, 256), False)],
)
def test_attention_over_ragged_scattered_blocks(backend, heads, has_norms):
    shape = make_shape(*heads)
    build = attention(shape, has_norms)
    ours, theirs = (make_program(b, build, shape) for b in (backend, reference(backend.dtype)))
    rng = random.Random(1)
    blocks = rng.sample(range(64), 64)
    tables, lengths = [blocks[start : start + 16] for start in (0, 16, 32)], [0, 0, 0]
    for counts in [(1, 31, 33), (1, 1, 130), (5, 1, 1), (1, 2, 93), (40, 1, 1)]:
        segments = [
            Segment(random_tokens(rng, count), length, table, True)
            for count, length, table in zip(counts, lengths, tables, strict=True)
        ]
        lengths = [segment.end for segment in segments]
        assert_close(ours(segments), theirs(segments), attention_tolerance(backend))


def test_attention_over_long_nested_shared_prefixes(backend):
    shape = make_shape(2, 1, 16)
    ours, theirs = (
        make_program(b, attention(shape), shape) for b in (backend, reference(backend.dtype))
    )
    rng = random.Random(2)
    document, chat = list(range(35)), list(range(40))
    steps = [[Segment(random_tokens(rng, 320), 320 * index, chat, True)] for index in range(4)]
    prefixes = [(document, 1), (document, 9), (chat, 1), (chat, 3), ([], 2), (chat[:2], 1)]
    steps.append(
        [
            Segment(random_tokens(rng, count), len(prefix) * BLOCK_TOKENS, [*prefix, own], True)
            for own, (prefix, count) in enumerate(prefixes, 50)
        ]
    )
    # A few queries on both sides of a split, so that the first see none of the second part's keys.
    steps.append([Segment(random_tokens(rng, 28), 31 * BLOCK_TOKENS, [*chat[:31], 60], True)])
    steps.append(
        [Segment(random_tokens(rng, 8), 31 * BLOCK_TOKENS + 28, [*chat[:31], 60, 61], True)]
    )
    for segments in steps:
        assert_close(ours(segments), theirs(segments), attention_tolerance(backend))


def attention_tolerance(backend):
    # In bfloat16 a key that falls between two values may be rounded either way.
    return 2e-2 if backend.rounds else 2e-3 if backend.dtype == torch.bfloat16 else 1e-5


def test_huge_scores_stay_finite(backend):
    shape = make_shape()
    program = make_program(backend, attention(shape, scale=300), shape)
    assert program([Segment(list(range(70)), 0, [0, 1, 2], True)]).isfinite().all()


def test_a_step_may_sample_nothing(backend):
    program = make_program(backend, mlp(8, 8), make_shape())
    assert program([Segment([1, 2], 0, [0], False)]).shape == (0, VOCABULARY)


@pytest.mark.parametrize(
    "segment",
    [
        Segment([VOCABULARY], 0, [0], True),
        Segment([-1], 0, [0], True),
        Segment([0], 0, [64], True),
        Segment([0], BLOCK_TOKENS, [0], True),
        Segment([0], -1, [0], True),
        Segment([], 0, [0], True),
        Segment([0] * (MAX_STEP_TOKENS + 1), 0, list(range(20)), True),
    ],
)
def test_bad_indexes_never_reach_the_kernels(segment):
    backend = CpuBackend(installed_library(), "portable", torch.float32, 1)
    with pytest.raises((ValueError, IndexError)):
        make_program(backend, mlp(8, 8), make_shape())([Segment([0], 0, [1], True), segment])
