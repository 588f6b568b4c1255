"""Each Triton kernel against torch."""

import random
from dataclasses import replace

import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from chatcore_kernels.formats import BFLOAT16, FLOAT16, FLOAT32, INT4, INT8
from chatcore_kernels.gpu import linear
from chatcore_kernels.rounding import quantise
from formats import format_of

pytest.importorskip("triton")

from chatcore.engine.cache import pages
from chatcore_kernels.batch import BLOCK_TOKENS, Segment, flatten
from chatcore_kernels.contract import ModelShape, block_elements
from chatcore_kernels.gpu import attention, gate, norm, self_test
from chatcore_kernels.gpu.backend import BUCKET_ROWS, TritonBackend
from chatcore_kernels.gpu.metadata import Bucket
from chatcore_kernels.gpu.step import Step
from chatcore_kernels.reference import TorchBackend
from devices import DEVICE, IS_ON_GPU, needs_no_gpu

pytestmark = pytest.mark.usefixtures("launches")

TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.5e-2}


def make_shape(heads, kv_heads, head_dim):
    frequencies = torch.logspace(0, -3, head_dim // 2, device=DEVICE)
    return ModelShape(2, heads, kv_heads, head_dim, 8, 1e-2, frequencies)


def normal(*size):
    return torch.randn(*size, device=DEVICE)


def indexes(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def by_token(kv, shape):
    return kv.view(len(kv), shape.num_layers, 2, BLOCK_TOKENS, shape.num_kv_heads, shape.head_dim)


def assert_close(found, expected, dtype):
    found, expected = found.float(), expected.float()
    assert found.isnan().equal(expected.isnan())
    errors = (found - expected).nan_to_num().norm(dim=-1)
    assert (errors <= TOLERANCES[dtype] * expected.nan_to_num().norm(dim=-1)).all()


def compare_attention(shape, dtype, segments, kv, num_programs, rotates=True, has_norms=False):
    """Fills in the contexts, and leaves the rest NaN. Only the blocks in use are touched."""
    torch.manual_seed(0)
    used = sorted({0, *(block for segment in segments for block in segment.block_table)})
    kv[used] = torch.nan
    for segment in segments:
        for start in range(0, segment.start, BLOCK_TOKENS):
            block = by_token(kv, shape)[segment.block_table[start // BLOCK_TOKENS]]
            block[1, :, : segment.start - start].normal_()
    batch = flatten(segments)
    num_rows = len(batch.tokens)
    bucket = Bucket(num_rows + 2, shape, len(kv), num_programs)
    width = (shape.num_heads + 2 * shape.num_kv_heads) * shape.head_dim
    qkv = (1.5 * normal(bucket.num_rows, width)).to(dtype)
    norms = [1 + torch.rand(shape.head_dim, device=DEVICE) if has_norms else None for _ in range(2)]

    def forward(operations):
        return operations.attend(qkv[:num_rows].float(), 1, rotates, *norms)

    expected_kv = kv[used]
    renumbered = [replace(s, block_table=list(map(used.index, s.block_table))) for s in segments]
    expected = TorchBackend(format_of(dtype), DEVICE).compile(forward, shape, expected_kv)(
        renumbered
    )
    metadata = bucket.unpack(bucket.pack(segments, batch).to(DEVICE))
    found = Step(shape, kv, metadata, dtype).attend(qkv, 1, rotates, *norms)
    assert_close(by_token(kv[used], shape), by_token(expected_kv, shape), dtype)
    assert_close(found[:num_rows], expected, dtype)
    assert not found[num_rows:].any()
    return metadata


def empty_pool(shape, dtype, num_blocks):
    width = block_elements(TorchBackend(format_of(dtype), DEVICE), shape)
    if IS_ON_GPU:
        return torch.zeros(num_blocks, width, dtype=dtype, device=DEVICE)
    return pages.allocate(num_blocks * width * dtype.itemsize).view(dtype).view(num_blocks, width)


@pytest.mark.parametrize(
    ("heads", "kv_heads", "head_dim", "dtype", "rotates", "has_norms"),
    [
        (6, 2, 64, torch.float32, True, True),
        (7, 1, 128, torch.float32, False, False),
        (2, 2, 64, torch.float16, True, False),
        (5, 1, 128, torch.bfloat16, True, True),
        (20, 1, 16, torch.float32, True, False),
    ],
)
def test_ragged_sequences_over_nested_shared_prefixes(
    heads, kv_heads, head_dim, dtype, rotates, has_norms
):
    shape = make_shape(heads, kv_heads, head_dim)
    blocks = random.Random(0).sample(range(1, 40), 39)
    preamble, document = blocks[:4], blocks[:8]
    fresh = iter(blocks[8:])
    segments = [
        Segment([0] * count, start, [*shared, next(fresh), next(fresh)], 0)
        for shared, start, count in [
            (document, 256, 1),
            ([], 0, 1),
            (document, 287, 3),
            (preamble, 128 + 20, 17),
            ([], 31, 1),
            (preamble[:2], 96, 1),
        ]
    ]
    kv = empty_pool(shape, dtype, 40)
    metadata = compare_attention(shape, dtype, segments, kv, 4, rotates, has_norms)
    assert metadata.wide_items.any()
    assert metadata.narrow_items.any() == (heads // kv_heads <= 16)


@pytest.mark.parametrize("weights", [INT8, INT4], ids=lambda each: each.name)
@pytest.mark.parametrize(
    ("rows", "outputs", "inputs", "is_gated"), [(1, 70, 72, False), (37, 40, 600, True)]
)
def test_quantised_products_equal_the_reference(weights, rows, outputs, inputs, is_gated):
    matrix = quantise(normal(outputs, inputs), weights, is_gated)
    given = normal(rows, inputs)
    assert_close(linear.multiply(given, matrix), matrix.multiply(given), torch.float32)


@pytest.mark.parametrize(
    ("floats", "weights", "kv_bits"), [(BFLOAT16, INT4, 8), (FLOAT16, None, 8), (FLOAT16, INT8, 16)]
)
def test_whole_steps_and_swaps_with_quantised_weights_or_kv(floats, weights, kv_bits):
    backend = TritonBackend(floats, DEVICE, weights, kv_bits)
    assert (backend.kv_dtype == torch.int8) == (kv_bits == 8)
    self_test.check(backend, self_test.Variant(make_shape(2, 1, 16), 32, True))


def test_keys_split_into_more_parts_than_the_merge_takes_at_once():
    """The chunk straddles the last cut, so some of its rows see nothing of the last part."""
    shape = make_shape(3, 1, 16)
    segments = [Segment([0] * 4, 112 * BLOCK_TOKENS - 2, list(range(113, 0, -1)), 0)]
    kv = empty_pool(shape, torch.float32, 114)
    assert compare_attention(shape, torch.float32, segments, kv, 99).part_starts[1] == 29


def test_a_pool_of_over_two_billion_elements():
    """It takes 8.6 GB of a GPU. On a CPU only a few pages are touched."""
    shape, dtype = make_shape(2, 1, 128), torch.float16
    last = (
        2**32 // block_elements(TorchBackend(format_of(dtype), DEVICE), shape) + 3
    )  # Words too pass 2^31.
    kv = empty_pool(shape, dtype, last + 1)
    compare_attention(shape, dtype, [Segment([0] * 2, 63, [last - 1, 1, last], 0)], kv, 1)
    backend, staged = TritonBackend(format_of(dtype), DEVICE), kv.new_empty(1, kv.shape[1])
    backend.gather_blocks(kv, shape, indexes([[last - 1, 32]]), staged)
    backend.scatter_blocks(kv, indexes([last - 2]), staged)
    assert kv[last - 2].view(torch.int16).equal(kv[last - 1].view(torch.int16))


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("rows", "width"), [(19, 72), (2, 2560)])
def test_the_norm_and_the_gate(rows, width, dtype):
    residual, weight = normal(rows, width), normal(width)
    addend, gate_up = normal(rows, width).to(dtype), normal(rows, 2 * width).to(dtype)
    summed, normalised = norm.add_and_normalise(residual, addend, weight, 0.3)
    assert summed.equal(residual + addend)
    assert_close(normalised, functional.rms_norm(summed, [width], weight, 0.3), dtype)
    gates, ups = gate_up.float().chunk(2, dim=1)
    assert_close(gate.activate(gate_up), functional.silu(gates) * ups, dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_gather_zeroes_what_is_unused_and_scatter_touches_nothing_else(dtype):
    shape = make_shape(3, 3, 16)
    pool = empty_pool(shape, dtype, 6).normal_()
    by_token(pool, shape)[1, :, :, 7:] = torch.nan
    expected = pool.clone()
    expected[[0, 5, 3]] = pool[[4, 1, 2]]
    by_token(expected, shape)[5, :, :, 7:] = by_token(expected, shape)[3, :, :, 31:] = 0
    picks = indexes([[4, 32], [1, 7], [2, 31]])
    for backend in TritonBackend(format_of(dtype), DEVICE), TorchBackend(format_of(dtype), DEVICE):
        kv, staged = pool.clone(), pool.new_empty(3, pool.shape[1])
        backend.gather_blocks(kv, shape, picks, staged)
        backend.scatter_blocks(kv, indexes([0, 5, 3]), staged)
        assert kv.view(torch.int16).equal(expected.view(torch.int16))


def test_any_step_fits_its_bucket_and_each_row_meets_each_of_its_blocks_once():
    for seed in range(150):
        rng = random.Random(seed)
        num_rows, fresh = rng.choice(BUCKET_ROWS), iter(range(10**6))
        num_segments = min(num_rows, rng.choice([1, 5, 64]))
        cuts = sorted(rng.sample(range(1, num_rows), num_segments - 1))
        segments, prefixes = [], [[]]
        for first, end in zip([0, *cuts], [*cuts, num_rows], strict=True):
            prefix = prefixes[-1] if seed % 2 else rng.choice(prefixes)
            prefixes.append(prefix + [next(fresh) for _ in range(rng.choice([0, 4, 5, 30]))])
            table = prefixes[-1] + [next(fresh) for _ in range(-(-(end - first) // BLOCK_TOKENS))]
            segments.append(
                Segment([0] * (end - first), len(prefixes[-1]) * BLOCK_TOKENS, table, 0)
            )
        shape = make_shape(*rng.choice([(16, 4), (15, 5), (32, 32), (64, 1)]), 64)
        bucket = Bucket(num_rows, shape, next(fresh), rng.choice([2, 60, 264]))
        metadata = bucket.unpack(bucket.pack(segments, flatten(segments)))
        seen = [[] for _ in range(num_rows)]
        rows, blocks = metadata.query_rows.tolist(), metadata.blocks.tolist()
        items = metadata.narrow_items.tolist() + metadata.wide_items.tolist()
        for first_query, num_queries, first_block, num_blocks, start in items:
            for row in rows[first_query : first_query + num_queries]:
                seen[row].append((start, blocks[first_block : first_block + num_blocks]))
        tables = [segment.block_table for segment in segments for _ in segment.tokens]
        assert [sum((part for _, part in sorted(parts)), []) for parts in seen] == tables  # noqa: RUF017


def test_readers_of_a_document_share_its_items_and_fill_the_card():
    segments = [Segment([0], 8000, [*range(250), 250 + user], 1) for user in range(16)]
    bucket = Bucket(16, make_shape(16, 4, 128), 300, num_programs=200)
    metadata = bucket.unpack(bucket.pack(segments, flatten(segments)))
    assert (metadata.wide_items[:, 3].sum(), metadata.narrow_items[:, 3].sum()) == (250, 16)
    assert 25 <= metadata.wide_items[:, 1].count_nonzero() <= 50


@needs_no_gpu
def test_steps_in_one_bucket_do_the_same_after_one_upload(monkeypatch):
    """As a graph needs. These tensors have no values, so any wait for one would raise."""
    log = []

    def note(name, *args):
        log.append(
            (name, [(x.shape, x.storage_offset()) if torch.is_tensor(x) else x for x in args])
        )

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            devices = {x.device.type for x in args if torch.is_tensor(x)}
            if devices == {"cpu", "meta"}:
                log[:] = [entry for entry in log if entry == "upload"] + ["upload"]
            else:
                note(operation, *args)
            return operation(*args, **kwargs or {})

    monkeypatch.setattr(
        type(attention._attend), "run", lambda kernel, *args, grid, **_: note(kernel, grid, *args)
    )
    variant = self_test.Variant(make_shape(6, 2, 64), 72, True)
    trial = self_test.Trial(TritonBackend(BFLOAT16, torch.device("meta")), variant)

    def record(segments):
        log.clear()
        with Recorder():
            trial.run(segments)
        return log[:-1]  # The last takes the wanted rows of the logits.

    decode = record([Segment([1], 130 + n, [0, 1, 2, 3, 4 + n], 1) for n in range(5)])
    assert decode == record([Segment([2] * 8, 0, [9], 0)]) != record([Segment([2], 0, [9], 1)])
    assert decode.count("upload") == 1
    assert sum(entry[0] is attention._attend for entry in decode) == 4


@pytest.mark.parametrize(
    ("segments", "message"),
    [
        ([Segment([256], 0, [0], 1)], "token id"),
        ([Segment([0], 0, [16], 1)], "block id"),
        ([Segment([0] * 65, 0, [0, 1, 2], 65)], "too large"),
    ],
)
def test_a_bad_step_never_reaches_a_kernel(segments, message):
    variant = self_test.Variant(make_shape(2, 1, 16), 16, False)
    trial = self_test.Trial(TritonBackend(FLOAT32, DEVICE), variant)
    with pytest.raises(ValueError, match=message):
        trial.run(segments)
    assert trial.kv.isnan().all()
