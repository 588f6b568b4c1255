"""What the engine has done and what its cache holds, in numbers and tags alone."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from chatcore.engine.request import Tier
from chatcore.engine.scheduler import Scheduler


@dataclass
class Totals:
    """Since the start."""

    finished_requests: int = 0
    reused_tokens: int = 0  # Of prompts that were answered
    read_tokens: int = 0  # Of prompts, computed
    written_tokens: int = 0
    saved_seconds: float = 0.0  # What reading the reused tokens would have taken, at the pace then

    @property
    def reuse_ratio(self) -> float:
        return self.reused_tokens / (self.reused_tokens + self.read_tokens or 1)


@dataclass
class Holding:
    """The blocks under one tag, each counted in the fastest tier that has it."""

    follows: str = ""  # For a chat, the tag of the document before it
    blocks: Counter[Tier] = field(default_factory=Counter)
    num_requests: int = 0  # That are running on it


class Census(NamedTuple):
    totals: Totals
    num_writing: int
    num_queued: int
    num_preemptions: int
    num_busy_blocks: int  # Of the pool: neither free nor idle, so none at rest
    holdings: dict[str, Holding]  # By tag


def take_census(scheduler: Scheduler, totals: Totals, holdings: dict[str, Holding]) -> Census:
    active = [*scheduler.running, *scheduler.waiting]
    num_writing = sum(each.num_new_tokens > 0 for each in active)
    num_asked = sum(each.request.max_new_tokens > 0 for each in active)
    return Census(
        replace(totals),
        num_writing,
        num_asked - num_writing,
        scheduler.num_preemptions,
        scheduler.tiers.num_busy,
        holdings,
    )


def count_holdings(scheduler: Scheduler) -> dict[str, Holding]:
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
        unpublished = len(sequence.block_table) - len(sequence.path)
        holdings[tags[-1] if request.max_new_tokens else tags[0]].blocks["pool"] += unpublished
    return {tag: holding for tag, holding in holdings.items() if holding.blocks.total()}
