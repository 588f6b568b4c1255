"""The cached prefixes of all tiers as one tree, with a node for each block."""

from __future__ import annotations

import hashlib
import struct
from bisect import bisect_left, insort
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from chatcore.engine.protocol import Tier
from chatcore.tokens import common_length


class BlockKey(NamedTuple):
    scope: str
    tokens: tuple[int, ...]


@dataclass(eq=False, slots=True)
class Node:
    """A block whose KV is written and never changes. One with too few tokens is a leaf."""

    key: BlockKey
    parent: Node | None
    digest: bytes  # Of the model and every key from the root to here
    depth: int
    children: dict[BlockKey, Node] = field(default_factory=dict)
    # Sorted, the child that shares most with a key is one of that key's two neighbours.
    child_keys: list[BlockKey] = field(default_factory=list)
    tags: set[str] = field(default_factory=set)  # The chats and documents that have used it
    # Every chat may share a first block, so saving it sends only the tags that the disk lacks.
    unsaved_tags: set[str] = field(default_factory=set)
    last_used: float = 0.0
    is_removed: bool = False

    block: int | None = None  # In the pool
    host: memoryview | None = None  # In host memory
    is_on_disk: bool = False
    num_holders: int = 0
    num_transfers: int = 0  # Jobs that read or write `block`, which is not reused until they end
    is_loading: bool = False  # `block` does not hold the KV yet.
    loaded_from: Tier | None = None  # Kept until a receipt has said so

    @property
    def tier(self) -> Tier:
        if self.block is not None and not self.is_loading:
            return "pool"
        return "disk" if self.host is None else "host"

    def path(self) -> list[Node]:
        """From the root's child to this node."""
        nodes, node = [], self
        while node.parent:
            nodes.append(node)
            node = node.parent
        return nodes[::-1]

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
    def __init__(self, fingerprint: bytes) -> None:
        self.root = Node(BlockKey("", ()), None, fingerprint, depth=0)
        self.by_digest = {fingerprint: self.root}
        self._by_tag: dict[str, dict[Node, None]] = {}

    def add(self, parent: Node, key: BlockKey) -> Node:
        """Under a removed parent, which a running request may still hold, it is born removed."""
        tokens = struct.pack(f"<{len(key.tokens) + 1}I", len(key.tokens), *key.tokens)
        digest = hashlib.sha256(parent.digest + tokens + key.scope.encode()).digest()
        node = Node(key, parent, digest, parent.depth + 1, is_removed=parent.is_removed)
        if not node.is_removed:
            parent.children[key] = self.by_digest[digest] = node
            insort(parent.child_keys, key)
        return node

    def remove(self, top: Node) -> list[Node]:
        """Takes out a node with all below it, and returns them."""
        if top.is_removed or not top.parent:
            return []
        del top.parent.children[top.key]
        del top.parent.child_keys[bisect_left(top.parent.child_keys, top.key)]
        nodes = [top]
        for node in nodes:
            nodes += node.children.values()
            node.children, node.child_keys, node.is_removed = {}, [], True
            del self.by_digest[node.digest]
            for tag in node.tags:
                del self._by_tag[tag][node]
                if not self._by_tag[tag]:
                    del self._by_tag[tag]
        return nodes

    def tags(self) -> list[str]:
        return list(self._by_tag)

    def tag(self, node: Node, tag: str) -> None:
        if tag not in node.tags and not node.is_removed:
            node.tags.add(tag)
            node.unsaved_tags.add(tag)
            self._by_tag.setdefault(tag, {})[node] = None

    def untag(self, tag: str) -> list[Node]:
        """Returns the nodes that nobody uses any more."""
        nodes = self._by_tag.pop(tag, {})
        for node in nodes:
            node.tags.remove(tag)
            node.unsaved_tags.discard(tag)
        return [node for node in nodes if not node.tags]

    def latest_path(self, tags: Iterable[str]) -> list[Node]:
        """What was last used under the first of these tags that has any node."""
        for tag in tags:
            if nodes := self._by_tag.get(tag):
                inner = {node.parent for node in nodes}
                tails = (node for node in nodes if node not in inner)
                return max(tails, key=lambda node: (node.last_used, node.depth)).path()
        return []
