"""The disk tier: a file for each block, and an index of them that several processes can share.

Files change only under the index's write lock. Nothing is synced: a block that a crash leaves
short or damaged fails its checksum, and a damaged index is thrown away with all that it listed.
"""

from __future__ import annotations

import contextlib
import functools
import json
import logging
import os
import secrets
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

FORMAT_VERSION = 1
DISK_ERRORS = (OSError, sqlite3.Error)
_INDEX = f"index-{FORMAT_VERSION}.db"
# What the index itself is charged against the cap.
_INDEX_BYTES = 64 << 10
_ENTRY_BYTES = 1 << 10
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA synchronous = OFF;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS blocks (
    id INTEGER PRIMARY KEY AUTOINCREMENT, digest BLOB UNIQUE, parent BLOB, depth INTEGER,
    scope TEXT, tokens TEXT, tags TEXT, model BLOB, writer TEXT, size INTEGER, used REAL
);
CREATE INDEX IF NOT EXISTS by_parent ON blocks (parent);
CREATE INDEX IF NOT EXISTS by_age ON blocks (used, depth DESC, size);
"""
_log = logging.getLogger(__name__)

Payload = Callable[[], memoryview]


class Entry(NamedTuple):
    digest: bytes
    parent: bytes
    depth: int
    scope: str
    tokens: tuple[int, ...]
    tags: frozenset[str]


class Outcome(NamedTuple):
    num_saved: int  # From the start of the path
    gone: list[bytes]  # Evicted, or found missing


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
        """Removes a damaged index, files that a crash left unlisted, and what is over the cap."""
        with contextlib.suppress(sqlite3.DatabaseError):
            self.usage()  # Reads the whole index, and so discards it if it is damaged.
        with self._index() as index:
            listed = {
                self._path(digest) for (digest,) in index.execute("SELECT digest FROM blocks")
            }
            for path in set(self.folder.iterdir()) - listed:
                if path.suffix in (".kv", ".part"):
                    path.unlink(missing_ok=True)
            if self.capacity:
                self._evict(index, 0, keep=set(), gone=[])

    def discover(self) -> list[tuple[Entry, float]]:
        """What others have saved for this model since the last call, and when it was last used."""
        if not self.capacity:
            return []
        with self._index(writes=False) as index:
            rows = index.execute(
                "SELECT id, digest, parent, depth, scope, tokens, tags, used FROM blocks"
                " WHERE id > ? AND model = ? AND writer != ? ORDER BY +depth",
                (self._last_seen_id, self.fingerprint, self._writer),
            ).fetchall()
            (last_id,) = index.execute("SELECT MAX(id) FROM blocks").fetchone()
        self._last_seen_id = last_id or 0
        found = []
        for _, digest, parent, depth, scope, tokens, tags, used in rows:
            with contextlib.suppress(ValueError, TypeError):
                content = str(scope), tuple(_token(t) for t in json.loads(tokens)), _tag_set(tags)
                found.append((Entry(digest, parent, depth, *content), float(used)))
        return found

    def read(self, digest: bytes) -> memoryview | None:
        data = memoryview(bytearray(self._block_bytes + 4))
        try:
            with self._path(digest).open("rb") as file:
                is_whole = file.readinto(data) == len(data)
        except OSError:
            return None
        return data[:-4] if is_whole and data[-4:] == _checksum(digest, data[:-4]) else None

    def save(self, path: list[Entry], payloads: dict[bytes, Payload]) -> Outcome:
        """Saves as much of a path as it can, root first, and marks that as used."""
        gone: list[bytes] = []
        written: list[bytes] = []
        now, keep = time.time(), {entry.digest for entry in path}
        try:
            with self._index() as index:
                stored = self._stored_tags(index, keep)
                gone += keep - stored.keys() - payloads.keys()
                num_saved = 0
                for entry in path:
                    if entry.digest not in stored:
                        if entry.digest in gone or not self._evict(index, self._size, keep, gone):
                            break
                        if not self._write(entry.digest, payloads[entry.digest]()):
                            break
                        written.append(entry.digest)
                        self._insert(index, entry)
                    elif not entry.tags <= stored[entry.digest]:
                        self._set_tags(index, entry.digest, entry.tags | stored[entry.digest])
                    num_saved += 1
                index.execute(f"UPDATE blocks SET used = ? WHERE {_among(keep)}", (now, *keep))
        except DISK_ERRORS as error:
            self._unlink(written)
            _warn_once(f"The disk cache cannot be written: {error}")
            return Outcome(0, gone)
        return Outcome(num_saved, gone)

    def remove(self, digests: list[bytes]) -> list[bytes]:
        """Removes these blocks with all below them, and returns all that went."""
        with self._index() as index:
            return self._delete(index, digests)

    def forget(self, tags: list[str]) -> list[bytes]:
        """Removes the blocks, of any model, that only these tags used."""
        with self._index() as index:
            unused = []
            for digest, text in index.execute("SELECT digest, tags FROM blocks").fetchall():
                if not (remaining := _tag_set(text).difference(tags)):
                    unused.append(digest)
                elif remaining != _tag_set(text):
                    self._set_tags(index, digest, remaining)
            return self._delete(index, unused)

    def clear(self) -> None:
        with self._index() as index:
            self._delete(index, [row[0] for row in index.execute("SELECT digest FROM blocks")])
        self.tidy()

    def tags(self) -> set[str]:
        with self._index(writes=False) as index:
            rows = index.execute("SELECT DISTINCT tags FROM blocks")
            return {tag for (text,) in rows for tag in _tag_set(text)}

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
            with contextlib.closing(sqlite3.connect(path, timeout=30 if writes else 0.2)) as index:
                index.executescript(_SCHEMA)
                with index:
                    index.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                    yield index
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorname", "").startswith(
                ("SQLITE_CORRUPT", "SQLITE_NOTADB")
            ):
                for file in (*self.folder.glob("*.kv"), *self.folder.glob(f"{_INDEX}*")):
                    file.unlink(missing_ok=True)
            raise

    def _evict(
        self, index: sqlite3.Connection, num_bytes: int, keep: set[bytes], gone: list[bytes]
    ) -> bool:
        """Makes room under the cap: the least recently used first, and leaves before parents."""
        (used,) = index.execute("SELECT TOTAL(size) FROM blocks").fetchone()
        excess, victims = used + num_bytes + _INDEX_BYTES - self.capacity, []
        for digest, size in index.execute(
            "SELECT digest, size FROM blocks ORDER BY used, depth DESC"
        ):
            if excess <= 0:
                break
            if digest not in keep:
                victims.append(digest)
                excess -= size
        gone += self._delete(index, victims)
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

    def _stored_tags(
        self, index: sqlite3.Connection, digests: set[bytes]
    ) -> dict[bytes, frozenset[str]]:
        rows = index.execute(f"SELECT digest, tags FROM blocks WHERE {_among(digests)}", [*digests])
        return {digest: _tag_set(tags) for digest, tags in rows}

    def _insert(self, index: sqlite3.Connection, entry: Entry) -> None:
        content = entry.scope, json.dumps(entry.tokens), " ".join(entry.tags)
        index.execute(
            "INSERT INTO blocks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*entry[:3], *content, self.fingerprint, self._writer, self._size, time.time()),
        )

    def _set_tags(self, index: sqlite3.Connection, digest: bytes, tags: frozenset[str]) -> None:
        index.execute("UPDATE blocks SET tags = ? WHERE digest = ?", (" ".join(tags), digest))

    def _write(self, digest: bytes, data: memoryview) -> bool:
        part = self._path(digest).with_suffix(".part")
        try:
            with open(part, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(data)
                file.write(_checksum(digest, data))
            part.replace(self._path(digest))
        except OSError as error:
            part.unlink(missing_ok=True)
            _warn_once(f"The disk cache cannot be written: {error.strerror}")
            return False
        return True

    def _unlink(self, digests: Iterable[bytes]) -> None:
        for digest in digests:
            self._path(digest).unlink(missing_ok=True)

    def _path(self, digest: bytes) -> Path:
        return self.folder / f"{digest.hex()}.kv"


def _checksum(digest: bytes, data: memoryview) -> bytes:
    """It covers the name too, so a sound file in the wrong place is a miss."""
    return zlib.crc32(data, zlib.crc32(digest)).to_bytes(4, "little")


def _among(digests: set[bytes]) -> str:
    return f"digest IN ({', '.join('?' * len(digests))})"


def _tag_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _token(value: object) -> int:
    if not isinstance(value, int) or not 0 <= value < 2**32:
        raise ValueError(value)
    return value


@functools.cache
def _warn_once(message: str) -> None:
    _log.warning("%s. Answers are not affected, but may take longer to start.", message)
