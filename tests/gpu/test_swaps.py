"""A GPU's pool and its pinned buffers, with streams that run their work as late as they may."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from chatcore.engine.cache.gpu_pool import GpuPool
from chatcore.engine.cache.pinned import PinnedBuffers
from chatcore_kernels.contract import ModelShape
from chatcore_kernels.formats import FLOAT32
from chatcore_kernels.reference import TorchBackend

CPU = torch.device("cpu")


class LateStream:
    def __init__(self):
        self.work, self.num_done, self.lock = [], 0, threading.Lock()


class OnStream(TorchDispatchMode):
    """Puts off every operation that writes to a tensor."""

    def __init__(self, stream):
        super().__init__()
        self.stream = stream

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        work = partial(operation, *args, **kwargs or {})
        if not operation._schema.is_mutable:
            return work()
        self.stream.work.append(work)
        return (kwargs or {}).get("out", args[0])


class LateEvent:
    def record(self, stream):
        self.stream, self.place = stream, len(stream.work)

    def synchronize(self):
        with self.stream.lock:
            while self.stream.num_done < self.place:
                self.stream.work[self.stream.num_done]()
                self.stream.num_done += 1


@pytest.fixture
def pool(monkeypatch):
    api = SimpleNamespace(Stream=LateStream, stream=OnStream, Event=LateEvent, synchronize=int)
    monkeypatch.setattr(torch, "get_device_module", lambda _: api)
    monkeypatch.setattr("chatcore.engine.cache.gpu_pool._MAX_BATCH_BLOCKS", 3)
    pool = GpuPool(TorchBackend(FLOAT32, CPU), ModelShape(3, 1, 1, 2, 1, 0, None), 64)
    pool.kv.normal_()
    return pool


@pytest.mark.parametrize("host_blocks", [0, 12, 100])
def test_a_block_may_be_reused_as_soon_as_its_copy_returns(pool, host_blocks):
    pool.allow_host_memory(host_blocks * pool.block_bytes)
    expected = pool.kv[:32].clone()

    def swap(first):
        sources = range(first, 32, 4)
        buffers = pool.copy_out([(block, 32) for block in sources])
        pool.kv[sources] = torch.nan
        pool.copy_in([(buffer, 32 + n) for buffer, n in zip(buffers, sources, strict=True)][::-1])
        for buffer in buffers:
            buffer[:] = bytes(len(buffer))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(swap, range(4)))
    assert pool.kv[32:].equal(expected)


def test_a_batch_comes_back_in_one_copy_whatever_its_order(pool):
    pool.allow_host_memory(1 << 20)
    buffers = pool.copy_out([(block, 32) for block in (5, 1, 9)])
    pool.copy_in([(buffers[2], 20), (buffers[0], 21), (buffers[1], 22)])
    assert pool.kv[20:23].equal(pool.kv[[9, 5, 1]])
    copies = [work.func for work in pool._inward._stream.work].count(torch.ops.aten.copy_.default)
    assert copies == 1


def test_a_copy_that_fails_leaves_nothing_running(pool, monkeypatch):
    monkeypatch.setattr(pool._backend, "scatter_blocks", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        pool.copy_in([(pool.copy_out([(0, 32)])[0], 1)])
    assert pool._inward._stream.num_done == len(pool._inward._stream.work) > 0


@pytest.fixture
def pinned_sizes(monkeypatch):
    sizes, empty = [], torch.empty

    def record(size, pin_memory=False, **options):
        if pin_memory:
            sizes.append(size)
        return empty(size, **options)

    monkeypatch.setattr(torch, "empty", record)
    return sizes


@pytest.mark.parametrize(("block_bytes", "limit"), [(2_359_296, 10**9), (6_291_456, 3 * 10**9)])
def test_pinned_memory_keeps_to_its_limit_and_wastes_little(pinned_sizes, block_bytes, limit):
    host = PinnedBuffers(block_bytes, limit, torch.device("cuda"))
    assert not pinned_sizes
    buffers = [host.take() for _ in range(host.num_blocks + 1)]
    assert [host.slot(buffer)[0] < 0 for buffer in buffers] == [False] * host.num_blocks + [True]
    assert all(size.bit_count() == 1 for size in pinned_sizes)  # Or torch would round them up.
    assert 0.97 * limit < host.num_blocks * block_bytes <= sum(pinned_sizes) <= limit


def test_a_buffer_returns_only_when_unused_and_neighbours_are_one_copy(pinned_sizes):
    host = PinnedBuffers(100, 1024, torch.device("cuda"))
    buffers = [host.take() for _ in range(6)]
    part = buffers[1][:10]
    del buffers[1:4]
    taken = [host.take() for _ in range(3)]
    assert [host.slot(each)[1] for each in (part, *taken)] == [1, 2, 3, 6]
    assert [len(run) for run in host.runs(taken)] == [2, 1]
    assert pinned_sizes == [1024]


def test_where_nothing_can_be_pinned_buffers_are_ordinary(caplog, monkeypatch):
    def refuse(size, pin_memory=False, **options):
        if pin_memory:
            raise RuntimeError("CUDA error: out of memory")
        return torch.zeros(size, **options)

    monkeypatch.setattr(torch, "empty", refuse)
    host = PinnedBuffers(100, 2000, torch.device("cuda"))
    assert [len(host.take()) for _ in range(2)] == [100, 100]
    assert caplog.text.count("No more memory can be pinned") == 1
