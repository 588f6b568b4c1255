"""Keeps the block accounts, and moves nodes between the pool, host memory and disk."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from chatcore.engine.disk_mirror import DiskMirror
from chatcore.engine.prefix_tree import BlockKey, Node, PrefixTree

if TYPE_CHECKING:
    from chatcore.engine.disk import DiskCache
    from chatcore.engine.pool import Pool
    from chatcore.engine.workers import Workers

# Idle blocks leave a few at a time, so that a step's work does not grow with their number.
_MAX_IDLE_LEAVING = 16


@dataclass(frozen=True)
class SwapOptions:
    num_host_blocks: int
    idle_seconds: float


class Tiers:
    """A pool block is free, private to a request, or a node's: held, unheld or leaving.

    Holding a node holds its ancestors, and a held node has a block. A node that is left in no
    tier is removed, with all below it.
    """

    def __init__(
        self,
        pool: Pool,
        disk: DiskCache,
        workers: Workers,
        options: SwapOptions,
        clock: Callable[[], float],
    ) -> None:
        self.tree = PrefixTree(disk.fingerprint)
        self.mirror = DiskMirror(self.tree, pool, disk, workers, self._remove)
        # A stack, so that memory which is already mapped is used again before any more is.
        self.free_blocks = list(reversed(range(pool.num_blocks)))
        # Oldest first. Paths are released tail first, so leaves go before their parents.
        self.unheld: OrderedDict[Node, None] = OrderedDict()
        self.leaving: dict[Node, bool] = {}  # True where idleness, not pressure, is the cause
        self.hosted: OrderedDict[Node, None] = OrderedDict()
        self.num_host_transfers = 0  # Each has a host buffer that `hosted` does not count.
        self._pool = pool
        self._disk = disk
        self._workers = workers
        self._options = options
        self._clock = clock

    @property
    def num_obtainable(self) -> int:
        return len(self.free_blocks) + len(self.unheld) + len(self.leaving)

    def num_needed(self, nodes: list[Node], num_private: int) -> int:
        """How much of `num_obtainable` a claim would take."""
        return num_private + sum(not node.num_holders for node in nodes)

    def claim(self, nodes: list[Node], num_private: int) -> list[int] | None:
        """Holds a path, starts loading what the pool lacks of it, and returns private blocks.

        None where the blocks are not free yet. If they can be had, room is then being made.
        """
        if self.num_needed(nodes, num_private) > self.num_obtainable:
            return None
        self._refresh(nodes)
        absent = [node for node in nodes if node.block is None]
        self.make_room(len(absent) + num_private)
        if len(absent) + num_private > len(self.free_blocks) or any(n.is_removed for n in nodes):
            return None
        for node in absent:
            self._load(node)
        for node in nodes:
            self._hold(node)
        return [self.free_blocks.pop() for _ in range(num_private)]

    def release(self, nodes: list[Node]) -> None:
        now = self._clock()
        for node in reversed(nodes):
            node.num_holders -= 1
            node.last_used = now
            if not node.num_holders and node.is_removed:
                self.leaving[node] = False
            elif not node.num_holders:
                self.unheld[node] = None

    def free(self, blocks: list[int]) -> None:
        self.free_blocks += reversed(blocks)

    def publish(self, parent: Node, key: BlockKey, block: int) -> Node | None:
        """Takes over a private block under the held `parent`, and returns its node, held.

        That may be an equal node that was there already, even one that is still loading. None
        where a longer block already covers this short one.
        """
        node, length = parent.closest_child(key)
        if not node or node.key != key:
            if length == len(key.tokens):
                self.free([block])
                return None
            if node and length == len(node.key.tokens) and not node.num_holders:
                self._remove(node)  # A short leaf that this block outgrows
            node = self.tree.add(parent, key)
        if node.block is None:
            node.block = block
        else:
            self.free([block])
        self._hold(node)
        return node

    def make_room(self, num_blocks: int) -> None:
        """Starts swapping out the least recently used, until so many blocks will be free."""
        if len(self.free_blocks) >= num_blocks:
            return
        while self.unheld and len(self.free_blocks) + len(self.leaving) < num_blocks:
            self._start_leaving(is_idle=False)
        self.advance()

    def advance(self) -> None:
        """Takes every swap as far as it can go for now."""
        while len(self.leaving) < _MAX_IDLE_LEAVING and self.seconds_until_idle() == 0:
            self._start_leaving(is_idle=True)
        for node in list(self.leaving):
            if not node.num_transfers:
                self._move_down(node)
        # A write pins the pool blocks that it reads, and a disk is slow: copies go first.
        if not self.num_host_transfers:
            self.mirror.write_next()

    def seconds_until_idle(self) -> float | None:
        """Until `advance` has another idle block to swap out; None if that is not in sight."""
        has_lower_tier = self._options.num_host_blocks or self._disk.capacity
        if not (self.unheld and has_lower_tier) or len(self.leaving) >= _MAX_IDLE_LEAVING:
            return None
        oldest = next(iter(self.unheld))
        return max(0, oldest.last_used + self._options.idle_seconds - self._clock())

    def forget(self, tags: list[str], then: Callable[[], None]) -> None:
        """Removes from every tier what only these tags used."""
        for tag in tags:
            for node in self.tree.untag(tag):
                self._remove(node)
        self.mirror.forget(tags, then)

    def save_all(self) -> None:
        """Queues all that is in memory for the disk, the most recently used first."""
        nodes = [*self.hosted, *self.leaving, *self.unheld]
        self.mirror.unsaved.clear()
        for node in sorted(nodes, key=lambda node: (node.last_used, node.depth), reverse=True):
            self.mirror.add(node)

    def _hold(self, node: Node) -> None:
        node.num_holders += 1
        self.unheld.pop(node, None)
        self._keep_in_pool(node)

    def _refresh(self, nodes: list[Node]) -> None:
        """Puts nodes last in line, so that the room made for them is not their own."""
        now = self._clock()
        for node in reversed(nodes):
            if node.block is not None and not node.num_holders:
                self._keep_in_pool(node)
                node.last_used = now
                self.unheld[node] = None
                self.unheld.move_to_end(node)
            elif node in self.hosted:
                self.hosted.move_to_end(node)

    def _keep_in_pool(self, node: Node) -> None:
        self.leaving.pop(node, None)
        self._drop_host(node)

    def _drop_host(self, node: Node) -> None:
        if node in self.hosted:
            del self.hosted[node]
            node.host = None

    def _load(self, node: Node) -> None:
        block, buffer, digest = self.free_blocks.pop(), node.host, node.digest

        def load() -> bool:
            source = self._disk.read(digest) if buffer is None else buffer
            if source is not None:
                self._pool.copy_in(source, block)
            return source is not None

        def loaded(is_sound: bool | None) -> None:
            self.num_host_transfers -= buffer is not None
            node.num_transfers -= 1
            node.is_loading, node.host = False, None
            if not is_sound:
                self._remove(node)

        node.loaded_from = node.tier
        node.block, node.is_loading = block, True
        node.num_transfers += 1
        self.hosted.pop(node, None)
        self.num_host_transfers += buffer is not None
        self._workers.run("read" if buffer is None else "copy", load, loaded)

    def _start_leaving(self, is_idle: bool) -> None:
        node, _ = self.unheld.popitem(last=False)
        self.leaving[node] = is_idle
        self.mirror.add(node)

    def _move_down(self, node: Node) -> None:
        assert node.block is not None
        if not node.is_removed and node.host is None:
            if self._make_host_room():
                node.num_transfers += 1
                self.num_host_transfers += 1
                copy = partial(self._pool.copy_out, node.block, len(node.key.tokens))
                return self._workers.run("copy", copy, partial(self._copied_out, node))
            if self._options.num_host_blocks or node in self.mirror.unsaved:
                return  # A transfer or a write will make room, or save it.
            if not node.is_on_disk:
                self._remove(node)
        if self.leaving.pop(node) or node.is_removed:
            self._pool.give_back(node.block)
        self.free([node.block])
        node.block = None

    def _copied_out(self, node: Node, buffer: memoryview | None) -> None:
        node.num_transfers -= 1
        self.num_host_transfers -= 1
        if node not in self.leaving or node.is_removed:
            return
        if buffer is None:
            return self._remove(node)
        node.host = buffer
        self.hosted[node] = None

    def _make_host_room(self) -> bool:
        while len(self.hosted) + self.num_host_transfers >= self._options.num_host_blocks:
            oldest = next(iter(self.hosted), None)
            if oldest is None or oldest in self.mirror.unsaved or oldest.block is not None:
                return False
            self._drop_host(oldest)
            if not oldest.is_on_disk:
                self._remove(oldest)
        return True

    def _remove(self, top: Node) -> None:
        """A block that is still held or in a transfer is freed when that ends."""
        nodes = self.tree.remove(top)
        for node in nodes:
            self._drop_host(node)
            if node in self.unheld:
                del self.unheld[node]
                self.leaving[node] = False
        self.mirror.remove(nodes)
