"""The disk tier: a file for each block, and an index of them that several processes can share.

Files change only under the index's write lock. Nothing is synced: a block that a crash leaves
short or damaged fails its checksum, and a damaged index is thrown away with all that it listed.
"""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import shutil
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

FORMAT_VERSION = 2
DISK_ERRORS = (OSError, sqlite3.Error)
_INDEX = f"index-{FORMAT_VERSION}.db"
# What the index itself is charged against the cap.
_INDEX_BYTES = 64 << 10
_ENTRY_BYTES = 1 << 10
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS blocks (
    id INTEGER PRIMARY KEY AUTOINCREMENT, digest BLOB UNIQUE, parent BLOB, depth INTEGER,
    scope TEXT, tokens TEXT, used REAL, model BLOB, writer TEXT, size INTEGER
);
CREATE INDEX IF NOT EXISTS by_parent ON blocks (parent);
CREATE INDEX IF NOT EXISTS by_age ON blocks (used, depth DESC, size);
CREATE TABLE IF NOT EXISTS tags (block INTEGER, tag TEXT, PRIMARY KEY (block, tag)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_tag ON tags (tag);
-- A running total, so that saving a block costs the same however many there are.
CREATE TABLE IF NOT EXISTS total AS SELECT 0 AS size;
CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON blocks BEGIN
    UPDATE total SET size = size + new.size;
END;
CREATE TRIGGER IF NOT EXISTS removed AFTER DELETE ON blocks BEGIN
    UPDATE total SET size = size - old.size;
    DELETE FROM tags WHERE block = old.id;
END;
COMMIT;
"""
# The cache leaves this much of a disk free, or an eighth of a small one, for chats and documents.
_SPARE_BYTES = 200_000_000
_LOCK_SECONDS = 3.0
# Any other error means that the index is damaged.
_OUTSIDE_CAUSES = ("BUSY", "LOCKED", "FULL", "IOERR", "READONLY", "CANTOPEN", "PERM", "NOMEM")


class Entry(NamedTuple):
    digest: bytes
    parent: bytes
    depth: int
    scope: str
    tokens: tuple[int, ...]
    tags: frozenset[str]  # Saving adds these to those that the block has.
    last_used: float


class Outcome(NamedTuple):
    num_saved: int  # From the start of the path
    gone: list[bytes]  # Evicted, or found missing
    error: str = ""  # Empty where only the cap stood in the way


class Usage(NamedTuple):
    num_models: int
    num_blocks: int
    num_tokens: int
    num_bytes: int


class DiskCache:
    """With no capacity it neither reads nor writes blocks, but still forgets and clears them."""

    def __init__(
        self, folder: Path, capacity: int = 0, fingerprint: bytes = b"", block_bytes: int = 0
    ) -> None:
        self.folder = folder
        self.capacity = capacity
        self.fingerprint = fingerprint
        self._block_bytes = block_bytes
        self._writer = secrets.token_hex(8)
        self._last_seen_id = 0

    def tidy(self) -> None:
        """Removes a damaged or outdated index, unlisted files, and what is over the cap."""
        with contextlib.suppress(sqlite3.DatabaseError), self._index(writes=False) as index:
            if index.execute("PRAGMA integrity_check").fetchone() != ("ok",):
                raise sqlite3.DatabaseError("the index is damaged")
        with self._index() as index:
            listed = {
                self._path(digest) for (digest,) in index.execute("SELECT digest FROM blocks")
            }
            for path in set(self.folder.iterdir()) - listed:
                is_old_index = path.name.startswith("index-") and not path.name.startswith(_INDEX)
                if path.suffix in (".kv", ".part") or is_old_index:
                    path.unlink(missing_ok=True)
            index.execute("UPDATE total SET size = (SELECT TOTAL(size) FROM blocks)")
            if self.capacity:
                self._evict(index, 0, time.time(), keep=set(), gone=[])

    def discover(self) -> list[Entry]:
        """What others have saved for this model since the last call, parents first."""
        if not self.capacity:
            return []
        with self._index(writes=False) as index:
            rows = index.execute(
                "SELECT digest, parent, depth, scope, tokens, used,"
                " (SELECT group_concat(tag, ' ') FROM tags WHERE block = id) FROM blocks"
                " WHERE id > ? AND model = ? AND writer != ? ORDER BY +depth",
                (self._last_seen_id, self.fingerprint, self._writer),
            )
            found = [
                Entry(
                    digest, parent, depth, str(scope), _tokens(tokens), _tag_set(tags), float(used)
                )
                for digest, parent, depth, scope, tokens, used, tags in rows
            ]
            (last_id,) = index.execute("SELECT MAX(id) FROM blocks").fetchone()
        self._last_seen_id = last_id or 0
        return found

    def read(self, digest: bytes) -> memoryview | None:
        data = memoryview(bytearray(self._block_bytes + 4))
        try:
            with self._path(digest).open("rb") as file:
                is_whole = file.readinto(data) == len(data)
        except OSError:
            return None
        return data[:-4] if is_whole and data[-4:] == _checksum(digest, data[:-4]) else None

    def save(self, path: list[Entry], payloads: dict[bytes, memoryview]) -> Outcome:
        """Saves as much of a path as it can, root first, and records when that was used."""
        gone: list[bytes] = []
        written: list[bytes] = []
        keep, num_saved, failure = {entry.digest for entry in path}, 0, ""
        try:
            with self._index() as index:
                stored = self._stored_ids(index, keep)
                gone += keep - stored.keys() - payloads.keys()
                for entry in path:
                    if entry.digest in stored:
                        self._update(index, entry, stored[entry.digest])
                    elif (
                        entry.digest in gone
                        or not self._evict(index, self._size, entry.last_used, keep, gone)
                        or (failure := self._write(entry.digest, payloads[entry.digest]))
                    ):
                        break
                    else:
                        written.append(entry.digest)
                        self._insert(index, entry)
                    num_saved += 1
        except DISK_ERRORS as error:
            self._unlink(written)
            return Outcome(0, gone, str(error))
        return Outcome(num_saved, gone, failure)

    def remove(self, digests: list[bytes]) -> list[bytes]:
        """Removes these blocks with all below them, and returns all that went."""
        with self._index() as index:
            return self._delete(index, digests)

    def forget(self, tags: list[str]) -> list[bytes]:
        """Removes the blocks, of any model, that only these tags used."""
        with self._index() as index:
            given = {"tags": json.dumps(tags)}
            is_given = "IN (SELECT value FROM json_each(:tags))"
            unused = index.execute(
                f"SELECT digest FROM blocks WHERE id IN (SELECT block FROM tags WHERE tag {is_given})"
                f" AND NOT EXISTS (SELECT 1 FROM tags WHERE block = id AND tag NOT {is_given})",
                given,
            )
            gone = self._delete(index, [digest for (digest,) in unused])
            index.execute(f"DELETE FROM tags WHERE tag {is_given}", given)
            return gone

    def clear(self) -> None:
        with self._index() as index:
            self._delete(index, [row[0] for row in index.execute("SELECT digest FROM blocks")])
        self.tidy()

    def tags(self) -> set[str]:
        with self._index(writes=False) as index:
            return {str(tag) for (tag,) in index.execute("SELECT DISTINCT tag FROM tags")}

    def usage(self) -> Usage:
        with self._index(writes=False) as index:
            totals = index.execute(
                "SELECT COUNT(DISTINCT model), COUNT(*), SUM(json_array_length(tokens)), SUM(size)"
                " FROM blocks"
            ).fetchone()
        return Usage(*(total or 0 for total in totals))

    @property
    def _size(self) -> int:
        return self._block_bytes + _ENTRY_BYTES

    @contextlib.contextmanager
    def _index(self, writes: bool = True) -> Iterator[sqlite3.Connection]:
        """One transaction on a new connection, so that the folder may be deleted at any time."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.folder / _INDEX
        if not path.exists():
            path.touch(mode=0o600)
        try:
            with contextlib.closing(sqlite3.connect(path, timeout=_LOCK_SECONDS)) as index:
                index.executescript("PRAGMA synchronous = OFF; PRAGMA secure_delete = ON")
                if index.execute("PRAGMA schema_version").fetchone() == (0,):
                    index.executescript(_SCHEMA)
                with index:
                    index.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                    yield index
        except (sqlite3.Error, ValueError, TypeError, AttributeError) as error:
            name = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
            if not name.startswith(_OUTSIDE_CAUSES):
                for file in (*self.folder.glob("*.kv"), *self.folder.glob(f"{_INDEX}*")):
                    file.unlink(missing_ok=True)
            raise sqlite3.DatabaseError(str(error)) from error

    def _evict(
        self,
        index: sqlite3.Connection,
        size: int,
        last_used: float,
        keep: set[bytes],
        gone: list[bytes],
    ) -> bool:
        """Makes room under the cap, from blocks used earlier: the oldest first, leaves first."""
        (total,) = index.execute("SELECT size FROM total").fetchone()
        excess, victims = total + size + _INDEX_BYTES - self.capacity, dict[bytes, None]()
        # A time in the future is from before the clock was set back. One query for both would sort.
        for condition, moment in (("used <= ?", last_used), ("used > ?", time.time())):
            query = f"SELECT digest, size FROM blocks WHERE {condition} ORDER BY used, depth DESC"
            for digest, victim_size in index.execute(query, (moment,)):
                if excess <= 0:
                    break
                if digest not in keep and digest not in victims:
                    victims[digest] = None
                    excess -= victim_size
        gone += self._delete(index, list(victims))
        return excess <= 0

    def _delete(self, index: sqlite3.Connection, digests: list[bytes]) -> list[bytes]:
        doomed, seen = list(digests), set(digests)
        for digest in doomed:
            children = index.execute("SELECT digest FROM blocks WHERE parent = ?", (digest,))
            unseen = [child for (child,) in children if child not in seen]
            doomed += unseen
            seen.update(unseen)
        self._unlink(doomed)  # First, since on a full disk the index needs the room.
        index.executemany("DELETE FROM blocks WHERE digest = ?", [(digest,) for digest in doomed])
        return doomed

    def _stored_ids(self, index: sqlite3.Connection, digests: set[bytes]) -> dict[bytes, int]:
        places = ", ".join("?" * len(digests))
        query = f"SELECT digest, id FROM blocks WHERE digest IN ({places})"
        return dict(index.execute(query, [*digests]))

    def _insert(self, index: sqlite3.Connection, entry: Entry) -> None:
        content = json.dumps(entry.tokens), entry.last_used
        added = index.execute(
            "INSERT INTO blocks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*entry[:4], *content, self.fingerprint, self._writer, self._size),
        )
        _add_tags(index, added.lastrowid, entry.tags)

    def _update(self, index: sqlite3.Connection, entry: Entry, block_id: int) -> None:
        index.execute(
            "UPDATE blocks SET used = :used WHERE id = :id AND used < :used",
            {"used": entry.last_used, "id": block_id},
        )
        _add_tags(index, block_id, entry.tags)

    def _write(self, digest: bytes, data: memoryview) -> str:
        """Returns the cause of a failure."""
        space = shutil.disk_usage(self.folder)
        if space.free - len(data) < min(_SPARE_BYTES, space.total // 8):
            return "the disk is nearly full"
        part = self._path(digest).with_suffix(".part")
        try:
            with open(part, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(data)
                file.write(_checksum(digest, data))
            part.replace(self._path(digest))
        except OSError as error:
            part.unlink(missing_ok=True)
            return error.strerror or str(error)
        return ""

    def _unlink(self, digests: Iterable[bytes]) -> None:
        for digest in digests:
            self._path(digest).unlink(missing_ok=True)

    def _path(self, digest: bytes) -> Path:
        return self.folder / f"{digest.hex()}.kv"


def _checksum(digest: bytes, data: memoryview) -> bytes:
    """It covers the name too, so a sound file in the wrong place is a miss."""
    return zlib.crc32(data, zlib.crc32(digest)).to_bytes(4, "little")


def _add_tags(index: sqlite3.Connection, block_id: int | None, tags: frozenset[str]) -> None:
    index.executemany("INSERT OR IGNORE INTO tags VALUES (?, ?)", [(block_id, tag) for tag in tags])


def _tag_set(text: str | None) -> frozenset[str]:
    return frozenset((text or "").split())


def _tokens(text: str) -> tuple[int, ...]:
    tokens = tuple(json.loads(text))
    if not all(isinstance(token, int) and 0 <= token < 2**32 for token in tokens):
        raise ValueError("the index is damaged")
    return tokens
