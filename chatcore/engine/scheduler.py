"""Decides what each step computes, and keeps the block accounts. It touches no tensor."""

from __future__ import annotations

from bisect import insort
from dataclasses import dataclass, field
from operator import attrgetter

from chatcore.engine.prefix_tree import BlockKey, Node, PrefixTree
from chatcore.engine.sequence import Sequence
from chatcore_kernels.batch import MAX_STEP_SEGMENTS, MAX_STEP_TOKENS

_by_arrival = attrgetter("arrival")


@dataclass
class Plan:
    # (source, target) blocks. They run in order and before anything is written, which is why a
    # source needs no holding.
    copies: list[tuple[int, int]] = field(default_factory=list)
    chunks: dict[Sequence, int] = field(default_factory=dict)  # Tokens to compute for each


class Scheduler:
    def __init__(self, num_blocks: int, block_tokens: int) -> None:
        self.tree = PrefixTree(num_blocks)
        self.waiting: list[Sequence] = []
        self.running: list[Sequence] = []
        self.num_preemptions = 0
        self._block_tokens = block_tokens

    def add(self, sequence: Sequence) -> None:
        insort(self.waiting, sequence, key=_by_arrival)

    def plan(self, streaming_budget: int, idle_budget: int) -> Plan:
        """The budgets are prompt tokens: with and without someone waiting on this very step."""
        plan = Plan()
        self._grow_running()
        self._admit_waiting(plan)
        plan.chunks = {sequence: 1 for sequence in self.running if sequence.is_decoding}
        prefills = [sequence for sequence in self.running if not sequence.is_decoding]
        if not prefills:
            return plan

        room = MAX_STEP_TOKENS - len(plan.chunks)
        streaming_budget = min(streaming_budget, room)
        budget = streaming_budget if plan.chunks else min(idle_budget, room)
        # Shortest first, but the oldest has a share of its own, so that it cannot starve.
        used = plan.chunks[prefills[0]] = min(
            prefills[0].num_missing_tokens, -(-streaming_budget // 4)
        )
        for sequence in sorted(prefills, key=attrgetter("num_missing_tokens")):
            planned = plan.chunks.get(sequence, 0)
            extra = min(sequence.num_missing_tokens - planned, budget - used)
            if extra > 0:
                plan.chunks[sequence] = planned + extra
                used += extra
            if plan.chunks.get(sequence) == sequence.num_missing_tokens:
                budget = streaming_budget
        return plan

    def commit(self, sequence: Sequence, num_tokens: int) -> None:
        """Record that the KV of `num_tokens` more is written, and publish the blocks now full."""
        sequence.num_computed_tokens += num_tokens
        while len(sequence.path) < sequence.num_computed_tokens // self._block_tokens:
            self._publish_next_block(sequence)

    def remove(self, sequence: Sequence) -> None:
        """Leave what was computed in the tree, the partial last block too."""
        if sequence.num_computed_tokens > len(sequence.path) * self._block_tokens:
            self._publish_next_block(sequence)
        self.discard(sequence)

    def discard(self, sequence: Sequence) -> None:
        """Remove without publishing, as after a failed step."""
        (self.running if sequence.block_table else self.waiting).remove(sequence)
        self.tree.free(sequence.block_table[len(sequence.path) :])
        self.tree.release(sequence.path)
        sequence.path, sequence.block_table, sequence.num_computed_tokens = [], [], 0

    def _grow_running(self) -> None:
        for sequence in list(self.running):
            while sequence.block_table and len(sequence.block_table) < self._num_blocks(sequence):
                if self.tree.num_available:
                    sequence.block_table.append(self.tree.allocate())
                else:
                    self._preempt(self.running[-1])

    def _preempt(self, sequence: Sequence) -> None:
        self.num_preemptions += 1
        self.remove(sequence)
        self.add(sequence)

    def _admit_waiting(self, plan: Plan) -> None:
        for sequence in list(self.waiting):
            if len(self.running) == MAX_STEP_SEGMENTS:
                return
            path = self._match(sequence)
            if self._follows_another(sequence, path):
                continue
            num_unheld = sum(not node.num_holders for node in path)
            if self._num_blocks(sequence) - len(path) > self.tree.num_available - num_unheld:
                return  # Later requests wait too, or a large one might never fit.
            self._admit(sequence, path, plan)

    def _match(self, sequence: Sequence) -> list[Node]:
        path: list[Node] = []
        while key := self._next_full_key(sequence, path):
            if not (node := self._tail(path).children.get(key)):
                break
            path.append(node)
        return path

    def _follows_another(self, sequence: Sequence, path: list[Node]) -> bool:
        """Whether a running request is about to compute this one's first missing block."""
        key, tail = self._next_full_key(sequence, path), self._tail(path)
        start = len(path) * self._block_tokens
        return key is not None and any(
            self._tail(other.path) is tail and other.key(start, start + self._block_tokens) == key
            for other in self.running
        )

    def _admit(self, sequence: Sequence, path: list[Node], plan: Plan) -> None:
        start = len(path) * self._block_tokens
        end = min(start + self._block_tokens, len(sequence.tokens) - 1)
        matches = map(self._tail(path).closest_child, sequence.keys_by_scope(start, end))
        source, num_copied = max(matches, key=lambda match: match[1])

        self.tree.hold(path)
        private = [self.tree.allocate() for _ in range(self._num_blocks(sequence) - len(path))]
        if source:
            plan.copies.append((source.block, private[0]))
        sequence.path = path
        sequence.block_table = [node.block for node in path] + private
        sequence.num_computed_tokens = start + num_copied
        if sequence.num_cached_tokens is None:
            sequence.num_cached_tokens = sequence.num_computed_tokens
        self.waiting.remove(sequence)
        insort(self.running, sequence, key=_by_arrival)

    def _publish_next_block(self, sequence: Sequence) -> None:
        index = len(sequence.path)
        start = index * self._block_tokens
        key = sequence.key(start, min(start + self._block_tokens, sequence.num_computed_tokens))
        node = self.tree.publish(self._tail(sequence.path), key, sequence.block_table[index])
        sequence.path.append(node)
        sequence.block_table[index] = node.block

    def _next_full_key(self, sequence: Sequence, path: list[Node]) -> BlockKey | None:
        """None where the block would hold the last token, which must be computed for its logits."""
        end = (len(path) + 1) * self._block_tokens
        return sequence.key(end - self._block_tokens, end) if end < len(sequence.tokens) else None

    def _tail(self, path: list[Node]) -> Node:
        return path[-1] if path else self.tree.root

    def _num_blocks(self, sequence: Sequence) -> int:
        return -(-len(sequence.tokens) // self._block_tokens)
