"""Every instruction set against the torch reference."""

import dataclasses
import gc
import math
import os
import random
import shlex
import subprocess
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from types import SimpleNamespace

import gguf
import numpy
import pytest
import torch
from torch.nn import functional

from chatcore_kernels.batch import BLOCK_TOKENS, MAX_STEP_TOKENS, Segment
from chatcore_kernels.contract import DeltaRule, LongRope, ModelShape, block_elements
from chatcore_kernels.cpu import limits, packing, selection
from chatcore_kernels.cpu.backend import CpuBackend
from chatcore_kernels.cpu.gguf import BLOCK_TYPES, Blocks, GgufMatrix, round_to_q8_0
from chatcore_kernels.cpu.library import INSTRUCTION_SETS, Kernels, Library, installed_library
from chatcore_kernels.formats import BFLOAT16, FLOAT32, GGUF, INT4, INT8, INT16
from chatcore_kernels.quantised import round_to_int8
from chatcore_kernels.reference import TorchBackend, TorchMatrix
from chatcore_kernels.rounding import as_embeddings
from chatcore_kernels.state import lay_out_state
from formats import format_of, poisoned_pool
from gguf_files import as_blocks
from guest import GuestLibrary

NATIVE = Path(__file__).parents[2] / "kernels" / "native"
OTHER_BUILD = os.environ.get("KERNELS_UNDER_TEST")  # As from `make sanitize`
GUEST = os.environ.get("KERNELS_IN_GUEST")  # As from `make test-arm`
LIBRARY = Library(OTHER_BUILD) if OTHER_BUILD else installed_library()
LIBRARY = GuestLibrary(GUEST) if GUEST else LIBRARY
# The AVX-512 kernels' source, with their lanes, tiles and rounding, built for any processor.
EMULATED = {"avx512": "FLOAT32", "avx512_bf16": "BFLOAT16", "avx512_vnni": "INT16"}
BUILDS = [(name, False) for name in INSTRUCTION_SETS if LIBRARY.lanes(name)]
BUILDS += [(name, True) for name in EMULATED if not GUEST]
CASES = [
    pytest.param(
        (name, is_emulated, dtype),
        id=f"{'emulated_' * is_emulated}{name}-{dtype.name}",
        marks=[pytest.mark.slow] * is_emulated,
    )
    for name, is_emulated in BUILDS
    for dtype in INSTRUCTION_SETS[name]
]
# Beside a GGUF file's blocks, all but the products are those of int8.
GGUF_CASES = [each for each in CASES if each.values[0][2] == GGUF]
with_gguf_too = pytest.mark.parametrize("backend", CASES, indirect=True)
VOCABULARY = 300
PRODUCT_TOLERANCES = {FLOAT32: 3e-6, INT16: 5e-4, BFLOAT16: 1e-2, INT8: 1e-2}


@pytest.fixture(autouse=True)
def separate_panels(monkeypatch):
    """A sanitizer sees where an allocation ends, but not where a part of an arena does."""
    if OTHER_BUILD:
        monkeypatch.setattr(packing, "_ARENA_BYTES", 0)
        monkeypatch.setattr(
            packing, "huge_pages", lambda size: torch.empty(size, dtype=torch.uint8)
        )


@pytest.fixture(scope="module")
def emulations(tmp_path_factory):
    folder, compilers = tmp_path_factory.mktemp("emulated"), []
    for name, product in EMULATED.items():
        macros = ["INSTRUCTION_SET=portable", "HAS_portable", "LANES=16", f"{product}_PRODUCT"]
        flags = shlex.split(os.environ.get("CXXFLAGS", ""))
        flags += ["-std=c++17", "-O0", "-w", "-Wno-psabi", "-shared", "-fPIC", "-pthread"]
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


