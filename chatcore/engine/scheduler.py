"""Decides what each step computes. It touches no tensor."""

from __future__ import annotations

from bisect import insort
from collections import Counter
from dataclasses import dataclass, field

from chatcore.engine import fairness
from chatcore.engine.cache.prefix_tree import Node
from chatcore.engine.cache.snapshots import Snapshot, Snapshots
from chatcore.engine.cache.tiers import Tiers
from chatcore.engine.matching import Match, Matcher
from chatcore.engine.protocol import Tier
from chatcore.engine.sequence import Sequence
from chatcore.engine.step_budget import Budget
from chatcore.engine.traits import ModelTraits
from chatcore_kernels.batch import MAX_STEP_LOGITS, MAX_STEP_SEGMENTS, MAX_STEP_TOKENS

# The first drafted token costs more than its share, since one row has a kernel of its own.
_LEAST_CHANCE = 0.1


@dataclass
class StepPlan:
    copies: list[tuple[int, int]] = field(default_factory=list)  # (source, target) blocks
    chunks: dict[Sequence, int] = field(default_factory=dict)  # Tokens to compute for each
    drafts: dict[Sequence, list[int]] = field(default_factory=dict)  # Guesses to compute after them
    sources: list[Node] = field(default_factory=list)  # Held until the copies are made
    zeroed: list[int] = field(default_factory=list)  # These blocks begin a state.
    snapshots: list[Snapshot] = field(default_factory=list)  # Copies fill their blocks.

    @property
    def num_tokens(self) -> int:
        return sum(self.chunks.values()) + sum(map(len, self.drafts.values()))


