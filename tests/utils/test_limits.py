"""Limits on threads and memory, as containers and batch systems set them."""

import os
import sys

import psutil
import pytest

from waveboost.utils import limits, threads

MIB = 2**20
VERSION_2 = "0::/job/step", "/ {} rw shared:9 - cgroup2 cgroup2 rw"
VERSION_1 = "3:cpu,memory:/box/job/step\n0::/", "/box {} rw - cgroup cgroup rw,cpu,memory"


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def build(version, files):
        files = {"cgroup": version[0], "mountinfo": "9 8 0:1 " + version[1].format(tmp_path), **files}
        (tmp_path / "job" / "step").mkdir(parents=True)
        for name, text in files.items():
            (tmp_path / name).write_text(f"{text}\n")

    def forget():
        limits._cgroups.cache_clear()
        limits._memory_limits.cache_clear()
        limits.cpu_quota.cache_clear()

    monkeypatch.setattr(limits, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    forget()
    yield build
    forget()


@pytest.mark.parametrize(
    ("version", "files", "cores"),
    [
        (VERSION_2, {"job/step/cpu.max": "max 100000"}, 8),
        (VERSION_2, {"job/step/cpu.max": "600000 100000", "job/cpu.max": "250000 100000"}, 3),
        (VERSION_2, {"cpu.max": "5000 100000"}, 1),
        (VERSION_2, {"cpu.max": "6400000 100000"}, 8),
        (VERSION_1, {"job/cpu.cfs_quota_us": 100000, "job/cpu.cfs_period_us": 50000}, 2),
        (VERSION_1, {"cpu.cfs_quota_us": -1, "cpu.cfs_period_us": 100000}, 8),
    ],
)
def test_threads_obey_the_tightest_quota(cgroups, version, files, cores):
    cgroups(version, files)
    assert (threads.thread_count(), threads.thread_count(12)) == (cores, 12)


@pytest.mark.parametrize(
    ("setting", "count"), [("3", 3), ("2,4", 2), ("99", 8), ("0", 8), ("", 8), ("many", 8)]
)
def test_only_default_threads_obey_omp_num_threads(cgroups, monkeypatch, setting, count):
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert (threads.thread_count(), threads.thread_count(5), threads.core_count()) == (count, 5, 8)


@pytest.mark.parametrize(
    ("version", "limit", "use", "cached"),
    [
        (VERSION_2, "memory.max", "memory.current", "inactive_file"),
        (VERSION_1, "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    ],
)
def test_a_cgroups_cached_files_count_as_free_memory(cgroups, version, limit, use, cached):
    files = {limit: 100 * MIB, use: 90 * MIB, "memory.stat": f"anon 5\n{cached} {30 * MIB}"}
    cgroups(version, {f"job/{name}": text for name, text in files.items()} | {f"job/step/{limit}": "max"})
    assert limits.free_memory() == 40 * MIB


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
def test_free_memory_obeys_ulimit():
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 200 * MIB, before[1]))
    try:
        free = limits.free_memory()
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)
    assert 100 * MIB < free < 300 * MIB
