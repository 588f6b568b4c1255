"""Finds where in the prefix tree a sequence can start, and where it should leave snapshots."""

from __future__ import annotations

from typing import NamedTuple

from chatcore.engine.cache.prefix_tree import Node
from chatcore.engine.cache.snapshots import Snapshots
from chatcore.engine.sequence import Sequence
from chatcore.tokens import common_length

# A client may put a document and a question into one message. The question is likely to be shorter.
_QUESTION_TOKENS = 256


class Match(NamedTuple):
    """What is cached of a sequence: whole blocks, the start of one more, and the state after them."""

    path: list[Node]
    num_tokens: int
    partial: Node | None = None
    snapshot: tuple[Node, ...] = ()

    @property
    def sources(self) -> list[Node]:
        """The nodes that are copied to the sequence's own blocks."""
        return [*filter(None, [self.partial]), *self.snapshot]


class Matcher:
    def __init__(self, root: Node, snapshots: Snapshots, block_tokens: int) -> None:
        self._root = root
        self._snapshots = snapshots
        self._size = block_tokens

    def match_blocks(self, sequence: Sequence) -> Match:
        """The last token is never matched, since it must be computed for its logits."""
        path = [self._root]
        for end in range(self._size, len(sequence.tokens), self._size):
            if not (node := path[-1].children.get(sequence.key(end - self._size, end))):
                break
            path.append(node)
        return Match(path[1:], (len(path) - 1) * self._size)

    def match_rest(self, sequence: Sequence, blocks: Match) -> Match:
        start, tail = blocks.num_tokens, blocks.path[-1] if blocks.path else self._root
        end = min(start + self._size, len(sequence.tokens) - 1)
        matches = map(tail.closest_child, sequence.keys_by_scope(start, end))
        partial, length = max(matches, key=lambda match: match[1])
        return Match(blocks.path, start + length, partial)

    def match_snapshot(self, sequence: Sequence, blocks: Match) -> Match:
        """Go back along the blocks to the latest snapshot. The KV after it is of no use."""
        for depth, parent in reversed(list(enumerate([self._root, *blocks.path]))):
            if len(parent.children) <= (depth < len(blocks.path)):
                continue
            start = depth * self._size
            for end in reversed(range(start, min(start + self._size, len(sequence.tokens)))):
                rest = sequence.key(start, end)
                if chain := self._snapshots.find(parent, rest):
                    partial, length = parent.closest_child(rest)
                    if length == end - start:
                        return Match(blocks.path[:depth], end, partial, tuple(chain))
        return Match([], 0)

    def choose_checkpoints(self, sequence: Sequence, blocks: Match, start: int) -> set[int]:
        """Return the positions after `start` from which later prompts are likely to go on.

        One is the end of the matched blocks, since another prompt has parted from this one there.
        """
        request = sequence.request
        ends = [*(span.end for span in request.shared_spans), blocks.num_tokens]
        # An answer may be asked for again, and its question may be edited or lose its excerpt.
        turn_ends = () if request.is_bulk else request.turn_ends[-2:] or (len(request.prompt),)
        wanted = {self._boundary(sequence, each) for each in (*ends, *turn_ends)}
        before_question = self._boundary(sequence, len(request.prompt) - _QUESTION_TOKENS)
        earlier = max([start, *(each for each in wanted if each <= before_question)])
        if not request.shared_spans and before_question - earlier > _QUESTION_TOKENS:
            wanted.add(before_question)
        return {each for each in wanted if each > start}

    def common_boundary(self, first: Sequence, second: Sequence) -> int:
        """Return the end of the last whole block that one could take over from the other."""
        end = common_length(first.tokens, second.tokens) if first.is_long == second.is_long else 0
        end = min(self._boundary(first, end), self._boundary(second, end))
        for start in range(0, end, self._size):
            if first.scope_at(start + self._size) != second.scope_at(start + self._size):
                return start
        return end

    def _boundary(self, sequence: Sequence, position: int) -> int:
        """A snapshot in mid-prompt lies at a block's end, since only whole blocks are published."""
        return min(position, len(sequence.tokens) - 1) // self._size * self._size
