"""What commands do to the disk tier without starting an engine."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path

from chatcore.engine.cache.disk import DISK_ERRORS, DiskCache, Usage
from chatcore.errors import ChatcoreError


def measure_disk_tier(folder: Path, clear: bool) -> Usage:
    """Return what the tier held before it was cleared."""
    if not folder.exists():
        return Usage(0, 0, 0, 0)
    disk = DiskCache(folder)
    try:
        disk.tidy()
        usage = disk.usage()
        if clear:
            disk.clear()
    except DISK_ERRORS as error:
        raise ChatcoreError(f"Cannot use the cache in {folder}: {error}.") from error
    return usage


def forget_on_disk(folder: Path, choose: Callable[[set[str]], list[str]]) -> None:
    """Forget the tags that `choose` picks from all. After a failure, the next start tries again."""
    disk = DiskCache(folder)
    with contextlib.suppress(*DISK_ERRORS):
        disk.tidy()
        disk.forget(choose(disk.tags()))
