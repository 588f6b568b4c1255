"""Plans a step's attention, once for all layers, as (queries, blocks) items."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from chatcore_kernels.batch import BLOCK_TOKENS, MAX_STEP_SEGMENTS, Segment
from chatcore_kernels.state import StateLayout

# A shorter common run saves less reading than its extra partial results cost.
MIN_SHARED_BLOCKS = 4
# Few queries make few items, so their keys are split to give every thread some.
SPLIT_BLOCKS = 32
# Where a number of items is asked for, they are cut to a multiple of this.
_CUT_BLOCKS = 4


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

    def add_run(
        self, rows: list[int], blocks: list[int], start: int, span: int, max_queries: int
    ) -> None:
        """Cut the rows' attention to `blocks`, which are their sequences' from `start` on."""
        offset, height = len(self.blocks), _even_part(len(rows), max_queries)
        self.blocks += blocks
        for first in range(0, len(blocks), span):
            count, position = min(span, len(blocks) - first), (start + first) * BLOCK_TOKENS
            for index in range(0, len(rows), height):
                self.add(rows[index : index + height], offset + first, count, position)


class _Reader(NamedTuple):
    blocks: list[int]
    rows: range


def plan_attention(
    segments: list[Segment],
    max_queries: int,
    num_items: int | None = None,
    max_nesting: int = MAX_STEP_SEGMENTS,
    multiple: int = 1,
) -> WorkList:
    """Blocks that several segments share go into items of their own, and are read once for all.

    With `num_items`, the work is cut into about so many items of equal length. No row takes part
    in more than `max_nesting` shared runs of blocks. Every item begins at a `multiple` of blocks.
    """
    readers, num_rows = [], 0
    for segment in segments:
        rows = range(num_rows, num_rows + len(segment.tokens))
        readers.append(_Reader(segment.blocks_in_use, rows))
        num_rows = rows.stop
    readers.sort(key=lambda reader: reader.blocks)

    runs = [
        ([row for reader in group for row in reader.rows], group[0].blocks, start, end)
        for group, start, end in _shared_runs(readers, 0, 0, max_nesting, multiple)
    ]
    even_span = 0
    if num_items:
        total = sum(-(-len(rows) // max_queries) * (end - start) for rows, _, start, end in runs)
        even_span = -(-total // (num_items * _CUT_BLOCKS)) * _CUT_BLOCKS

    work = WorkList(last_query=[-1] * num_rows)
    for group_rows, blocks, start, end in runs:
        span = even_span or _span(end - start, len(group_rows) <= max_queries)
        work.add_run(group_rows, blocks[start:end], start, span + -span % multiple, max_queries)
    return work


def plan_rings(
    segments: list[Segment], state: StateLayout, window: int, max_queries: int, multiple: int
) -> tuple[WorkList, list[int]]:
    """Return the work on each segment's own ring, and each row's slot.

    A block here is an index into all the segments' state blocks, put end to end.
    """
    work = WorkList(last_query=[-1] * sum(len(segment.tokens) for segment in segments))
    slots: list[int] = []
    for index, segment in enumerate(segments):
        start = max(0, segment.start + 1 - window) // (BLOCK_TOKENS * multiple) * multiple
        table = [index * state.num_blocks + each for each in state.ring_table(segment, start)]
        rows = list(range(len(slots), len(slots) + len(segment.tokens)))
        span = _span(len(table), len(rows) <= max_queries)
        work.add_run(rows, table, start, span + -span % multiple, max_queries)
        slots += [
            table[p // BLOCK_TOKENS - start] * BLOCK_TOKENS + p % BLOCK_TOKENS
            for p in range(segment.start, segment.end)
        ]
    return work, slots


def largest_plan(
    num_rows: int, max_queries: int, num_items: int, max_nesting: int
) -> tuple[int, int]:
    """The most items, and queries, that `plan_attention` makes of so many rows."""
    # Runs form a tree with a segment at each leaf. Cutting them adds at most `num_items`.
    num_runs = 2 * min(num_rows, MAX_STEP_SEGMENTS) - 1
    uncut_queries = (max_nesting + 1) * num_rows
    return (
        num_runs + uncut_queries // max_queries + num_items,
        uncut_queries + num_items * min(max_queries, num_rows),
    )


def _span(num_blocks: int, has_few_queries: bool) -> int:
    """Items are of equal length, and come in pairs, so that threads end together."""
    if not has_few_queries or num_blocks <= SPLIT_BLOCKS // 2:
        return num_blocks
    return _even_part(-(-num_blocks // 2), SPLIT_BLOCKS)


def _even_part(total: int, most: int) -> int:
    num_parts = -(-total // most)
    return -(-total // num_parts)


def _shared_runs(
    readers: list[_Reader], start: int, common: int, nesting: int, multiple: int
) -> Iterator[tuple[list[_Reader], int, int]]:
    """Cover the blocks from `start` on, of sorted readers that agree on their first `common`."""
    first, last = readers[0].blocks, readers[-1].blocks
    if len(readers) == 1 or not nesting:
        yield from (([each], start, len(each.blocks)) for each in readers if each.blocks[start:])
        return
    while common < min(len(first), len(last)) and first[common] == last[common]:
        common += 1
    if (end := common - common % multiple) - start >= MIN_SHARED_BLOCKS:
        yield readers, start, end
        start, nesting = end, nesting - 1
    # Each segment ends in a block of its own, so no two tables are equal.
    for _, group in groupby(readers, key=lambda reader: reader.blocks[common : common + 1]):
        yield from _shared_runs(list(group), start, common, nesting, multiple)
