from collections import Counter

from simulation import simulate


def test_the_scheduler_tree_and_tiers_under_random_events():
    totals = sum(map(simulate, range(500)), Counter())
    assert (
        min(totals[name] for name in ("pool", "host", "disk", "preemptions", "accepted drafts"))
        > 100
    )