@pytest.fixture(params=[each for each in CASES if each not in GGUF_CASES])
def backend(request):
    name, is_emulated, dtype = request.param
    library = request.getfixturevalue("emulations")[name] if is_emulated else LIBRARY
    backend = CpuBackend(library, name, dtype, num_threads=3)
    backend.product = INSTRUCTION_SETS[name][dtype].activations
    return backend


def make_shape(num_heads=2, num_kv_heads=1, head_dim=8):
    frequencies = 1 / 10000 ** (torch.arange(0, head_dim, 2) / head_dim)
    return ModelShape(2, num_heads, num_kv_heads, head_dim, VOCABULARY, 1e-5, frequencies)


def random_weight(generator, *size, scale=1.0):
    """It is exact in bfloat16, so all back ends get the same."""
    return (scale * torch.randn(size, generator=generator)).bfloat16()


def make_program(backend, build, shape, num_blocks=64):
    weight = partial(random_weight, torch.Generator().manual_seed(0))
    return backend.compile(build(backend, weight), shape, poisoned_pool(backend, shape, num_blocks))


class BlockReference(TorchMatrix):
    def multiply(self, rows):
        blocks = functional.pad(rows, (0, -rows.shape[1] % 32)).unflatten(1, (-1, 32))
        return super().multiply(torch.mul(*round_to_int8(blocks)).flatten(1)[:, : rows.shape[1]])


class GgufReference(TorchBackend):
    def _take_matrix(self, weight, bias, is_gated):
        blocks = round_to_q8_0(weight).data.flatten(1).numpy()
        rounded = torch.from_numpy(gguf.dequantize(blocks, gguf.GGMLQuantizationType.Q8_0))
        return BlockReference(rounded[:, : weight.shape[1]], bias, is_gated)


def make_pair(backend, build, shape, oracle_dtype):
    quantised = backend.weights if backend.weights in (INT8, INT4) else None
    kv_bits = 8 if backend.kv_format == INT8 else 16
    kind = GgufReference if backend.weights == GGUF else TorchBackend
    reference = kind(format_of(oracle_dtype), torch.device("cpu"), quantised, kv_bits)
    return [make_program(each, build, shape) for each in (backend, reference)]


def assert_close(actual, expected, tolerance):
    assert actual.shape == expected.shape
    assert (actual - expected).abs().max() <= tolerance * expected.abs().max()


def mlp(hidden, inner):
    def build(backend, weight):
        table = backend.matrix(as_embeddings(backend, weight(VOCABULARY, hidden)))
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


def attention(shape, has_norms=False, scale=1.0, is_last_layer=False):
    def build(backend, weight):
        width = (shape.num_heads + 2 * shape.num_kv_heads) * shape.head_dim
        table = backend.matrix(as_embeddings(backend, weight(VOCABULARY, width, scale=scale)))
        norms = [backend.vector(weight(shape.head_dim)) if has_norms else None for _ in range(2)]
        norm = backend.vector(torch.ones(shape.num_heads * shape.head_dim))
        output = backend.matrix(torch.ones(1, shape.num_heads * shape.head_dim))

        def forward(operations):
            rows = operations.attend(operations.embed(table), 1, True, *norms)
            if not is_last_layer:  # Something reads every row, so that none is skipped.
                operations.project(rows, norm, output)
            return operations.keep_sampled(rows)

        return forward

    return build


def random_tokens(rng, count):
    return [rng.randrange(VOCABULARY) for _ in range(count)]


@pytest.mark.parametrize(("hidden", "inner"), [(64, 128), (70, 33), (64, 570)])
@with_gguf_too
def test_products_at_every_tile_height(backend, hidden, inner):
    ours, theirs = make_pair(backend, mlp(hidden, inner), make_shape(), torch.float32)
    rng = random.Random(0)
    for count in [*range(1, 14), 25, 64]:
        segments = [Segment(random_tokens(rng, 1), 0, [block], 1) for block in range(count)]
        assert_close(ours(segments), theirs(segments), PRODUCT_TOLERANCES[backend.product])