class Scheduler:
    def __init__(self, tiers: Tiers, block_tokens: int, traits: ModelTraits) -> None:
        self.tiers = tiers
        self.waiting: list[Sequence] = []
        self.running: list[Sequence] = []
        self.wanted: list[Node] = []  # A path to bring back once no request needs the room
        self.num_preemptions = 0
        self.max_running = MAX_STEP_SEGMENTS  # Fewer after a lack of memory, until all have ended
        self._block_tokens = block_tokens
        self._traits = traits
        self._snapshots = Snapshots(tiers, block_tokens, traits.state_blocks)
        self._matcher = Matcher(tiers.tree.root, self._snapshots, block_tokens)
        self._is_ranked = True

    def add(self, sequence: Sequence) -> None:
        sequence.is_long = len(sequence.tokens) > self._traits.long_after
        self.waiting.append(sequence)
        self._is_ranked = False

    def count_cached(self, sequence: Sequence) -> int:
        """Count the tokens of whole blocks that need no computing. It is for any thread."""
        sequence.is_long = len(sequence.tokens) > self._traits.long_after
        match = self._matcher.match_blocks(sequence)
        if self._traits.state_blocks:
            match = self._matcher.match_snapshot(sequence, match)
        return len(match.path) * self._block_tokens

    def count_ahead(self, sequence: Sequence) -> int:
        """The prompts to be read before its own. For any thread, and so only a good guess."""
        reading = [each for each in self.running[:] if not each.num_new_tokens]
        line = [*fairness.in_prefill_order(reading), *self.waiting[:]]
        line = [each for each in line if not each.request.is_background]
        return line.index(sequence) if sequence in line else 0

    def plan(self, budget: Budget) -> StepPlan:
        """The plan is empty while everyone waits for a swap."""
        for sequence in [each for each in self.running if each.awaited]:
            self._check_loads(sequence)
        is_idle = all(each.request.is_background for each in (*self.running, *self.waiting))
        for sequence in self.running[:]:
            has_grown_long = len(sequence.tokens) > self._traits.long_after and not sequence.is_long
            if has_grown_long or (sequence.request.is_background and not is_idle):
                self.remove(sequence)
                self.add(sequence)
        if is_idle:  # In short steps, since a question may come at any moment
            budget = budget._replace(idle=budget.streaming)
        elif all(each.request.is_bulk for each in (*self.running, *self.waiting)):
            budget = budget._replace(streaming=budget.idle)
        self._rank()
        if self._grow_running() and self._admit_waiting(is_idle):
            self._bring_back_wanted()
        self.tiers.advance()

        plan = StepPlan()
        ready = [each for each in self.running if not each.awaited and not self._lacks_block(each)]
        ready = [each for each in ready if self._passes_checkpoint(each, plan)]
        for sequence in ready:
            self._start(sequence, plan)
        decoding = fairness.within_shares(ready, budget.streaming)
        plan.chunks = {sequence: sequence.num_missing_tokens for sequence in decoding}
        if prefills := {each: self._next_chunk(each) for each in ready if not each.is_decoding}:
            _share_budget(plan.chunks, prefills, budget.streaming, budget.idle)
        if budget.draft_cost < 1:
            self._add_drafts(plan, budget)
        return plan

    def commit(self, plan: StepPlan) -> None:
        """Records that the plan's KV is written, and publishes the blocks now full."""
        self.tiers.release(plan.sources)
        for snapshot in plan.snapshots:
            self._snapshots.publish(snapshot)
        for sequence, num_tokens in plan.chunks.items():
            sequence.num_unsettled_tokens = 0
            self._count_computed(sequence, num_tokens)

    def accept_draft(self, sequence: Sequence) -> None:
        """A drafted token counts only once it has been sampled too."""
        if self._traits.repeats_drafts:
            sequence.num_unsettled_tokens += 1
        else:
            self._count_computed(sequence, 1)

    def _count_computed(self, sequence: Sequence, num_tokens: int) -> None:
        sequence.num_computed_tokens += num_tokens
        while len(sequence.path) < sequence.num_computed_tokens // self._block_tokens:
            self._publish_next_block(sequence)

    def abandon(self, plan: StepPlan) -> None:
        """After a failed step. Those that only had a copy in it start over."""
        self.tiers.release(plan.sources)
        for snapshot in plan.snapshots:
            self.tiers.free(snapshot.blocks)
        targets = {target for _, target in plan.copies}.union(plan.zeroed)
        for sequence in list(self.running):
            blocks = sequence.block_table + sequence.state_blocks
            if sequence in plan.chunks or not targets.isdisjoint(blocks):
                self._discard(sequence)
                self.add(sequence)

    def remove(self, sequence: Sequence) -> None:
        """Leaves what was computed in the tree, the partial last block and the state too."""
        if sequence.num_computed_tokens > len(sequence.path) * self._block_tokens:
            self._publish_next_block(sequence)
        # Nothing goes on from a bulk row's answer, and its state would only push others out.
        is_final = sequence.request.is_bulk and sequence.request.max_new_tokens > 0
        has_begun = sequence.num_computed_tokens and not sequence.match
        if sequence.state_blocks and has_begun and not is_final:
            blocks, sequence.state_blocks = sequence.state_blocks, []
            self._snapshots.publish(self._snapshot(sequence, blocks))
        self._discard(sequence)
        if not self.running and not self.waiting:
            self.max_running = MAX_STEP_SEGMENTS

    def _discard(self, sequence: Sequence) -> None:
        (self.running if sequence in self.running else self.waiting).remove(sequence)
        self.tiers.free(sequence.block_table[len(sequence.path) :] + sequence.state_blocks)
        self.tiers.release(sequence.path + (sequence.match.sources if sequence.match else []))
        sequence.path, sequence.block_table, sequence.awaited = [], [], []
        sequence.state_blocks, sequence.match = [], None
        sequence.num_computed_tokens = sequence.num_unsettled_tokens = 0
        self._is_ranked = False

    def _rank(self) -> None:
        if not self._is_ranked:
            fairness.rank([*self.running, *self.waiting])
            self.running.sort(key=fairness.by_priority)
            self.waiting.sort(key=fairness.by_priority)
            self._is_ranked = True

    def _preempt_last(self) -> None:
        last = self.running[-1]
        self.num_preemptions += 1
        self.remove(last)
        insort(self.waiting, last, key=fairness.by_priority)

    def _check_loads(self, sequence: Sequence) -> None:
        if any(node.is_removed for node in sequence.awaited):
            self._discard(sequence)
            self.add(sequence)
        else:
            sequence.awaited = [node for node in sequence.awaited if node.is_loading]

    def _grow_running(self) -> bool:
        """Gives a block to each request that has filled its last. False if any must wait."""
        while (
            len(starved := list(filter(self._lacks_block, self.running)))
            > self.tiers.num_obtainable
        ):
            self._preempt_last()
        # Room is made a step early, since a swap takes about that long.
        is_full = (len(each.tokens) % self._block_tokens == 0 for each in self.running)
        self.tiers.make_room(len(starved) + sum(is_full))
        for sequence in starved[: len(self.tiers.free_blocks)]:
            sequence.block_table.append(self.tiers.free_blocks.pop())
        return not any(map(self._lacks_block, starved))

    def _admit_waiting(self, is_idle: bool) -> bool:
        """False if a request waits for room. Later ones wait too, or it might never fit."""
        for sequence in list(self.waiting):
            if sequence.request.is_background and (
                not is_idle or self._is_second_prefill(sequence)
            ):
                continue
            blocks = self._matcher.match_blocks(sequence)
            if not (match := self._match_unless_following(sequence, blocks)):
                continue
            if not self._has_room(sequence, match):
                if self._outranks_last(sequence):
                    self._preempt_last()
                return False
            if not self._admit(sequence, match):
                return False
            if self._traits.state_blocks:
                start = match.num_tokens
                sequence.checkpoints = self._matcher.choose_checkpoints(sequence, blocks, start)
        return True

    def _is_second_prefill(self, sequence: Sequence) -> bool:
        """In the background, sections are read one at a time, so that each is soon of use."""
        return not sequence.request.max_new_tokens and any(
            not each.request.max_new_tokens for each in self.running
        )

    def _has_room(self, sequence: Sequence, match: Match) -> bool:
        return len(self.running) < self.max_running and self._fits(sequence, match)

    def _fits(self, sequence: Sequence, match: Match) -> bool:
        num_private = self._num_private(sequence, match.path)
        needed = self.tiers.num_needed(match.path + match.sources, num_private)
        return needed <= self.tiers.num_obtainable

    def _outranks_last(self, sequence: Sequence) -> bool:
        """Whether another user holds more than their share of the room."""
        return any(
            last.rank > sequence.rank and last.request.scope != sequence.request.scope
            for last in self.running[-1:]
        )

    def _num_private(self, sequence: Sequence, path: list[Node]) -> int:
        return (
            -(-len(sequence.tokens) // self._block_tokens) - len(path) + self._traits.state_blocks
        )

    def _add_drafts(self, plan: StepPlan, budget: Budget) -> None:
        decoding = [sequence for sequence in plan.chunks if sequence.is_decoding]
        num_prompt_tokens = plan.num_tokens - len(decoding)
        room = min(
            budget.streaming - num_prompt_tokens,
            MAX_STEP_LOGITS - len(plan.chunks),
            MAX_STEP_TOKENS - plan.num_tokens,
        )
        # A right guess saves one sequence its share of a step, which shrinks as the step fills.
        cost = budget.draft_cost
        least_chance = max(cost * len(decoding) / (1 + cost * (len(decoding) - 1)), _LEAST_CHANCE)
        for sequence in (each for each in decoding if each.request.is_plain):
            if room <= 0:
                break
            limit = min(room, sequence.request.max_new_tokens - sequence.num_new_tokens - 1)
            limit = min(limit, self._traits.max_draft_tokens)
            if not sequence.is_long:
                limit = min(limit, self._traits.long_after - len(sequence.tokens))
            draft = sequence.guess(least_chance, limit)
            if not draft:
                continue
            if len(draft) > self._spare_slots(sequence) and self._has_block_to_spare():
                sequence.block_table.append(self.tiers.free_blocks.pop())
            if draft := draft[: self._spare_slots(sequence)]:
                plan.drafts[sequence] = draft
                room -= len(draft)

    def _has_block_to_spare(self) -> bool:
        return not self.waiting and len(self.tiers.free_blocks) > len(self.running)

    def _spare_slots(self, sequence: Sequence) -> int:
        return len(sequence.block_table) * self._block_tokens - len(sequence.tokens)

    def _bring_back_wanted(self) -> None:
        path = [node for node in self.wanted if not node.is_removed]
        if self.tiers.num_needed(path, 0) > self.tiers.num_obtainable:
            self.wanted = []
        elif self.tiers.claim(path, 0) is not None:
            self.tiers.release(path)
            self.wanted = []

    def _match_unless_following(self, sequence: Sequence, blocks: Match) -> Match | None:
        if self._traits.state_blocks:
            match = self._matcher.match_snapshot(sequence, blocks)
            return None if self._awaits_snapshot(sequence, match) else match
        if self._follows_another(sequence, blocks.path):
            return None
        match = self._matcher.match_rest(sequence, blocks)
        return match if self._fits(sequence, match) else blocks

    def _awaits_snapshot(self, sequence: Sequence, match: Match) -> bool:
        """Whether a running prompt begins as this one does. It then stops for a snapshot."""
        for other in self.running:
            end = 0 if other.num_new_tokens else self._matcher.common_boundary(sequence, other)
            is_ahead = end > other.num_computed_tokens or end in other.checkpoints
            if end > match.num_tokens and is_ahead:
                other.checkpoints.add(end)
                return True
        return False

    def _follows_another(self, sequence: Sequence, path: list[Node]) -> bool:
        """Whether a running request is about to publish this one's first missing block."""
        start, tail = len(path) * self._block_tokens, self._tail(path)
        for other in self.running:
            end = start + self._block_tokens
            if not other.request.max_new_tokens:
                end = min(end, len(other.tokens))  # It only reads, and then publishes its rest.
            is_next = self._tail(other.path) is tail and start < end < len(sequence.tokens)
            if is_next and other.key(start, end) == sequence.key(start, end):
                return True
        return False

    def _admit(self, sequence: Sequence, match: Match) -> bool:
        nodes = match.path + match.sources
        private = self.tiers.claim(nodes, self._num_private(sequence, match.path))
        if private is None:
            return False
        for node in match.path:
            self._append(sequence, node)
        for node in match.snapshot:
            self.tiers.tree.tag(node, sequence.tag_for(node.key))
        sequence.state_blocks = private[: self._traits.state_blocks]
        sequence.block_table += private[self._traits.state_blocks :]
        sequence.num_computed_tokens = len(match.path) * self._block_tokens
        sequence.match = match
        sequence.awaited = [node for node in nodes if node.is_loading]
        self.waiting.remove(sequence)
        insort(self.running, sequence, key=fairness.by_priority)
        return True

    def _start(self, sequence: Sequence, plan: StepPlan) -> None:
        """What is left to do once all that it matched is in the pool."""
        if not (match := sequence.match):
            return
        if sequence.cached_tokens is None:
            sequence.cached_tokens = self._count_by_tier(sequence, match)
        targets = [sequence.block_table[len(sequence.path)]] if match.partial else []
        (targets if match.snapshot else plan.zeroed).extend(sequence.state_blocks)
        for source, target in zip(match.sources, targets, strict=True):
            assert source.block is not None
            plan.copies.append((source.block, target))
        plan.sources += match.sources
        sequence.num_computed_tokens = match.num_tokens
        sequence.match = None

    def _passes_checkpoint(self, sequence: Sequence, plan: StepPlan) -> bool:
        """Plan the snapshot that is due, if the pool can hold one. False while room is made."""
        if sequence.num_computed_tokens not in sequence.checkpoints:
            return True
        if len(sequence.state_blocks) <= self.tiers.num_obtainable:
            if (blocks := self.tiers.claim([], len(sequence.state_blocks))) is None:
                return False
            plan.copies += zip(sequence.state_blocks, blocks, strict=True)
            plan.snapshots.append(self._snapshot(sequence, blocks))
        sequence.checkpoints.remove(sequence.num_computed_tokens)
        return True

    def _snapshot(self, sequence: Sequence, blocks: list[int]) -> Snapshot:
        depth = sequence.num_computed_tokens // self._block_tokens
        rest = sequence.key(depth * self._block_tokens, sequence.num_computed_tokens)
        return Snapshot(self._tail(sequence.path[:depth]), rest, blocks, sequence.tag_for(rest))

    def _next_chunk(self, sequence: Sequence) -> int:
        """The most tokens of a prompt that one step may compute."""
        end = min(sequence.checkpoints, default=len(sequence.tokens))
        return min(end - sequence.num_computed_tokens, self._traits.max_chunk_tokens)

    def _count_by_tier(self, sequence: Sequence, match: Match) -> dict[Tier, int]:
        counts: Counter[Tier] = Counter()
        matches = [(node, self._block_tokens) for node in sequence.path]
        matches += [(match.partial, match.num_tokens % self._block_tokens)] if match.partial else []
        for node, count in matches:
            counts[node.loaded_from or "pool"] += count
            if sequence.request.max_new_tokens:
                node.loaded_from = None
        return dict(counts)

    def _publish_next_block(self, sequence: Sequence) -> None:
        index = len(sequence.path)
        start = index * self._block_tokens
        key = sequence.key(start, min(start + self._block_tokens, sequence.num_computed_tokens))
        node = self.tiers.publish(self._tail(sequence.path), key, sequence.block_table.pop(index))
        if node:
            self._append(sequence, node)
            sequence.awaited += [node] if node.is_loading else []

    def _append(self, sequence: Sequence, node: Node) -> None:
        assert node.block is not None
        self.tiers.tree.tag(node, sequence.tag_for(node.key))
        sequence.block_table.insert(len(sequence.path), node.block)
        sequence.path.append(node)

    def _lacks_block(self, sequence: Sequence) -> bool:
        return self._spare_slots(sequence) < 0

    def _tail(self, path: list[Node]) -> Node:
        return path[-1] if path else self.tiers.tree.root


def _share_budget(
    chunks: dict[Sequence, int],
    prefills: dict[Sequence, int],
    streaming_budget: int,
    idle_budget: int,
) -> None:
    """`prefills` says how many tokens each can take.

    The first in priority has a share of its own, so that shorter ones cannot starve it.
    """
    room = MAX_STEP_TOKENS - sum(chunks.values())
    streaming_budget = min(streaming_budget, room)
    budget = streaming_budget if chunks else min(idle_budget, room)
    first = next(iter(prefills))
    used = chunks[first] = min(prefills[first], -(-streaming_budget // 4))
    for sequence in fairness.in_prefill_order(list(prefills)):
        planned = chunks.get(sequence, 0)
        extra = min(prefills[sequence] - planned, budget - used)
        if extra > 0:
            chunks[sequence] = planned + extra
            used += extra
        if chunks.get(sequence) == sequence.num_missing_tokens:
            budget = streaming_budget
