"""Decides what each step computes. It touches no tensor."""

from __future__ import annotations

from bisect import insort
from collections import Counter
from dataclasses import dataclass, field

from chatcore.engine import fairness
from chatcore.engine.cache.prefix_tree import Node
from chatcore.engine.cache.tiers import Tiers
from chatcore.engine.protocol import Tier
from chatcore.engine.sequence import Sequence
from chatcore.engine.step_budget import Budget
from chatcore_kernels.batch import MAX_STEP_LOGITS, MAX_STEP_SEGMENTS, MAX_STEP_TOKENS

# The first drafted token costs more than its share, since one row has a kernel of its own.
_LEAST_CHANCE = 0.1


@dataclass
class StepPlan:
    copies: list[tuple[int, int]] = field(default_factory=list)  # (source, target) blocks
    chunks: dict[Sequence, int] = field(default_factory=dict)  # Tokens to compute for each
    drafts: dict[Sequence, list[int]] = field(default_factory=dict)  # Guesses to compute after them
    sources: list[Node] = field(default_factory=list)  # Held until the copies are made

    @property
    def num_tokens(self) -> int:
        return sum(self.chunks.values()) + sum(map(len, self.drafts.values()))


class Scheduler:
    def __init__(self, tiers: Tiers, block_tokens: int) -> None:
        self.tiers = tiers
        self.waiting: list[Sequence] = []
        self.running: list[Sequence] = []
        self.wanted: list[Node] = []  # A path to bring back once no request needs the room
        self.num_preemptions = 0
        self.max_running = MAX_STEP_SEGMENTS  # Fewer after a lack of memory, until all have ended
        self._block_tokens = block_tokens
        self._is_ranked = True

    def add(self, sequence: Sequence) -> None:
        self.waiting.append(sequence)
        self._is_ranked = False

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
        for sequence in [
            each for each in self.running if each.request.is_background and not is_idle
        ]:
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
        for sequence in ready:
            self._start(sequence, plan)
        plan.chunks = dict.fromkeys(fairness.within_shares(ready, budget.streaming), 1)
        if prefills := [sequence for sequence in ready if not sequence.is_decoding]:
            _share_budget(plan.chunks, prefills, budget.streaming, budget.idle)
        if budget.draft_cost < 1:
            self._add_drafts(plan, budget)
        return plan

    def commit(self, plan: StepPlan) -> None:
        """Records that the plan's KV is written, and publishes the blocks now full."""
        self.tiers.release(plan.sources)
        for sequence, num_tokens in plan.chunks.items():
            self.count_computed(sequence, num_tokens)

    def count_computed(self, sequence: Sequence, num_tokens: int) -> None:
        """A drafted token counts only once it has been sampled too."""
        sequence.num_computed_tokens += num_tokens
        while len(sequence.path) < sequence.num_computed_tokens // self._block_tokens:
            self._publish_next_block(sequence)

    def abandon(self, plan: StepPlan) -> None:
        """After a failed step. Those that only had a copy in it start over."""
        self.tiers.release(plan.sources)
        targets = {target for _, target in plan.copies}
        for sequence in list(self.running):
            if sequence in plan.chunks or not targets.isdisjoint(sequence.block_table):
                self._discard(sequence)
                self.add(sequence)

    def remove(self, sequence: Sequence) -> None:
        """Leaves what was computed in the tree, the partial last block too."""
        if sequence.num_computed_tokens > len(sequence.path) * self._block_tokens:
            self._publish_next_block(sequence)
        self._discard(sequence)
        if not self.running and not self.waiting:
            self.max_running = MAX_STEP_SEGMENTS

    def _discard(self, sequence: Sequence) -> None:
        (self.running if sequence in self.running else self.waiting).remove(sequence)
        self.tiers.free(sequence.block_table[len(sequence.path) :])
        source = [sequence.partial_match[0]] if sequence.partial_match else []
        self.tiers.release(sequence.path + source)
        sequence.path, sequence.block_table, sequence.awaited = [], [], []
        sequence.num_computed_tokens, sequence.partial_match = 0, None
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
            path = self.match(sequence)
            if self._follows_another(sequence, path):
                continue
            if not self._has_room(sequence, path):
                if self._outranks_last(sequence):
                    self._preempt_last()
                return False
            if not self._admit(sequence, path):
                return False
        return True

    def _is_second_prefill(self, sequence: Sequence) -> bool:
        """In the background, sections are read one at a time, so that each is soon of use."""
        return not sequence.request.max_new_tokens and any(
            not each.request.max_new_tokens for each in self.running
        )

    def _has_room(self, sequence: Sequence, path: list[Node]) -> bool:
        needed = self.tiers.num_needed(path, self._num_private(sequence, path))
        return len(self.running) < self.max_running and needed <= self.tiers.num_obtainable

    def _outranks_last(self, sequence: Sequence) -> bool:
        """Whether another user holds more than their share of the room."""
        return any(
            last.rank > sequence.rank and last.request.scope != sequence.request.scope
            for last in self.running[-1:]
        )

    def _num_private(self, sequence: Sequence, path: list[Node]) -> int:
        return -(-len(sequence.tokens) // self._block_tokens) - len(path)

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

    def match(self, sequence: Sequence) -> list[Node]:
        path: list[Node] = []
        # The last token is never matched, since it must be computed for its logits.
        for end in range(self._block_tokens, len(sequence.tokens), self._block_tokens):
            node = self._tail(path).children.get(sequence.key(end - self._block_tokens, end))
            if not node:
                break
            path.append(node)
        return path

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

    def _admit(self, sequence: Sequence, path: list[Node]) -> bool:
        start = len(path) * self._block_tokens
        end = min(start + self._block_tokens, len(sequence.tokens) - 1)
        matches = map(self._tail(path).closest_child, sequence.keys_by_scope(start, end))
        source, num_matched = max(matches, key=lambda match: match[1])
        num_private = self._num_private(sequence, path)
        if (
            source
            and self.tiers.num_needed([*path, source], num_private) > self.tiers.num_obtainable
        ):
            source = None

        nodes = [*path, source] if source else path
        private = self.tiers.claim(nodes, num_private)
        if private is None:
            return False
        for node in path:
            self._append(sequence, node)
        sequence.block_table += private
        sequence.num_computed_tokens = start
        sequence.partial_match = (source, num_matched) if source else None
        sequence.awaited = [node for node in nodes if node.is_loading]
        self.waiting.remove(sequence)
        insort(self.running, sequence, key=fairness.by_priority)
        return True

    def _start(self, sequence: Sequence, plan: StepPlan) -> None:
        """What is left to do once all that it matched is in the pool."""
        if sequence.cached_tokens is None:
            sequence.cached_tokens = self._count_cached(sequence)
        if sequence.partial_match:
            (source, num_matched), sequence.partial_match = sequence.partial_match, None
            assert source.block is not None
            plan.sources.append(source)
            plan.copies.append((source.block, sequence.block_table[len(sequence.path)]))
            sequence.num_computed_tokens += num_matched

    def _count_cached(self, sequence: Sequence) -> dict[Tier, int]:
        counts: Counter[Tier] = Counter()
        matches = [(node, self._block_tokens) for node in sequence.path]
        for node, count in matches + ([sequence.partial_match] if sequence.partial_match else []):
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
    chunks: dict[Sequence, int], prefills: list[Sequence], streaming_budget: int, idle_budget: int
) -> None:
    """The first in priority has a share of its own, so that shorter ones cannot starve it."""
    room = MAX_STEP_TOKENS - len(chunks)
    streaming_budget = min(streaming_budget, room)
    budget = streaming_budget if chunks else min(idle_budget, room)
    used = chunks[prefills[0]] = min(prefills[0].num_missing_tokens, -(-streaming_budget // 4))
    for sequence in fairness.in_prefill_order(prefills):
        planned = chunks.get(sequence, 0)
        extra = min(sequence.num_missing_tokens - planned, budget - used)
        if extra > 0:
            chunks[sequence] = planned + extra
            used += extra
        if chunks.get(sequence) == sequence.num_missing_tokens:
            budget = streaming_budget
