"""The cores, memory and folder that this process may really use."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import platformdirs
import psutil

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def default_data_dir() -> Path:
    return platformdirs.user_data_path("chatcore", appauthor=False)


def allowed_cores() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    for folder in _cgroup_folders("cpu"):
        quota = _numbers(folder, "cpu.max") or _numbers(
            folder, "cpu.cfs_quota_us", "cpu.cfs_period_us"
        )
        if quota:
            # Rounded down: threads that wait for each other stall whenever one is throttled.
            cores = min(cores, max(1, math.floor(quota[0] / quota[1])))
    return cores


def total_memory() -> int:
    limits = [psutil.virtual_memory().total]
    for folder in _cgroup_folders("memory"):
        limits += _numbers(folder, "memory.max") or _numbers(folder, "memory.limit_in_bytes")
    return min(limits)


def available_memory() -> int:
    limits = [psutil.virtual_memory().available, total_memory()]
    if sys.platform == "linux":  # `ulimit -v` counts the pool whole, written or not.
        process = psutil.Process()
        address_space, _ = process.rlimit(psutil.RLIMIT_AS)
        if address_space != psutil.RLIM_INFINITY:
            limits.append(max(0, address_space - process.memory_info().vms))
    return min(limits)


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """Our cgroup and its ancestors, in version 1 or 2. A limit on any of them binds."""
    for line in _read(_MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(group.lstrip("/"))
            for path in (relative, *relative.parents):
                yield _CGROUPS / controllers / path


def _numbers(folder: Path, *names: str) -> list[int]:
    """Empty where the files are missing or say "no limit", as `max` or -1."""
    words = " ".join(_read(folder / name) for name in names).split()
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
