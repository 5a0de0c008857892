"""Containers are simulated by the files that Linux shows within one."""

import math
import os
from types import SimpleNamespace

import psutil
import pytest

from reducer.commands import capacity
from reducer.workers import cgroups
from reducer.workers.process_tree import machine_bytes

GIB = 1 << 30
V2 = "30 25 0:26 / TOP rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """\
31 25 0:27 ROOT TOP/cpuset ro - cgroup cgroup rw,cpuset
32 25 0:28 ROOT TOP/cpu,cpuacct ro master:9 - cgroup cgroup rw,cpu,cpuacct
33 25 0:29 ROOT TOP/memory ro - cgroup cgroup rw,memory
34 25 0:30 / TOP/unified ro - cgroup2 cgroup2 rw"""
IN_V1 = "5:cpuset:/other\n4:cpu,cpuacct:/job/1\n3:memory:/job/1\n0::/"


def limits_v2(group):
    return {
        f"{group}cpu.max": "550000 100000",
        f"{group}memory.max": 4 * GIB,
        f"{group}memory.current": 3 * GIB,
        f"{group}memory.stat": f"anon {GIB}\nactive_file {GIB}\ninactive_file {GIB}",
    }


def limits_v1(group):
    return {
        f"cpu,cpuacct/{group}cpu.cfs_quota_us": 275000,
        f"cpu,cpuacct/{group}cpu.cfs_period_us": 50000,
        f"memory/{group}memory.limit_in_bytes": 4 * GIB,
        f"memory/{group}memory.usage_in_bytes": 3 * GIB,
        f"memory/{group}memory.stat": f"inactive_file 0\ntotal_inactive_file {2 * GIB}",
    }


NONE_V2 = {"job/1/cpu.max": "max 100000", "job/1/memory.max": "max", "job/1/memory.current": 5}
NONE_V1 = {
    "cpu,cpuacct/job/1/cpu.cfs_quota_us": -1,
    "cpu,cpuacct/job/1/cpu.cfs_period_us": 100000,
    "memory/job/1/memory.limit_in_bytes": 9223372036854771712,
}


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """On a machine with 64 cores and 256 GiB."""
    memory = SimpleNamespace(total=256 * GIB, available=200 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setattr(cgroups, "PROCESS", tmp_path)
    cgroups._groups.cache_clear()

    def enter(membership, mounts, files):
        top = tmp_path / "c groups"
        (tmp_path / "cgroup").write_text(f"{membership}\n")
        (tmp_path / "mountinfo").write_text(mounts.replace("TOP", str(top).replace(" ", r"\040")))
        for name, content in files.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(f"{content}\n")

    yield enter
    cgroups._groups.cache_clear()


@pytest.mark.parametrize(
    "container",
    [
        ("0::/", V2, limits_v2("")),
        ("0::/job/1", V2, limits_v2("job/") | NONE_V2),
        (IN_V1, V1.replace("ROOT", "/job/1"), limits_v1("")),
        (IN_V1, V1.replace("ROOT", "/"), limits_v1("job/") | NONE_V1),
    ],
    ids=["version 2", "version 2, on a parent", "version 1", "version 1, on a parent"],
)
def test_limits_bound_the_memory_cap_and_the_jobs(enter, monkeypatch, container):
    enter(*container)
    assert machine_bytes() == 4 * GIB
    assert [capacity.jobs_that_fit(each) for each in (1, GIB, 8 * GIB)] == [6, 3, 1]
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {3, 9})
    assert capacity.jobs_that_fit(1) == 2


@pytest.mark.parametrize(
    "container", [("0::/job/1", V2, NONE_V2), (IN_V1, V1.replace("ROOT", "/"), NONE_V1), None]
)
def test_without_limits_the_machine_counts(enter, container):
    if container:
        enter(*container)
    assert (machine_bytes(), cgroups.cores()) == (256 * GIB, math.inf)
    assert [capacity.jobs_that_fit(each) for each in (GIB, 10 * GIB)] == [64, 20]
