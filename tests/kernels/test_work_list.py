import random

import pytest

from chatcore_kernels.batch import BLOCK_TOKENS, Segment
from chatcore_kernels.work_list import plan_attention


def blocks_seen(work, row):
    queries, query = [], work.last_query[row]
    while query >= 0:
        queries.append(query)
        query = work.previous_query[query]
    return sorted(
        (item.start_position // BLOCK_TOKENS + index, work.blocks[item.first_block + index])
        for item in work.items
        for query in queries
        if item.first_query <= query < item.first_query + item.num_queries
        for index in range(item.num_blocks)
    )


@pytest.mark.parametrize("seed", range(50))
def test_each_row_meets_each_of_its_blocks_once(seed):
    rng = random.Random(seed)
    fresh = iter(rng.sample(range(5000), 5000))
    segments, prefixes = [], [[]]
    for _ in range(rng.randint(1, 12)):
        prefix = rng.choice(prefixes)[: rng.randrange(80)]
        prefix += [next(fresh) for _ in range(rng.choice([0, 1, 5, 40]))]
        prefixes.append(prefix)
        table = prefix + [next(fresh) for _ in range(3)]
        start = len(prefix) * BLOCK_TOKENS + rng.randrange(BLOCK_TOKENS)
        segments.append(Segment([0] * rng.choice([1, 1, 40]), start, table, 1))
    work = plan_attention(segments, max_queries=16)
    assert max(item.num_queries for item in work.items) <= 16
    for row, segment in enumerate(each for each in segments for _ in each.tokens):
        assert blocks_seen(work, row) == list(enumerate(segment.blocks_in_use))


def test_a_document_is_read_once_for_all_its_readers():
    document = list(range(100))
    segments = [Segment([0], 3200, [*document, 100 + user], 1) for user in range(8)]
    assert sum(item.num_blocks for item in plan_attention(segments, 32).items) == 100 + 8


def test_work_is_cut_into_equal_items():
    one_reader = plan_attention([Segment([0], 35 * BLOCK_TOKENS, list(range(36)), 1)], 32)
    assert [item.num_blocks for item in one_reader.items] == [18, 18]
    one_prompt = plan_attention([Segment([0] * 34, 0, [0, 1], 1)], 32)
    assert [item.num_queries for item in one_prompt.items] == [17, 17]
