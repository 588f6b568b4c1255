"""Every instruction set against the torch reference."""

import math
import os
import random
import subprocess
from pathlib import Path

import pytest
import torch

from chatcore_kernels.batch import BLOCK_TOKENS, MAX_STEP_TOKENS, Segment
from chatcore_kernels.contract import ModelShape, block_elements
from chatcore_kernels.cpu import limits, selection
from chatcore_kernels.cpu.backend import CpuBackend
from chatcore_kernels.cpu.library import INSTRUCTION_SETS, Library, installed_library
from chatcore_kernels.reference import TorchBackend

NATIVE = Path(__file__).parents[2] / "kernels" / "native"
# The AVX-512 kernels' source, with their lanes, tiles and rounding, built for any processor.
EMULATED = {"avx512": "FLOAT32", "avx512_bf16": "BFLOAT16", "avx512_vnni": "INT16"}
TYPES = {torch.float32: [torch.float32], torch.bfloat16: [], torch.int16: [torch.int8]}
BUILDS = [(name, False) for name in installed_library().instruction_sets(torch.bfloat16)]
BUILDS += [(name, True) for name in EMULATED]
CASES = [
    pytest.param((name, is_emulated, dtype), id=f"{'emulated_' * is_emulated}{name}-{dtype}")
    for name, is_emulated in BUILDS
    for dtype in [torch.bfloat16, *TYPES[INSTRUCTION_SETS[name]]]
]
VOCABULARY = 300
PRODUCT_TOLERANCES = {torch.float32: 3e-6, torch.int16: 5e-4, torch.bfloat16: 1e-2}


@pytest.fixture(scope="module")
def emulations(tmp_path_factory):
    folder, compilers = tmp_path_factory.mktemp("emulated"), []
    for name, product in EMULATED.items():
        macros = ["INSTRUCTION_SET=portable", "HAS_portable", "LANES=16", f"{product}_PRODUCT"]
        flags = ["-std=c++17", "-O0", "-w", "-shared", "-fPIC", "-pthread"]
        flags += [f"-DCHATCORE_{macro}" for macro in macros]
        command = [os.environ.get("CXX", "c++"), *flags, *NATIVE.glob("*.cpp"), "-o", folder / name]
        compilers.append(subprocess.Popen(command))
    assert [compiler.wait() for compiler in compilers] == [0] * len(EMULATED)
    return {name: Emulation(str(folder / name)) for name in EMULATED}


class Emulation(Library):
    """Its one build goes by the only name that needs no feature of the processor."""

    def __init__(self, path):
        super().__init__(path)
        for name in ("lanes", "panel_bytes", "pack", "run", "exercise", "read"):
            function = getattr(self.functions, f"chatcore_{name}")
            setattr(
                self.functions, f"chatcore_{name}", lambda _, *a, f=function: f(b"portable", *a)
            )


@pytest.fixture(params=CASES)
def backend(request, emulations):
    name, is_emulated, dtype = request.param
    library = emulations[name] if is_emulated else installed_library()
    backend = CpuBackend(library, name, dtype, num_threads=3)
    backend.product = INSTRUCTION_SETS[name]
    return backend


def make_shape(num_heads=2, num_kv_heads=1, head_dim=8):
    frequencies = 1 / 10000 ** (torch.arange(0, head_dim, 2) / head_dim)
    return ModelShape(2, num_heads, num_kv_heads, head_dim, VOCABULARY, 1e-5, frequencies)


def make_program(backend, build, shape, num_blocks=64, in_int8=False):
    """Weights are exact in bfloat16, and in int8 if asked, so all back ends get the same ones."""
    generator = torch.Generator().manual_seed(0)

    def weight(*size, scale=1.0):
        values = torch.randn(size, generator=generator)
        if len(size) == 2 and in_int8:
            values = (values * 32).round().clamp(-127, 127)
            values[:, ::64], scale = 127, 2.0 ** round(math.log2(scale / 32))
        return (scale * values).bfloat16()

    kv = torch.full((num_blocks, block_elements(backend, shape)), math.nan, dtype=backend.kv_dtype)
    return backend.compile(build(backend, weight), shape, kv)


def reference(dtype=torch.float32):
    return TorchBackend(dtype, torch.device("cpu"))


