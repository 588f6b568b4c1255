"""Disk space that is set aside, because deleting has to write before it frees anything."""

from __future__ import annotations

import contextlib
import os
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path

RESERVE_NAME = "reserve"
# SQLite lets its log grow to 4 MB before it copies the log into the database. Both must fit.
_USUAL_BYTES = 8 << 20
_CHUNK_BYTES = 64 << 10


class Reserve:
    def __init__(self, data_dir: Path) -> None:
        self._path = data_dir / RESERVE_NAME
        self._lock = threading.RLock()

    def fill(self, extra_bytes: int = 0) -> None:
        """Set aside the usual space and `extra_bytes`, or as much of that as the disk has."""
        with self._lock, contextlib.suppress(OSError):
            self._grow(
                min(_USUAL_BYTES, shutil.disk_usage(self._path.parent).total // 8) + extra_bytes
            )

    @contextlib.contextmanager
    def released(self) -> Iterator[None]:
        with self._lock:
            size = 0
            with contextlib.suppress(OSError):
                size = self._path.stat().st_size
                self._path.unlink()
            try:
                yield
            finally:
                with contextlib.suppress(OSError):
                    self._grow(size)

    def _grow(self, size: int) -> None:
        self._path.touch(mode=0o600)
        with self._path.open("ab", buffering=0) as file:
            while file.tell() < size:
                # A file system that compresses would set nothing aside for zeros.
                file.write(os.urandom(_CHUNK_BYTES))
