"""Keeps a sequence's state of fixed size in the prefix tree, as a chain of nodes.

The chain hangs under the last full block before the state's position. Its nodes own pool blocks
like any others, and so they move through the tiers, and are deleted, with no code of their own.
"""

from __future__ import annotations

from typing import NamedTuple

from chatcore.engine.cache.prefix_tree import BlockKey, Node
from chatcore.engine.cache.tiers import Tiers

# No token has this id, so no prompt can match a snapshot's key.
_MARK = 2**32 - 1


class Snapshot(NamedTuple):
    """Private blocks that hold a state, and are still to be published."""

    parent: Node
    rest: BlockKey  # The state has also seen these tokens, which are less than a block.
    blocks: list[int]
    tag: str


class Snapshots:
    def __init__(self, tiers: Tiers, block_tokens: int, num_blocks: int) -> None:
        self._tiers = tiers
        self._block_tokens = block_tokens
        self._num_blocks = num_blocks

    def find(self, parent: Node, rest: BlockKey) -> list[Node]:
        """Return the whole chain, or nothing."""
        key, chain = self._key(rest), [parent]
        for _ in range(self._num_blocks):
            if not (node := chain[-1].children.get(key)):
                return []
            chain.append(node)
        return chain[1:]

    def publish(self, snapshot: Snapshot) -> None:
        """Take over the blocks. The parent must be held."""
        key, chain = self._key(snapshot.rest), [snapshot.parent]
        for block in snapshot.blocks:
            node = self._tiers.publish(chain[-1], key, block)
            assert node
            self._tiers.tree.tag(node, snapshot.tag)
            chain.append(node)
        self._tiers.release(chain[1:])

    def _key(self, rest: BlockKey) -> BlockKey:
        """It is as long as a full block's, since a swap zeroes what lies past a key's tokens."""
        padding = (_MARK,) * (self._block_tokens - 1 - len(rest.tokens))
        return BlockKey(rest.scope, (_MARK, *rest.tokens, *padding))
