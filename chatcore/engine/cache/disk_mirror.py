"""Keeps the prefix tree and the disk tier in step. All disk work runs on a worker, in order."""

from __future__ import annotations

import logging
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from chatcore.engine.cache.disk import DiskCache, Entry, Outcome
from chatcore.engine.cache.prefix_tree import BlockKey, Node, PrefixTree

if TYPE_CHECKING:
    from chatcore.engine.cache.pool import Pool
    from chatcore.engine.cache.workers import Workers

_BLOCKS_PER_WRITE = 8
_FIRST_RETRY_SECONDS = 1.0
_LAST_RETRY_SECONDS = 60.0
_log = logging.getLogger(__name__)


class DiskMirror:
    """Others may wait for `unsaved` nodes. While the disk fails, work is put off instead."""

    def __init__(
        self,
        tree: PrefixTree,
        pool: Pool,
        disk: DiskCache,
        workers: Workers,
        clock: Callable[[], float],
        remove_node: Callable[[Node], None],
    ) -> None:
        self.unsaved: OrderedDict[Node, None] = OrderedDict()
        self.retry_at: float | None = None
        self._put_off: OrderedDict[Node, None] = OrderedDict()
        self._unforgotten: list[str] = []
        self._retry_seconds = _FIRST_RETRY_SECONDS
        self._writing: list[Node] = []  # The path in the hands of a worker
        self._tree = tree
        self._pool = pool
        self._disk = disk
        self._workers = workers
        self._clock = clock
        self._remove_node = remove_node

    def add(self, node: Node) -> None:
        """Queues a node with its ancestors. One that is on disk already is only marked as used."""
        if self._disk.capacity and not node.is_removed:
            (self.unsaved if self.retry_at is None else self._put_off)[node] = None

    def adopt(self, entries: list[Entry]) -> None:
        """Takes in what another run or process has saved, parents first."""
        for entry in entries:
            parent, key = (
                self._tree.by_digest.get(entry.parent),
                BlockKey(entry.scope, entry.tokens),
            )
            if parent is None:
                continue
            # The digest is computed afresh, so a damaged entry names no file and is a miss.
            node = parent.children.get(key) or self._tree.add(parent, key)
            node.is_on_disk = True
            node.last_used = node.last_used or entry.last_used
            for tag in entry.tags:
                self._tree.tag(node, tag)
            node.unsaved_tags -= entry.tags

    def retry(self) -> None:
        self.retry_at = None
        self.unsaved.update(self._put_off)
        self._put_off.clear()
        if tags := self._unforgotten:
            self._unforgotten = []
            self.forget(tags, lambda: None)

    def write_next(self) -> None:
        """Writes the next few blocks on the way to the oldest unsaved node, root first."""
        if self._writing or not self.unsaved:
            return
        target = next(iter(self.unsaved))
        missing: list[Node] = []
        for node in target.path():
            if not node.is_on_disk:
                if len(missing) == _BLOCKS_PER_WRITE or node.tier == "disk":
                    break
                missing.append(node)
            self._writing.append(node)
        if not self._writing:
            del self.unsaved[target]
            return
        payloads = {node.digest: node.host for node in missing if node.host is not None}
        # Pool blocks are copied first, so that none has to wait for a slow disk.
        pinned = {
            node: node.block for node in missing if node.host is None and node.block is not None
        }
        for node in pinned:
            node.num_transfers += 1

        def copy() -> dict[bytes, memoryview]:
            copies = self._pool.copy_out(
                [(block, len(n.key.tokens)) for n, block in pinned.items()]
            )
            return payloads | {n.digest: copy for n, copy in zip(pinned, copies, strict=True)}

        self._workers.run("copy", copy, partial(self._write, target, list(pinned)))

    def remove(self, nodes: list[Node]) -> None:
        for node in nodes:
            self.unsaved.pop(node, None)
            self._put_off.pop(node, None)
        digests = [node.digest for node in nodes if node.is_on_disk or node in self._writing]
        if digests:
            self._workers.run("write", partial(self._disk.remove, digests), self._note_gone)

    def forget(self, tags: list[str], then: Callable[[], None]) -> None:
        def forgotten(gone: list[bytes] | None) -> None:
            if gone is None:
                self._unforgotten += tags
                self._back_off("deleted KV could not be removed")
            self._note_gone(gone)
            then()

        self._workers.run("write", partial(self._disk.forget, tags), forgotten)

    def _write(
        self, target: Node, pinned: list[Node], payloads: dict[bytes, memoryview] | None
    ) -> None:
        for node in pinned:
            node.num_transfers -= 1
        if payloads is None:
            return self._saved(target, [], None)
        if target.is_removed:
            self._writing = []
            return
        entries = [
            Entry(
                n.digest,
                n.parent.digest,
                n.depth,
                *n.key,
                frozenset(n.unsaved_tags if n.is_on_disk else n.tags),
                max(n.last_used, target.last_used),
            )
            for n in self._writing
            if n.parent
        ]
        self._workers.run(
            "write",
            partial(self._disk.save, entries, payloads),
            partial(self._saved, target, entries),
        )

    def _saved(self, target: Node, entries: list[Entry], outcome: Outcome | None) -> None:
        num_saved, gone, error = outcome or Outcome(0, [], "a block could not be copied")
        path, self._writing = self._writing, []
        went_on = num_saved == len(path) and not all(node.is_on_disk for node in path)
        was_stale = any(node.is_on_disk and node.digest in gone for node in path)
        self._note_gone(gone)
        for node, entry in zip(path[:num_saved], entries, strict=False):
            node.is_on_disk = True
            node.unsaved_tags -= entry.tags
            self.unsaved.pop(node, None)
        if error:
            self._back_off(error)
        elif went_on:
            self._retry_seconds = _FIRST_RETRY_SECONDS
        elif not was_stale:
            self.unsaved.pop(target, None)  # The cap has no room for it.

    def _back_off(self, cause: str) -> None:
        if self._retry_seconds == _FIRST_RETRY_SECONDS:
            _log.warning("The disk cache cannot be written: %s. Chatcore will try again.", cause)
        self._put_off.update(self.unsaved)
        self.unsaved.clear()
        self.retry_at = self._clock() + self._retry_seconds
        self._retry_seconds = min(2 * self._retry_seconds, _LAST_RETRY_SECONDS)

    def _note_gone(self, digests: list[bytes] | None) -> None:
        for digest in digests or ():
            if node := self._tree.by_digest.get(digest):
                node.is_on_disk = False
                if node.block is None and node.host is None:
                    self._remove_node(node)
