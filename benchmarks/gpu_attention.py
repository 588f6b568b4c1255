"""Checks and times the attention kernels alone, for gpu.py."""

from __future__ import annotations

import random
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from chatcore_kernels.batch import BLOCK_TOKENS, Segment, flatten
from chatcore_kernels.contract import ModelShape
from chatcore_kernels.gpu.attention import attend
from chatcore_kernels.gpu.backend import TritonBackend
from chatcore_kernels.gpu.graphs import Graphs
from chatcore_kernels.gpu.metadata import Bucket
from gpu_common import Sizes, goal, relative_error, require

_TOLERANCE = 0.02
_GOAL_READERS = 32

Layer = Callable[[], Tensor]


class _Case:
    """`readers` sequences with `count` new tokens each after the context, in scattered blocks."""

    def __init__(
        self,
        backend: TritonBackend,
        shape: ModelShape,
        sizes: Sizes,
        readers: int,
        count: int,
        is_shared: bool,
    ) -> None:
        self._sizes, self._count = sizes, count
        length = -(-(sizes.context + count) // BLOCK_TOKENS)
        common = sizes.context // BLOCK_TOKENS if is_shared else 0
        num_blocks = common + readers * (length - common)
        blocks = random.Random(0).sample(range(num_blocks), num_blocks)
        self._tables = [blocks[:common] + blocks[common + n :: readers] for n in range(readers)]
        segments = [Segment([0] * count, sizes.context, table, 0) for table in self._tables]
        bucket = Bucket(readers * count, shape, num_blocks, backend.num_programs)
        packed = bucket.pack(segments, flatten(segments))
        self._metadata = bucket.unpack(packed.to(backend.device))

        normal = partial(torch.randn, dtype=backend.kv_dtype, device=backend.device)
        block = torch.Size([2, BLOCK_TOKENS, shape.num_kv_heads, shape.head_dim])
        # With enough layers, each has left the cache before its turn comes again, as in a model.
        layer_bytes = num_blocks * block.numel() * backend.kv_dtype.itemsize
        self._kv = normal(num_blocks, -(-sizes.uncached_bytes // layer_bytes), *block)
        self._queries = 2 * normal(readers * count, shape.num_heads, shape.head_dim)

    def paged(self, layer: int) -> Layer:
        return partial(attend, self._queries, self._kv[:, layer], None, self._metadata)

    def contiguous(self, layer: int) -> Layer:
        """Its result is [readers, heads, tokens, head_dim]."""
        tables = torch.tensor(self._tables, device=self._kv.device)
        length = self._sizes.context + self._count
        keys, values = (
            self._kv[:, layer, part][tables].flatten(1, 2)[:, :length].transpose(1, 2).contiguous()
            for part in (0, 1)
        )
        queries = self._queries.unflatten(0, (-1, self._count)).transpose(1, 2)
        if self._count == 1:
            return partial(scaled_dot_product_attention, queries, keys, values, enable_gqa=True)
        # Not every fused kernel takes groups of heads together with this mask.
        group = queries.shape[1] // keys.shape[1]
        keys, values = keys.repeat_interleave(group, 1), values.repeat_interleave(group, 1)
        mask = causal_lower_right(self._count, length)
        return partial(scaled_dot_product_attention, queries, keys, values, mask)

    def seconds(self, make: Callable[[int], Layer]) -> float:
        """For one layer, replayed from a graph so that Python's time does not count."""
        layers = [make(layer) for layer in range(self._kv.shape[1])]
        replay = Graphs(self._kv.device).capture(lambda: [layer().shape for layer in layers])
        return self._sizes.seconds(replay, self._kv.device) / len(layers)


def check(backend: TritonBackend, shape: ModelShape, sizes: Sizes) -> None:
    for name, readers, count in [
        ("one sequence", 1, 1),
        ("a shared prefix", sizes.readers[len(sizes.readers) // 2], 1),
        ("a chunk of a prompt", 1, sizes.chunk_tokens),
    ]:
        case = _Case(backend, shape, sizes, readers, count, is_shared=True)
        error = relative_error(case.paged(0)(), case.contiguous(0)().transpose(1, 2).flatten(0, 1))
        require(error < _TOLERANCE, f"attention for {name} is {error:.2%} from SDPA")


def time_paging(backend: TritonBackend, shape: ModelShape, sizes: Sizes) -> None:
    print("  sequences  tokens  paged, us  contiguous, us  ratio")
    for readers, count in [*((readers, 1) for readers in sizes.readers), (1, sizes.chunk_tokens)]:
        case = _Case(backend, shape, sizes, readers, count, is_shared=False)
        paged, contiguous = case.seconds(case.paged), case.seconds(case.contiguous)
        print(
            f"{readers:11}{count:8}{paged * 1e6:11.1f}{contiguous * 1e6:16.1f}"
            f"{paged / contiguous:7.2f}{goal(paged < 1.05 * contiguous, 'under 1.05')}",
            flush=True,
        )


def time_sharing(backend: TritonBackend, shape: ModelShape, sizes: Sizes) -> None:
    def seconds(readers: int, is_shared: bool) -> float:
        case = _Case(backend, shape, sizes, readers, 1, is_shared)
        return case.seconds(case.paged)

    print("  readers  shared, us  copies, us  times faster")
    for readers in sizes.readers:
        shared, copies = seconds(readers, True), seconds(readers, False)
        verdict = goal(copies >= 8 * shared, "8") if readers == _GOAL_READERS else ""
        print(
            f"{readers:9}{shared * 1e6:12.1f}{copies * 1e6:12.1f}{copies / shared:14.1f}{verdict}",
            flush=True,
        )
