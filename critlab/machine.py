"""The cores and the memory that this process may really use.

A container or a batch job sees all of its host's, and is killed or throttled if it takes them.
"""

import math
import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_PROC = Path("/proc/self")


class Memory(NamedTuple):
    free: int  # bytes
    limit: str  # whose limit leaves that much; empty for the machine's own

    def __str__(self) -> str:
        return f"{self.free / 1e9:,.1f} GB is free" + (f" under {self.limit}" if self.limit else "")


def cores() -> int:
    """The fewest that the affinity mask, a cgroup's quota and Slurm allow."""
    masked = hasattr(os, "sched_getaffinity")
    counts = [len(os.sched_getaffinity(0)) if masked else os.cpu_count() or 1, *_cgroup_cores()]
    if granted := _count("SLURM_CPUS_PER_TASK") or _count("SLURM_CPUS_ON_NODE"):
        counts.append(granted)
    return min(counts)


def threads(variable: str = "NUMBA_NUM_THREADS") -> int:
    """The most that one run should use: as many as the user asks for, or one for each core."""
    return _count(variable) or cores()


def free_memory() -> int:
    """The bytes that this process can still take."""
    return own_memory().free


def own_memory() -> Memory:
    """What this process can still take, and what limits that."""
    return min([shared_memory(), *_ulimit_memory()])


def shared_memory() -> Memory:
    """What this process and those that it starts can still take together."""
    machine = Memory(psutil.virtual_memory().available, "")
    return min([machine, *_cgroup_memory(), *_slurm_memory()])


def used_memory() -> int:
    return int(psutil.Process().memory_info().rss)


def _count(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else 0


def _left(limit: int, used: int, name: str) -> Memory:
    return Memory(max(0, limit - used), f"{name} of {limit / 1e9:,.1f} GB")


def _ulimit_memory() -> Iterator[Memory]:
    if not psutil.LINUX:  # macOS does not enforce these
        return
    used = psutil.Process().memory_info()
    for kind, size, flag in (
        (resource.RLIMIT_AS, used.vms, "-v"),
        (resource.RLIMIT_DATA, used.data, "-d"),
    ):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield _left(limit, size, f"a `ulimit {flag}`")


def _slurm_memory() -> Iterator[Memory]:
    """Where Slurm uses no cgroups, it polls a job's memory and kills it."""
    by_cpu = _count("SLURM_MEM_PER_CPU") * _count("SLURM_CPUS_ON_NODE")
    if megabytes := _count("SLURM_MEM_PER_NODE") or by_cpu:
        yield _left(megabytes << 20, used_memory(), "Slurm's limit")


def _cgroup_cores() -> Iterator[int]:
    for group in _cgroups("cpu"):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # v2, v1
            with suppress(OSError, ValueError):  # no such controller here, or "max"
                quota, period = (int(word) for file in files for word in _words(group / file))
                if quota > 0:
                    yield math.ceil(quota / period)


def _cgroup_memory() -> Iterator[Memory]:
    for group in _cgroups("memory"):
        with suppress(OSError):
            words = _words(group / "memory.stat")
            stat = dict(zip(words[::2], map(int, words[1::2]), strict=True))
            if "hierarchical_memory_limit" in stat:  # v1
                limits = [stat["hierarchical_memory_limit"]]
                usage, prefix = "memory.usage_in_bytes", "total_"
            else:  # past memory.high a process is not killed, but it barely runs
                values = _words(group / "memory.max") + _words(group / "memory.high")
                limits = [int(value) for value in values if value != "max"]
                usage, prefix = "memory.current", ""
            # Cached files count as used, but are dropped before anything is killed.
            cached = sum(stat.get(prefix + kind, 0) for kind in ("active_file", "inactive_file"))
            used = int(_words(group / usage)[0]) - cached
            yield from (_left(limit, used, "a cgroup's limit") for limit in limits)


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, whose limits bind it too."""
    try:
        lines = [line.split(":", 2) for line in _lines(_PROC / "cgroup")]
        mounts = [line.split(" ") for line in _lines(_PROC / "mountinfo")]
    except FileNotFoundError:
        return
    paths = {name: Path(path) for _, names, path in lines for name in names.split(",")}
    for _, _, _, root, mount, *_, kind, _, options in mounts:
        if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
            path = paths.get("" if kind == "cgroup2" else controller)
            # A container has only its own branch of the tree mounted.
            if path and path.is_relative_to(root):
                branch = path.relative_to(root)
                yield from (mount / group for group in (branch, *branch.parents))


def _lines(file: Path) -> list[str]:
    return [os.fsdecode(line) for line in file.read_bytes().splitlines()]


def _words(file: Path) -> list[str]:
    return file.read_text().split()