@with_gguf_too
def test_a_row_is_the_same_alone_and_in_the_largest_batch(backend):
    program = make_program(backend, mlp(32, 700), make_shape())
    rng = random.Random(0)
    segments = [Segment(random_tokens(rng, MAX_STEP_TOKENS // 64), 0, [b], 1) for b in range(64)]
    together = program(segments).clone()
    alone = [program([Segment(s.tokens[-1:], 0, [0], 1)]).clone() for s in segments]
    assert torch.equal(together, torch.cat(alone))


@pytest.mark.parametrize("count", [17, 33, 130, 300])
@with_gguf_too
def test_a_row_is_the_same_in_every_band_of_rows(backend, count):
    program = make_program(backend, mlp(32, 300), make_shape())
    tokens = random_tokens(random.Random(count), count)
    together = program([Segment(tokens, 0, list(range(10)), min(count, 40))]).clone()
    alone = [program([Segment([token], 0, [0], 1)]).clone() for token in tokens[-40:]]
    assert torch.equal(together, torch.cat(alone))


def test_with_quantised_weights_attention_is_the_same_however_it_is_cut_or_shared(backend):
    if not backend.weights.is_quantised:
        return pytest.skip("floats may differ in their last bit")
    shape, rng = make_shape(2, 1, 16), random.Random(4)
    tokens, table = random_tokens(rng, 1190), list(range(38))

    def last_rows(cuts, company):
        program = make_program(backend, attention(shape), shape)
        for start, end in pairwise([*cuts, 1187]):
            program([Segment(tokens[start:end], start, table, 0)])
        return program([Segment(tokens[1187:], 1187, table, 3), *company])[:3].clone()

    alone = last_rows([0, 500, 1000], [])
    for lengths in ([37], [5, 13, 36], [9] * 20):
        company = [
            Segment(tokens[:9], 32 * length, [*table[:length], 40 + index], 1)
            for index, length in enumerate(lengths)
        ]
        assert torch.equal(last_rows([0, 1, 300, 777], company), alone)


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


def test_unsampled_rows_of_the_last_layer_write_their_kv_and_attend_to_nothing(backend):
    shape = make_shape(3, 1, 16)
    build = attention(shape, is_last_layer=True)
    ours, theirs = make_pair(backend, build, shape, kv_oracle(backend))
    attended = ours._buffers[ours._recorder._records[1].output].zero_()
    rng = random.Random(3)
    for start, samples in [(0, (0, 3, 1)), (40, (1, 0, 7))]:
        segments = [
            Segment(random_tokens(rng, 40), start, [user, 3 + user, 6 + user], count)
            for user, count in enumerate(samples)
        ]
        assert_close(ours(segments), theirs(segments), attention_tolerance(backend))
    assert attended.any(dim=1).nonzero().flatten().tolist() == [39, 77, 78, 79, *range(113, 120)]


def attention_tolerance(backend):
    # In bfloat16 a key that falls between two values may be rounded either way.
    if backend.product == BFLOAT16 or backend.kv_format == INT8:
        return 2e-2
    return 2e-3 if backend.kv_dtype == torch.bfloat16 else 1e-5


def kv_oracle(backend):
    """Fixed point is held to float32, not to bfloat16's rounded keys and values."""
    return torch.float32 if backend.kv_format.is_quantised else backend.kv_dtype


@pytest.mark.parametrize("size", [1e-12, 1.0, 1.99, 1e12])
def test_sums_of_equal_terms_do_not_overflow(backend, size):
    """The worst case for fixed point: both vectors point the same way."""
    shape = make_shape(1, 1, 256)

    def build(backend, _):
        table = backend.matrix(
            as_embeddings(backend, torch.full((VOCABULARY, 768), size).bfloat16())
        )
        square = backend.matrix(torch.full((256, 256), -1.99).bfloat16())

        def forward(operations):
            rows = operations.attend(operations.embed(table), 0, False, None, None)
            return operations.keep_sampled(operations.add_projection(rows, rows, square))

        return forward

    segments = [Segment([0] * 260, 0, list(range(9)), 8)]
    ours, theirs = make_pair(backend, build, shape, torch.float32)
    assert_close(ours(segments), theirs(segments), 1e-2)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@with_gguf_too
def test_a_weight_that_is_no_number_shows_in_the_output(backend, bad):
    def build(backend, weight):
        damaged = weight(8, 8)
        damaged[3, 5] = bad
        table = backend.matrix(as_embeddings(backend, weight(VOCABULARY, 8)))
        matrix = backend.matrix(damaged)
        return lambda ops: ops.project(ops.keep_sampled(ops.embed(table)), None, matrix)

    output = make_program(backend, build, make_shape())([Segment([1], 0, [0], 1)])
    assert output[0].isfinite().tolist() == [index != 3 for index in range(8)]


def test_the_layout_names_every_element_that_a_token_writes(backend):
    shape = make_shape(2, 2, 6)
    build = attention(shape)(backend, lambda *size, scale: torch.rand(size) + 1)
    changed = False
    for filling in (255, 0):  # A written byte can equal one of these, but not both.
        (kv := poisoned_pool(backend, shape, 1)).view(torch.uint8).fill_(filling)
        backend.compile(build, shape, kv)([Segment([1, 2, 3], 0, [0], 1)])
        changed |= (kv.view(torch.uint8) != filling).view(2, -1, kv.itemsize)
    assert torch.equal(changed[1].any(-1), backend.kv_layout(shape) < 3)


def test_the_probes_count_and_stay_in_bounds(backend):
    per_instruction = backend.kernels.lanes * 64 // int(backend.product.bits)
    sums = 24 if backend.kernels.lanes == 16 else 12
    assert backend.kernels.exercise(backend.weights, 5) == 3 * 5 * sums * per_instruction
    backend.kernels.read(torch.zeros(1001, dtype=torch.uint8))


@pytest.mark.skipif(not GUEST, reason="it is for `make test-arm`")
def test_an_arm_processor_takes_its_dot_product():
    assert selection.fastest_instruction_set(LIBRARY, INT4) == "neon_dot"


def test_the_limits_are_rates():
    kernels = CpuBackend(LIBRARY, "portable", FLOAT32, 2).kernels
    assert (
        limits.read_bytes_per_second(kernels, 1)
        > 0
        < limits.operations_per_second(kernels, FLOAT32, 1)
    )


def test_kernels_that_are_wrong_here_are_passed_over(monkeypatch, caplog):
    def backend_for(library, name, *args, **options):
        backend = CpuBackend(library, name, *args, **options)
        if name != "portable":
            backend.vector = lambda weight: CpuBackend.vector(backend, -weight)
        return backend

    monkeypatch.setattr(selection, "CpuBackend", backend_for)
    choose = selection.fastest_instruction_set.__wrapped__
    assert choose(LIBRARY, BFLOAT16) == "portable"
    assert "portable_int16 kernels give wrong results" in caplog.text


@pytest.mark.parametrize(("slowness", "place"), [(1.3, 0), (2, 1)])
def test_only_a_clear_lead_changes_the_instruction_set(monkeypatch, slowness, place):
    names = list(LIBRARY.instruction_sets(BFLOAT16))
    readings = iter([0, slowness, *[0, 1] * (len(names) - 1)] * selection._ROUNDS)
    monkeypatch.setattr(selection, "time", SimpleNamespace(perf_counter=readings.__next__))
    assert selection.fastest_instruction_set.__wrapped__(LIBRARY, BFLOAT16) == names[place]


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
        Segment([0], 0, [-1], 1),
        Segment([0], BLOCK_TOKENS, [2**32, 0], 1),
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
    program = make_program(portable(), mlp(8, 8), make_shape())
    with pytest.raises(ValueError):
        program([Segment([0], 0, [1], 1), segment])


def portable(dtype=FLOAT32):
    return CpuBackend(LIBRARY, "portable", dtype, 1)


@with_gguf_too
def test_the_fullest_step_stays_inside_its_buffers(backend):
    """The most rows, logits and heads to a KV head, ending in the pool's last block."""
    shape = make_shape(96, 1, 2)
    ours, theirs = make_pair(backend, attention(shape), shape, kv_oracle(backend))
    segments = [Segment(list(range(b, b + 8)), 0, [b], 1) for b in range(64)]
    assert_close(ours(segments), theirs(segments), 3 * attention_tolerance(backend))


@pytest.mark.parametrize(
    ("heads", "cause"),
    [
        ((1, 1, 514), "514 dimensions.*up to 512"),
        ((1, 1, 7), "7 dimensions"),
        ((97, 1, 2), "97 query heads.*up to 96"),
        ((3, 2, 8), "3 query heads to 2"),
        ((1, 2, 8), "1 query heads to 2"),
    ],
)
def test_unsupported_heads_are_named(heads, cause):
    shape = make_shape(*heads)
    with pytest.raises(ValueError, match=cause):
        portable().compile(lambda _: None, shape, torch.empty(1, 1))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda kv: kv.to("meta"),
        lambda kv: kv.bfloat16(),
        lambda kv: kv[::2],
        lambda kv: kv[:, 1:].contiguous(),
        lambda kv: kv[:, :, None][:, :, :0],
    ],
)
def test_a_wrong_pool_is_refused(spoil):
    backend, shape = portable(), make_shape()
    forward = mlp(8, 8)(backend, lambda *size, scale=1: torch.ones(size))
    kv = torch.zeros(4, block_elements(backend, shape))
    backend.compile(forward, shape, kv)
    with pytest.raises(ValueError):
        backend.compile(forward, shape, spoil(kv))


@pytest.mark.parametrize("frequencies", [torch.ones(5), torch.ones(4, device="meta")])
def test_wrong_frequencies_are_refused(frequencies):
    shape = dataclasses.replace(make_shape(), rope_frequencies=frequencies)
    with pytest.raises(ValueError):
        make_program(portable(), mlp(8, 8), shape)


@pytest.mark.parametrize(
    ("weight", "bias"),
    [
        (torch.ones(8, 8, device="meta"), None),
        (torch.ones(8, 8, 0), None),
        (torch.ones(8, 0), None),
        (torch.ones(7, 8), None),
        (torch.ones(8, 8), torch.ones(8, 0)),
    ],
)
def test_wrong_weights_are_not_packed(weight, bias):
    with pytest.raises(ValueError):
        portable().gated_matrix(weight, bias)


@pytest.mark.parametrize(
    "operation",
    [
        lambda ops, rows, square: ops.attend(rows, 2, True, None, None),
        lambda ops, rows, square: ops.attend(rows, -1, True, None, None),
        lambda ops, rows, square: ops.attend(rows, 0, True, torch.ones(8), None),
        lambda ops, rows, square: ops.attend(ops.keep_sampled(rows), 0, True, None, None),
        lambda ops, rows, square: ops.keep_sampled(ops.keep_sampled(rows)),
        lambda ops, rows, square: ops.add_projection(ops.keep_sampled(rows), rows, square),
        lambda ops, rows, square: ops.project(rows, torch.ones(64).bfloat16(), square),
        lambda ops, rows, square: ops.project(rows, torch.ones(64, device="meta"), square),
        lambda ops, rows, square: ops.project(rows, torch.ones(1).expand(64), square),
        lambda ops, rows, square: ops.project(ops.attend(rows, 0, True, None, None), None, square),
        lambda ops, rows, square: ops.project(rows, None, portable(BFLOAT16).matrix(torch.eye(32))),
        lambda ops, rows, square: ops.embed(square),
    ],
)
def test_a_wrong_operation_is_not_recorded(operation):
    def build(backend, weight):
        table, square = backend.matrix(weight(VOCABULARY, 32)), backend.matrix(weight(32, 32))
        return lambda ops: operation(ops, ops.embed(table), square)

    with pytest.raises(ValueError):
        make_program(portable(), build, make_shape())


@pytest.mark.parametrize(
    ("name", "num_threads"), [("unknown", 1), ("portable", 0), ("portable", 1025)]
)
def test_kernels_that_cannot_start_are_refused(name, num_threads):
    with pytest.raises(ValueError):
        Kernels(LIBRARY, name, num_threads)


def test_the_probe_reads_only_plain_memory():
    with pytest.raises(ValueError):
        portable().kernels.read(torch.zeros(1, dtype=torch.uint8).expand(1 << 20))


def test_a_program_owns_its_memory_and_ignores_torchs_default_type():
    shape, step = make_shape(), [Segment(list(range(70)), 0, [0, 1, 2], 2)]
    build = attention(shape, has_norms=True)

    def weight(*size, scale=1.0):
        return torch.arange(math.prod(size), dtype=torch.float32).sin().view(size)

    def start():
        backend = portable()
        kv = torch.zeros(3, block_elements(backend, shape), dtype=torch.float32)
        return backend.compile(build(backend, weight), shape, kv)

    expected = start()(step).clone()
    torch.set_default_dtype(torch.bfloat16)
    try:
        program = start()
        gc.collect()
        assert torch.equal(program(step), expected)
    finally:
        torch.set_default_dtype(torch.float32)


def run_with_state(backend, build, shape, lengths):
    """Two sequences, whose drafts are refused. Returns their logits and the reference's."""
    outputs = []
    quantised = backend.weights if backend.weights in (INT8, INT4) else None
    kv_bits = 8 if backend.kv_format == INT8 else 16
    for each in (backend, TorchBackend(FLOAT32, torch.device("cpu"), quantised, kv_bits)):
        size, generator = lay_out_state(each, shape).num_blocks, torch.Generator().manual_seed(0)
        kv = poisoned_pool(each, shape, 40 + 2 * size)
        kv[40:] = 0
        forward = build(each, partial(random_weight, generator))
        program, rng, logits = each.compile(forward, shape, kv), random.Random(0), []
        for start, end in pairwise(accumulate(lengths, initial=0)):
            segments = [
                Segment(
                    rng.choices(range(VOCABULARY), k=end - start + 2),
                    start,
                    list(range(index, 40, 2)),
                    3,
                    list(range(40 + index, 40 + 2 * size, 2))[::-1],
                    num_drafted=2,
                    is_long=bool(index),
                )
                for index in range(2)
            ]
            logits.append(program(segments).clone())
        outputs.append(torch.cat(logits))
    return outputs


@pytest.mark.parametrize(("window", "head_dim"), [(5, 8), (70, 512), (300, 20)])
def test_windows_with_partial_and_long_rope(backend, window, head_dim):
    shape = make_shape(2, 1, head_dim)
    frequencies = shape.rope_frequencies[:3]
    shape = dataclasses.replace(
        shape,
        rope_frequencies=frequencies,
        rope_scale=1.2,
        long_rope=LongRope(0, frequencies / 3),
        score_gain=0.7,
        normalises_values=True,
        window=window + 20,
    )
    ring = dataclasses.replace(shape, num_layers=3, window=window)

    def build(backend, weight):
        table = backend.matrix(as_embeddings(backend, weight(VOCABULARY, 4 * head_dim)))

        def forward(operations):
            rows = operations.attend(operations.embed(table), 1, True, None, None)
            for layer in (0, 2):
                given = operations.embed(table)
                other = operations.attend(given, layer, True, None, None, in_ring=True)
                rows = operations.gate(other, rows, "sigmoid")
            return operations.keep_sampled(operations.attend(rows, 2, True, None, None, True))

        return forward

    lengths = [1, 126, 100, 1, 126, 126, 33, 1]
    found, expected = run_with_state(backend, build, dataclasses.replace(shape, ring=ring), lengths)
    assert_close(found, expected, 1e-4 if backend.weights == FLOAT32 else 5e-2)


@pytest.mark.parametrize("rule", [DeltaRule(1, 1, 4, 6), DeltaRule(2, 4, 40, 70)])
def test_recurrences_and_the_operations_on_single_rows(backend, rule):
    width, values, gates = sum(rule.widths), rule.widths[2], 2 * rule.num_value_heads
    shape = dataclasses.replace(make_shape(), state_floats=5 + 3 * width + rule.state_floats)

    def build(backend, weight):
        table = backend.matrix(as_embeddings(backend, weight(VOCABULARY, width + gates)))
        sizes = 4 * width, width, gates, rule.value_dim, values
        taps, bias, decays, head_norm, norm = (backend.vector(weight(n).abs()) for n in sizes)

        def forward(operations):
            rows = operations.embed(table)
            qkv = operations.convolve(operations.columns(rows, 0, width), 4, taps, bias, 5)
            both = operations.columns(rows, width, gates)
            out = operations.apply_delta_rule(qkv, both, rule, decays, head_norm, 5 + 3 * width)
            for activation in ("silu", "gelu", "identity"):
                gated = operations.gate(operations.columns(rows, 1, values), out, activation)
                out = operations.add_normalised(operations.scale(out, 0.5), gated, norm)
            return operations.cap(operations.keep_sampled(out), 4.0)

        return forward

    assert_close(*run_with_state(backend, build, shape, [1, 1, 40, 2, 1]), 1e-3)


@pytest.mark.parametrize("name", BLOCK_TYPES)
@pytest.mark.parametrize("backend", GGUF_CASES, indirect=True)
def test_gguf_blocks_are_read_exactly_and_multiplied_alike_in_every_tile(backend, name):
    width, rng = 512 if "K" in name else 288, numpy.random.default_rng(0)

    def blocks(kind, count):
        # The small rows have float16 scales that are denormal.
        weight = rng.normal(size=(count, width)) * rng.choice([1, 1e-4], (count, 1))
        data = as_blocks(weight.astype("f"), stored := gguf.GGMLQuantizationType[kind], rng)
        rows = torch.from_numpy(data).view(count, -1, BLOCK_TYPES[kind].num_bytes)
        return Blocks(BLOCK_TYPES[kind], rows), torch.from_numpy(gguf.dequantize(data, stored))

    (table, embeddings), *parts = blocks(name, VOCABULARY), blocks("Q8_0", 32), blocks(name, 45)
    table = backend.matrix(GgufMatrix([table], width))
    matrix = backend.matrix(GgufMatrix([each for each, _ in parts], width))

    def run(finish, tokens):
        def forward(operations):
            return finish(operations, operations.keep_sampled(operations.embed(table)))

        program = make_program(backend, lambda *_: forward, make_shape())
        return program([Segment(tokens, 0, [0], len(tokens))]).clone()

    norm = torch.tensor(rng.random(width)).float()  # Plain levels would often round from a tie.

    def project(operations, rows):
        return operations.project(rows, backend.vector(norm), matrix)

    tokens = [VOCABULARY - 1, *random_tokens(random.Random(0), 24)]
    assert_close(run(lambda _, rows: rows, tokens), embeddings[tokens], 1e-7)
    inputs = torch.rms_norm(embeddings[tokens], [width], norm, 1e-5)
    expected = BlockReference(torch.cat([each for _, each in parts]), None, False).multiply(inputs)
    assert_close(together := run(project, tokens), expected, 1e-3)
    for count in range(1, 10):
        assert torch.equal(run(project, tokens[:count]), together[:count])
