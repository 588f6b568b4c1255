"""Keeps the prefix tree and the disk tier in step. All disk work runs on a worker, in order."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from chatcore.engine.disk import DiskCache, Entry, Outcome, Payload
from chatcore.engine.prefix_tree import BlockKey, Node, PrefixTree

if TYPE_CHECKING:
    from chatcore.engine.pool import Pool
    from chatcore.engine.workers import Workers

_BLOCKS_PER_WRITE = 8


class DiskMirror:
    def __init__(
        self,
        tree: PrefixTree,
        pool: Pool,
        disk: DiskCache,
        workers: Workers,
        remove_node: Callable[[Node], None],
    ) -> None:
        self.unsaved: OrderedDict[Node, None] = OrderedDict()
        self.writing: list[Node] = []  # The path in the hands of the worker
        self._tree = tree
        self._pool = pool
        self._disk = disk
        self._workers = workers
        self._remove_node = remove_node

    def add(self, node: Node) -> None:
        """Queues a node with its ancestors. One that is on disk already is only marked as used."""
        if self._disk.capacity and not node.is_removed:
            self.unsaved[node] = None

    def adopt(self, found: list[tuple[Entry, float]]) -> None:
        """Takes in what another run or process has saved, parents first."""
        for entry, last_used in found:
            parent, key = (
                self._tree.by_digest.get(entry.parent),
                BlockKey(entry.scope, entry.tokens),
            )
            if parent is None:
                continue
            # The digest is computed afresh, so a damaged entry names no file and is a miss.
            node = parent.children.get(key) or self._tree.add(parent, key)
            node.saved_tags = entry.tags
            node.last_used = node.last_used or last_used
            for tag in entry.tags:
                self._tree.tag(node, tag)

    def write_next(self) -> None:
        """Writes the next few blocks on the way to the oldest unsaved node, root first."""
        if self.writing or not self.unsaved:
            return
        target = next(iter(self.unsaved))
        entries: list[Entry] = []
        payloads: dict[bytes, Payload] = {}
        pinned = []
        for node in target.path():
            if not node.is_on_disk:
                if len(payloads) == _BLOCKS_PER_WRITE or node.tier == "disk":
                    break
                payloads[node.digest] = self._payload(node)
                pinned += [node] if node.host is None else []
            assert node.parent
            self.writing.append(node)
            entries.append(Entry(node.digest, node.parent.digest, node.depth, *node.key, node.tags))
        for node in pinned:
            node.num_transfers += 1
        save = partial(self._disk.save, entries, payloads)
        self._workers.run("write", save, partial(self._saved, target, entries, pinned))

    def remove(self, nodes: list[Node]) -> None:
        for node in nodes:
            self.unsaved.pop(node, None)
        digests = [node.digest for node in nodes if node.is_on_disk or node in self.writing]
        if digests:
            self._workers.run("write", partial(self._disk.remove, digests), self._note_gone)

    def forget(self, tags: list[str], then: Callable[[], None]) -> None:
        def forgotten(gone: list[bytes] | None) -> None:
            self._note_gone(gone)
            then()

        self._workers.run("write", partial(self._disk.forget, tags), forgotten)

    def _payload(self, node: Node) -> Payload:
        if (buffer := node.host) is not None:
            return lambda: buffer
        assert node.block is not None
        return partial(self._pool.copy_out, node.block, len(node.key.tokens))

    def _saved(
        self, target: Node, entries: list[Entry], pinned: list[Node], outcome: Outcome | None
    ) -> None:
        num_saved, gone = outcome or Outcome(0, [])
        path, self.writing = self.writing, []
        for node in pinned:
            node.num_transfers -= 1
        # Tried again only after progress, so that a full or failing disk cannot hold anything up.
        went_on = any(not node.is_on_disk for node in path[:num_saved]) and num_saved == len(path)
        was_stale = any(node.is_on_disk and node.digest in gone for node in path)
        if not went_on and not was_stale:
            self.unsaved.pop(target, None)
        self._note_gone(gone)
        for node, entry in zip(path[:num_saved], entries, strict=False):
            node.saved_tags = entry.tags
            self.unsaved.pop(node, None)

    def _note_gone(self, digests: list[bytes] | None) -> None:
        for digest in digests or ():
            if node := self._tree.by_digest.get(digest):
                node.saved_tags = None
                if node.block is None and node.host is None:
                    self._remove_node(node)
