"""What the system lets this process use, which in a container or a batch job is less than the machine has."""

import math
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

_PROCESS = Path("/proc/self")
_MEMORY_FILES = [
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
]
"""The limit, the use, and the prefix of the fields of `memory.stat`, in versions 2 and 1 of cgroups."""
_RECLAIMABLE = ("active_file", "inactive_file", "slab_reclaimable")


def _lines(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text(errors="replace").splitlines()
    return []


def _numbers(path: Path) -> list[int]:
    """Leaves out `max` and -1, which stand for no limit."""
    return [int(word) for line in _lines(path) for word in line.split() if word.isdigit()]


@cache
def _cgroups(controller: str) -> list[Path]:
    """The folders of the process's cgroup and of those around it, whose limits all hold."""
    memberships = [line.split(":", 2) for line in _lines(_PROCESS / "cgroup")]
    own = {name: PurePosixPath(path) for _, names, path in memberships for name in names.split(",")}
    folders = []
    for line in _lines(_PROCESS / "mountinfo"):
        _, _, _, root, mount, *_, kind, _, options = line.split(" ")
        is_version_1 = kind == "cgroup" and controller in options.split(",")
        if (is_version_1 or kind == "cgroup2") and (path := own.get(controller if is_version_1 else "")):
            inner = path.relative_to(root) if path.is_relative_to(root) else PurePosixPath()
            folders += [Path(mount, each) for each in (inner, *inner.parents)]
    return folders


@cache
def cpu_quota() -> int:
    """The cores whose time the process may use, rounded up. Without a quota, more than any machine has."""
    cores = sys.maxsize
    for folder in _cgroups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            match [number for name in names for number in _numbers(folder / name)]:
                case [quota, period]:
                    cores = min(cores, math.ceil(quota / period))
    return cores


def free_memory() -> int:
    """The bytes that the process can still take: of the machine's, its cgroups' and its `ulimit`s'."""
    machine = psutil.virtual_memory()
    return max(0, int(min([machine.available, *_left_in_cgroups(machine.total), *_left_under_ulimits()])))


@cache
def _memory_limits() -> list[tuple[Path, str, str, str]]:
    """Each folder that has a file for a limit, with the `_MEMORY_FILES` of its version."""
    choices = [(folder, *files) for folder in _cgroups("memory") for files in _MEMORY_FILES]
    return [choice for choice in choices if _lines(choice[0] / choice[1])]


def _left_in_cgroups(machine_bytes: int) -> list[int]:
    left = []
    for folder, limit_file, use_file, prefix in _memory_limits():
        if (limit := min(_numbers(folder / limit_file), default=machine_bytes)) < machine_bytes:
            counts = dict(line.split() for line in _lines(folder / "memory.stat"))
            reclaimable = sum(int(counts.get(prefix + name, 0)) for name in _RECLAIMABLE)
            left.append(limit - sum(_numbers(folder / use_file)) + reclaimable)
    return left


def _left_under_ulimits() -> list[int]:
    if sys.platform != "linux":
        return []
    import resource

    limits = {"vms": resource.RLIMIT_AS, "data": resource.RLIMIT_DATA}
    return [
        limit - getattr(psutil.Process().memory_info(), use)
        for use, kind in limits.items()
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY
    ]
