"""Keeps the block accounts, and moves nodes between the pool, host memory and disk."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from chatcore.engine.cache.copier import Copier
from chatcore.engine.cache.disk_mirror import DiskMirror
from chatcore.engine.cache.prefix_tree import BlockKey, Node, PrefixTree

if TYPE_CHECKING:
    from chatcore.engine.cache.disk import DiskCache
    from chatcore.engine.cache.pool import Pool
    from chatcore.engine.cache.workers import Workers

# Idle blocks leave a few at a time, so that a step's work does not grow with their number.
_MAX_IDLE_LEAVING = 16


@dataclass(frozen=True)
class SwapOptions:
    num_host_blocks: int
    idle_seconds: float


class Tiers:
    """A pool block is free, private to a request, or a node's: held, unheld, leaving or parked.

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
        self.mirror = DiskMirror(self.tree, pool, disk, workers, clock, self._remove)
        # A stack, so that memory which is already mapped is used again before any more is.
        self.free_blocks = list(reversed(range(pool.num_blocks)))
        # Oldest first. Paths are released tail first, so leaves go before their parents.
        self.unheld: OrderedDict[Node, None] = OrderedDict()
        self.leaving: dict[Node, bool] = {}  # True where idleness, not pressure, is the cause
        self.parked: OrderedDict[Node, None] = OrderedDict()  # Idle, but no lower tier has room
        self.hosted: OrderedDict[Node, None] = OrderedDict()
        self.num_host_transfers = 0  # Each has a host buffer that `hosted` does not count.
        self._is_exchanging = False  # The latest claim waits to take nodes out of host memory.
        self._pool = pool
        self._disk = disk
        self._workers = workers
        self._copier = Copier(pool, workers)
        self._options = options
        self._clock = clock

    @property
    def num_obtainable(self) -> int:
        return len(self.free_blocks) + len(self.unheld) + len(self.leaving) + len(self.parked)

    @property
    def num_busy(self) -> int:
        """Private, held or leaving. It is counted as the rest, so a lost block shows here."""
        return self._pool.num_blocks - self.num_obtainable + len(self.leaving)

    def num_needed(self, nodes: list[Node], num_private: int) -> int:
        """How much of `num_obtainable` a claim would take."""
        return num_private + sum(not node.num_holders for node in nodes)

    def claim(self, nodes: list[Node], num_private: int) -> list[int] | None:
        """Holds a path, starts loading what the pool lacks of it, and returns private blocks.

        None where the blocks are not free yet. If they can be had, room is then being made.
        """
        if self.num_needed(nodes, num_private) > self.num_obtainable:
            return None
        # Loads start as blocks come free, since each makes room in host memory for the next.
        for node in [node for node in nodes if node.block is None][: len(self.free_blocks)]:
            self._load(node)
        self._refresh(nodes)
        self._is_exchanging = any(node.host is not None for node in nodes)
        self.make_room(num_private + sum(node.block is None for node in nodes))
        is_whole = all(node.block is not None and not node.is_removed for node in nodes)
        if not is_whole or num_private > len(self.free_blocks):
            return None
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
        missing = num_blocks - len(self.free_blocks) - len(self.leaving)
        for _ in range(min(missing, len(self.parked) + len(self.unheld))):
            self._start_leaving(self.parked or self.unheld, is_idle=False)
        self.advance()

    def advance(self) -> None:
        """Takes every swap as far as it can go for now."""
        now = self._clock()
        while (time := self._next_idle_time()) is not None and time <= now:
            self._start_leaving(self.unheld, is_idle=True)
        if self.mirror.retry_at is not None and self.mirror.retry_at <= now:
            self.mirror.retry()
        for node in list(self.leaving):
            self._move_down(node)
        self._copier.flush()
        # Most of what is being copied will be written next, and need not be copied twice.
        if not self.num_host_transfers:
            self.mirror.write_next()

    def seconds_until_due(self) -> float | None:
        """Until time alone gives `advance` something to do."""
        times = [
            time for time in (self._next_idle_time(), self.mirror.retry_at) if time is not None
        ]
        return max(0, min(times) - self._clock()) if times else None

    def forget(self, tags: list[str], then: Callable[[], None]) -> None:
        """Removes from every tier what only these tags used."""
        for tag in tags:
            self.discard(tag)
        self.mirror.forget(tags, then)

    def discard(self, tag: str) -> None:
        """Of this model's blocks, without a search of the disk's index."""
        for node in self.tree.untag(tag):
            self._remove(node)

    def save_all(self) -> None:
        """Queues all that is in memory for the disk, the most recently used first."""
        nodes = [*self.hosted, *self.leaving, *self.parked, *self.unheld]
        self.mirror.retry()
        self.mirror.unsaved.clear()
        for node in sorted(nodes, key=lambda node: (node.last_used, node.depth), reverse=True):
            self.mirror.add(node)

    def _next_idle_time(self) -> float | None:
        if not self.unheld or len(self.leaving) >= _MAX_IDLE_LEAVING:
            return None
        return next(iter(self.unheld)).last_used + self._options.idle_seconds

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
        self.parked.pop(node, None)
        self._drop_host(node)

    def _drop_host(self, node: Node) -> None:
        if node in self.hosted:
            del self.hosted[node]
            node.host = None

    def _load(self, node: Node) -> None:
        block, buffer, digest = self.free_blocks.pop(), node.host, node.digest

        def read() -> bool:
            source = self._disk.read(digest)
            if source is not None:
                self._pool.copy_in([(source, block)])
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
        if buffer is None:
            self._workers.run("read", read, loaded)
        else:
            self._copier.copy_in(buffer, block, loaded)

    def _start_leaving(self, nodes: OrderedDict[Node, None], is_idle: bool) -> None:
        node, _ = nodes.popitem(last=False)
        self.leaving[node] = is_idle
        self.mirror.add(node)

    def _move_down(self, node: Node) -> None:
        assert node.block is not None
        if node.num_transfers:
            return
        is_idle = self.leaving[node]
        if not node.is_removed and node.host is None:
            if self._make_host_room(may_lose=not is_idle):
                node.num_transfers += 1
                self.num_host_transfers += 1
                copied = partial(self._copied_out, node)
                return self._copier.copy_out(node.block, len(node.key.tokens), copied)
            if node in self.mirror.unsaved or self._is_host_room_coming():
                return
            if not node.is_on_disk and is_idle:  # Idleness alone never loses anything.
                del self.leaving[node]
                self.parked[node] = None
                return
            if not node.is_on_disk:
                self._remove(node)
        del self.leaving[node]
        if is_idle or node.is_removed:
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
        self._move_down(node)

    def _make_host_room(self, may_lose: bool) -> bool:
        while len(self.hosted) + self.num_host_transfers >= self._options.num_host_blocks:
            oldest = next(iter(self.hosted), None)
            if oldest is None or self._must_stay_hosted(oldest):
                return False
            if not oldest.is_on_disk:
                if not may_lose or (self._is_exchanging and self.num_host_transfers):
                    return False
                self._remove(oldest)
            self._drop_host(oldest)
        return True

    def _is_host_room_coming(self) -> bool:
        oldest = next(iter(self.hosted), None)
        return self.num_host_transfers > 0 or (
            oldest is not None and self._must_stay_hosted(oldest)
        )

    def _must_stay_hosted(self, node: Node) -> bool:
        """For the moment: it is about to be written, or has not yet given up its pool block."""
        return node in self.mirror.unsaved or node.block is not None

    def _remove(self, top: Node) -> None:
        """A block that is still held or in a transfer is freed when that ends."""
        nodes = self.tree.remove(top)
        for node in nodes:
            self._drop_host(node)
            for resting in (self.unheld, self.parked):
                if node in resting:
                    del resting[node]
                    self.leaving[node] = False
        self.mirror.remove(nodes)
