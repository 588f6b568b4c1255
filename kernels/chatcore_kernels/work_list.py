"""Plans a step's attention, once for all layers, as (queries, blocks) items."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from chatcore_kernels.batch import BLOCK_TOKENS, Segment

# A shorter common run saves less reading than its extra partial results cost.
MIN_SHARED_BLOCKS = 4
# Few queries make few items, so their keys are split to give every thread some.
SPLIT_BLOCKS = 32


class WorkItem(NamedTuple):
    """Indexes into its work list. A query sees the item's keys up to its own position."""

    first_query: int
    num_queries: int
    first_block: int
    num_blocks: int
    start_position: int


@dataclass(slots=True)
class WorkList:
    """A query is one row's part in one item. A row's queries are chained, for the merge."""

    last_query: list[int]
    items: list[WorkItem] = field(default_factory=list)
    blocks: list[int] = field(default_factory=list)
    query_rows: list[int] = field(default_factory=list)
    previous_query: list[int] = field(default_factory=list)

    def add(self, rows: list[int], first_block: int, num_blocks: int, start_position: int) -> None:
        first_query = len(self.query_rows)
        self.items.append(WorkItem(first_query, len(rows), first_block, num_blocks, start_position))
        self.query_rows += rows
        for query, row in enumerate(rows, first_query):
            self.previous_query.append(self.last_query[row])
            self.last_query[row] = query


class _Reader(NamedTuple):
    blocks: list[int]
    rows: range


def plan_attention(segments: list[Segment], max_queries: int) -> WorkList:
    """Blocks that several segments share go into items of their own, and are read once for all."""
    readers, num_rows = [], 0
    for segment in segments:
        rows = range(num_rows, num_rows + len(segment.tokens))
        readers.append(_Reader(segment.blocks_in_use, rows))
        num_rows = rows.stop
    readers.sort(key=lambda reader: reader.blocks)

    work = WorkList(last_query=[-1] * num_rows)
    for group, start, end in _shared_runs(readers, 0, 0):
        group_rows = [row for reader in group for row in reader.rows]
        offset = len(work.blocks) - start
        work.blocks += group[0].blocks[start:end]
        span = SPLIT_BLOCKS if len(group_rows) <= max_queries else end - start
        for first in range(start, end, span):
            for index in range(0, len(group_rows), max_queries):
                item_rows = group_rows[index : index + max_queries]
                work.add(item_rows, offset + first, min(span, end - first), first * BLOCK_TOKENS)
    return work


def _shared_runs(
    readers: list[_Reader], start: int, common: int
) -> Iterator[tuple[list[_Reader], int, int]]:
    """Cover the blocks from `start` on, of sorted readers that agree on their first `common`."""
    first, last = readers[0].blocks, readers[-1].blocks
    if len(readers) == 1:
        if start < len(first):
            yield readers, start, len(first)
        return
    while common < min(len(first), len(last)) and first[common] == last[common]:
        common += 1
    if common - start >= MIN_SHARED_BLOCKS:
        yield readers, start, common
        start = common
    # Each segment ends in a block of its own, so no two tables are equal.
    for _, group in groupby(readers, key=lambda reader: reader.blocks[common : common + 1]):
        yield from _shared_runs(list(group), start, common)
