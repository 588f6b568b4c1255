import sys

import pytest

from chatcore import machine
from chatcore.sizes import parse_size


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000"}, 16),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "350000 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        (
            "3:cpu,cpuacct:/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            4,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 16),
    ],
)
def test_cores_follow_affinity_and_quota(cgroups, monkeypatch, membership, files, cores):
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    cgroups(membership, files)
    assert machine.allowed_cores() == cores


def test_memory_follows_the_cgroup(cgroups):
    cgroups("0::/a", {"a/memory.max": "1000000", "memory.max": "max"})
    assert machine.total_memory() == machine.available_memory() == 1_000_000


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def write(membership, files):
        for name, content in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content + "\n")

    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    return write


def test_sizes():
    sizes = {"72MB": 72_000_000, "1.5 gb": 1_500_000_000, "2GiB": 2**31, "4k": 4000, "0": 0}
    assert {text: parse_size(text) for text in sizes} == sizes
    for text in ("", "-1GB", "lots", "1,5GB"):
        with pytest.raises(ValueError, match="not a size"):
            parse_size(text)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
def test_memory_follows_a_limit_on_the_address_space(monkeypatch):
    limit = machine.psutil.Process().memory_info().vms + 50_000_000
    monkeypatch.setattr(machine.psutil.Process, "rlimit", lambda *_: (limit, limit))
    assert 0 < machine.available_memory() < 100_000_000
