"""What the engine has done and what its cache holds, in numbers and tags alone."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from chatcore.engine.protocol import Census, Holding, Totals
from chatcore.engine.scheduler import Scheduler


def take_census(scheduler: Scheduler, totals: Totals) -> Census:
    active = [*scheduler.running, *scheduler.waiting]
    num_writing = sum(each.num_new_tokens > 0 for each in active)
    num_asked = sum(each.request.max_new_tokens > 0 for each in active)
    return Census(
        replace(totals),
        num_writing,
        num_asked - num_writing,
        scheduler.num_preemptions,
        scheduler.tiers.num_busy,
        _count_holdings(scheduler),
    )


def _count_holdings(scheduler: Scheduler) -> dict[str, Holding]:
    holdings: defaultdict[str, Holding] = defaultdict(Holding)
    for node in scheduler.tiers.tree.by_digest.values():
        if node.parent and node.tags:
            holding = holdings[min(node.tags)]
            holding.blocks[node.tier] += 1
            is_private = node.key.scope not in node.tags
            if is_private and node.parent.tags and node.parent.key.scope != node.key.scope:
                holding.follows = min(node.parent.tags)
    for sequence in scheduler.running:
        request = sequence.request
        tags = [*(span.scope for span in request.shared_spans), request.tag]
        for tag in tags:
            holdings[tag].num_requests += 1
        # A document that is still being read fills blocks that are private so far.
        unpublished = len(sequence.block_table) - len(sequence.path) + len(sequence.state_blocks)
        holdings[tags[-1] if request.max_new_tokens else tags[0]].blocks["pool"] += unpublished
    return {tag: holding for tag, holding in holdings.items() if holding.blocks.total()}