def make_pair(backend, build, shape, oracle_dtype):
    in_int8 = backend.weights_dtype == torch.int8
    return [
        make_program(b, build, shape, in_int8=in_int8) for b in (backend, reference(oracle_dtype))
    ]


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


@pytest.mark.parametrize(("hidden", "inner"), [(64, 128), (70, 33), (64, 570)])
def test_products_at_every_tile_height(backend, hidden, inner):
    ours, theirs = make_pair(backend, mlp(hidden, inner), make_shape(), torch.float32)
    rng = random.Random(0)
    for count in [*range(1, 14), 25, 64]:
        segments = [Segment(random_tokens(rng, 1), 0, [block], 1) for block in range(count)]
        assert_close(ours(segments), theirs(segments), PRODUCT_TOLERANCES[backend.product])


def test_a_row_is_the_same_alone_and_in_the_largest_batch(backend):
    program = make_program(backend, mlp(32, 700), make_shape())
    rng = random.Random(0)
    segments = [Segment(random_tokens(rng, MAX_STEP_TOKENS // 64), 0, [b], 1) for b in range(64)]
    together = program(segments).clone()
    alone = [program([Segment(s.tokens[-1:], 0, [0], 1)]).clone() for s in segments]
    assert torch.equal(together, torch.cat(alone))


@pytest.mark.parametrize(
    ("heads", "has_norms"),
    [((3, 1, 64), False), ((2, 2, 128), True), ((7, 1, 20), True), ((1, 1, 256), False)],
)
def test_attention_over_ragged_scattered_blocks(backend, heads, has_norms):
    shape = make_shape(*heads)
    ours, theirs = make_pair(backend, attention(shape, has_norms), shape, kv_oracle(backend))
    rng = random.Random(1)
    blocks = rng.sample(range(64), 64)
    tables, lengths = [blocks[start : start + 16] for start in (0, 16, 32)], [0, 0, 0]
    for counts in [(1, 31, 33), (1, 1, 130), (5, 1, 1), (1, 2, 93), (40, 1, 1)]:
        segments = [
            Segment(random_tokens(rng, count), length, table, 1)
            for count, length, table in zip(counts, lengths, tables, strict=True)
        ]
        lengths = [segment.end for segment in segments]
        assert_close(ours(segments), theirs(segments), attention_tolerance(backend))


def test_attention_over_long_nested_shared_prefixes(backend):
    shape = make_shape(2, 1, 16)
    ours, theirs = make_pair(backend, attention(shape), shape, kv_oracle(backend))
    rng = random.Random(2)
    document, chat = list(range(35)), list(range(40))
    steps = [[Segment(random_tokens(rng, 320), 320 * index, chat, 1)] for index in range(4)]
    prefixes = [(document, 1), (document, 9), (chat, 1), (chat, 3), ([], 2), (chat[:2], 1)]
    steps.append(
        [
            Segment(random_tokens(rng, count), len(prefix) * BLOCK_TOKENS, [*prefix, own], 1)
            for own, (prefix, count) in enumerate(prefixes, 50)
        ]
    )
    # A few queries on both sides of a split, so that the first see none of the second part's keys.
    steps.append([Segment(random_tokens(rng, 28), 31 * BLOCK_TOKENS, [*chat[:31], 60], 1)])
    steps.append([Segment(random_tokens(rng, 8), 31 * BLOCK_TOKENS + 28, [*chat[:31], 60, 61], 1)])
    for segments in steps:
        assert_close(ours(segments), theirs(segments), attention_tolerance(backend))


def attention_tolerance(backend):
    # In bfloat16 a key that falls between two values may be rounded either way.
    if backend.product == torch.bfloat16:
        return 2e-2
    return 2e-3 if backend.kv_dtype == torch.bfloat16 else 1e-5


def kv_oracle(backend):
    """Fixed point is held to float32, not to bfloat16's rounded keys and values."""
    return torch.float32 if backend.is_fixed_point else backend.kv_dtype


@pytest.mark.parametrize("size", [1e-12, 1.0, 1.99, 1e12])
def test_sums_of_equal_terms_do_not_overflow(backend, size):
    """The worst case for fixed point: both vectors point the same way."""
    shape = make_shape(1, 1, 256)

    def build(backend, _):
        table = backend.matrix(torch.full((VOCABULARY, 768), size).bfloat16())
        square = backend.matrix(torch.full((256, 256), -1.99).bfloat16())

        def forward(operations):
            rows = operations.attend(operations.embed(table), 0, False, None, None)
            return operations.keep_sampled(operations.add_projection(rows, rows, square))

        return forward

    segments = [Segment([0] * 260, 0, list(range(9)), 8)]
    ours, theirs = make_pair(backend, build, shape, torch.float32)
    assert_close(ours(segments), theirs(segments), 1e-2)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_weight_that_is_no_number_shows_in_the_output(backend, bad):
    def build(backend, weight):
        damaged = weight(8, 8)
        damaged[3, 5] = bad
        table, matrix = backend.matrix(weight(VOCABULARY, 8)), backend.matrix(damaged)
        return lambda ops: ops.project(ops.keep_sampled(ops.embed(table)), None, matrix)

    output = make_program(backend, build, make_shape())([Segment([1], 0, [0], 1)])
    assert output[0].isfinite().tolist() == [index != 3 for index in range(8)]


def test_the_layout_names_every_element_that_a_token_writes(backend):
    shape = make_shape(2, 2, 6)
    kv = torch.full((1, block_elements(backend, shape)), math.nan, dtype=backend.kv_dtype)
    build = attention(shape)(backend, lambda *size, scale: torch.rand(size) + 1)
    untouched = kv.clone()
    backend.compile(build, shape, kv)([Segment([1, 2, 3], 0, [0], 1)])
    changed = (kv.view(torch.uint8) != untouched.view(torch.uint8)).view(2, -1, kv.itemsize)
    assert torch.equal(changed[1].any(-1), backend.kv_layout(shape) < 3)


def test_the_probes_count_and_stay_in_bounds(backend):
    per_instruction = backend.kernels.lanes * (2 if backend.product == torch.float32 else 4)
    sums = 24 if backend.kernels.lanes == 16 else 12
    assert backend.kernels.exercise(5) == 3 * 5 * sums * per_instruction
    backend.kernels.read(torch.zeros(1001, dtype=torch.uint8))


def test_the_limits_are_rates():
    kernels = CpuBackend(installed_library(), "portable", torch.float32, 2).kernels
    assert limits.read_bytes_per_second(kernels, 1) > 0 < limits.operations_per_second(kernels, 1)


def test_kernels_that_are_wrong_here_are_passed_over(monkeypatch, caplog):
    def backend_for(library, name, *args, **options):
        backend = CpuBackend(library, name, *args, **options)
        if name != "portable":
            backend.vector = lambda weight: CpuBackend.vector(backend, -weight)
        return backend

    monkeypatch.setattr(selection, "CpuBackend", backend_for)
    choose = selection.fastest_instruction_set.__wrapped__
    assert choose(installed_library(), torch.bfloat16) == "portable"
    assert "portable_int16 kernels give wrong results" in caplog.text


def test_huge_scores_stay_finite(backend):
    shape = make_shape()
    program = make_program(backend, attention(shape, scale=300), shape)
    assert program([Segment(list(range(70)), 0, [0, 1, 2], 1)]).isfinite().all()


def test_a_step_may_sample_nothing(backend):
    program = make_program(backend, mlp(8, 8), make_shape())
    assert program([Segment([1, 2], 0, [0], 0)]).shape == (0, VOCABULARY)


@pytest.mark.parametrize(
    "segment",
    [
        Segment([VOCABULARY], 0, [0], 1),
        Segment([-1], 0, [0], 1),
        Segment([0], 0, [64], 1),
        Segment([0], BLOCK_TOKENS, [0], 1),
        Segment([0], -1, [0], 1),
        Segment([], 0, [0], 1),
        Segment([0], 0, [0], 2),
        Segment([0], 0, [0], -1),
        Segment([0] * 64, 0, [0, 2], 64),
        Segment([0] * (MAX_STEP_TOKENS + 1), 0, list(range(20)), 1),
    ],
)
def test_bad_indexes_never_reach_the_kernels(segment):
    backend = CpuBackend(installed_library(), "portable", torch.float32, 1)
    with pytest.raises((ValueError, IndexError)):
        make_program(backend, mlp(8, 8), make_shape())([Segment([0], 0, [1], 1), segment])
