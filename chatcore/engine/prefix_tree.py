"""Which blocks of the pool hold which prefixes, and which may be reused."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class BlockKey(NamedTuple):
    scope: str
    tokens: tuple[int, ...]


@dataclass(eq=False, slots=True)
class Node:
    """A block whose KV is written and never changes. One with too few tokens is a leaf."""

    key: BlockKey
    block: int
    parent: Node | None
    num_holders: int = 0
    children: dict[BlockKey, Node] = field(default_factory=dict)
    # Sorted, the child that shares most with a key is one of that key's two neighbours.
    child_keys: list[BlockKey] = field(default_factory=list)

    def closest_child(self, key: BlockKey) -> tuple[Node | None, int]:
        """The child in the same scope with the longest common start, and that length."""
        index = bisect_left(self.child_keys, key)
        best, best_length = None, 0
        for other in self.child_keys[max(0, index - 1) : index + 1]:
            length = common_length(key.tokens, other.tokens) if other.scope == key.scope else 0
            if length > best_length:
                best, best_length = self.children[other], length
        return best, best_length


class PrefixTree:
    """Every block is free, private to one request, or published as a node."""

    def __init__(self, num_blocks: int) -> None:
        self.root = Node(BlockKey("", ()), block=-1, parent=None)
        # A stack, so that memory which is already mapped is used again before any more is.
        self.free_blocks = list(reversed(range(num_blocks)))
        # Oldest first. Paths are released tail first, so the first node is always a leaf.
        self.unheld: OrderedDict[Node, None] = OrderedDict()

    @property
    def num_available(self) -> int:
        return len(self.free_blocks) + len(self.unheld)

    def allocate(self) -> int:
        if not self.free_blocks:
            self._remove(next(iter(self.unheld)))
        return self.free_blocks.pop()

    def free(self, blocks: list[int]) -> None:
        self.free_blocks += reversed(blocks)

    def hold(self, path: list[Node]) -> None:
        for node in path:
            node.num_holders += 1
            self.unheld.pop(node, None)

    def release(self, path: list[Node]) -> None:
        for node in reversed(path):
            node.num_holders -= 1
            if not node.num_holders:
                self.unheld[node] = None

    def publish(self, parent: Node, key: BlockKey, block: int) -> Node:
        """Take over a private block under the held `parent`, and return its node, held.

        Where a node already covers these tokens, that one is returned and `block` is freed.
        """
        node, length = parent.closest_child(key)
        if node and length == len(key.tokens):
            self.free([block])
        else:
            if node and length == len(node.key.tokens):
                self._remove(node)  # A short leaf that this block outgrows.
            node = parent.children[key] = Node(key, block, parent)
            insort(parent.child_keys, key)
        self.hold([node])
        return node

    def _remove(self, node: Node) -> None:
        assert node.parent and not node.children
        del self.unheld[node]
        del node.parent.children[node.key]
        del node.parent.child_keys[bisect_left(node.parent.child_keys, node.key)]
        self.free([node.block])


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
