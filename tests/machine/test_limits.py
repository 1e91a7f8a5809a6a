import os
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from critlab import machine
from critlab.data.memory import require_memory
from critlab.errors import InputError
from tests.run.small import run

GB = 10**9
V1_UNLIMITED = 9223372036854771712


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A host with 128 cores and 500 GB free, and a function that writes its /proc and /sys."""
    monkeypatch.setattr(machine, "_PROC", tmp_path / "proc")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(128), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=500 * GB))
    for variable in list(os.environ):
        if variable.startswith("SLURM_") or variable.endswith("_NUM_THREADS"):
            monkeypatch.delenv(variable)

    def write(groups, mounts, files):
        lines = [
            f"3{n} 23 0:29 {root} {tmp_path / folder} rw shared:9 - {kind} {kind} rw,{options}"
            for n, (root, folder, kind, options) in enumerate(mounts)
        ]
        files |= {"proc/cgroup": "\n".join(groups), "proc/mountinfo": "\n".join(lines)}
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


def v2(folder, *, cpu="max", most="max", high="max", used=0, cached=0):
    stat = f"anon 5\nactive_file {cached // 4}\ninactive_file {cached * 3 // 4}"
    return {
        f"{folder}/cpu.max": f"{cpu} 100000",
        f"{folder}/memory.max": most,
        f"{folder}/memory.high": high,
        f"{folder}/memory.current": used,
        f"{folder}/memory.stat": stat,
    }


def v1(folder, *, most=V1_UNLIMITED, used=0, cached=0):
    stat = f"inactive_file 7\nhierarchical_memory_limit {most}\ntotal_inactive_file {cached}"
    return {f"{folder}/memory.usage_in_bytes": used, f"{folder}/memory.stat": stat}


def quota(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": 100000}


UNIFIED = [("/", "sys", "cgroup2", "nsdelegate")]
TREES = {
    "v2, in a container": (
        ["0::/"],
        UNIFIED,
        v2("sys", cpu=400000, most=8 * GB, used=7 * GB, cached=4 * GB),
        (4, 5 * GB),
    ),
    "v2, limited above its own group": (
        ["0::/job/step/task"],
        UNIFIED,
        {"sys/memory.stat": "anon 1"}
        | v2("sys/job", most=16 * GB, used=13 * GB)
        | v2("sys/job/step", cpu=250000, most=8 * GB, used=GB)
        | v2("sys/job/step/task", used=GB),
        (3, 3 * GB),
    ),
    "v2, throttled": (["0::/user"], UNIFIED, v2("sys/user", high=2 * GB), (128, 2 * GB)),
    "v2, over its limit": (["0::/"], UNIFIED, v2("sys", cpu=1000, high=5, used=9), (1, 0)),
    "v2, unlimited": (["0::/user"], UNIFIED, v2("sys/user", used=GB), (128, 500 * GB)),
    "v1, with only its own branch mounted": (
        ["4:memory:/docker/a:b", "2:cpu,cpuacct:/docker/a:b", "0::/"],
        [
            ("/docker/a:b", "sys/cpu", "cgroup", "cpu,cpuacct"),
            ("/docker/a:b", "sys/memory", "cgroup", "memory"),
            ("/", "sys/unified", "cgroup2", "nsdelegate"),
        ],
        quota("sys/cpu", 200000) | v1("sys/memory", most=4 * GB, used=3 * GB, cached=GB),
        (2, 2 * GB),
    ),
    "v1, with a sibling that uses most": (
        ["4:memory:/job/step", "2:cpu:/job/step"],
        [("/", "sys/cpu", "cgroup", "cpu"), ("/", "sys/memory", "cgroup", "memory")],
        quota("sys/cpu/job", 600000)
        | quota("sys/cpu/job/step", -1)
        | v1("sys/memory", used=400 * GB)
        | v1("sys/memory/job", most=10 * GB, used=9 * GB)
        | v1("sys/memory/job/step", most=10 * GB, used=GB),
        (6, GB),
    ),
    "another's branch": (
        ["0::/mine"],
        [("/theirs", "sys", "cgroup2", "nsdelegate")],
        v2("sys", cpu=100000, most=GB),
        (128, 500 * GB),
    ),
}


@pytest.mark.parametrize("name", TREES)
def test_cgroups_limit_cores_and_memory(host, name):
    *tree, expected = TREES[name]
    host(*tree)
    assert (machine.cores(), machine.free_memory()) == expected


def test_a_system_with_no_proc_has_only_its_own_limits(host):
    assert (machine.cores(), machine.own_memory()) == (128, (500 * GB, ""))


@pytest.mark.parametrize(
    ("variables", "cores", "megabytes"),
    [
        ({"CPUS_ON_NODE": "8", "CPUS_PER_TASK": "4", "MEM_PER_NODE": "6000"}, 4, 6000),
        ({"CPUS_ON_NODE": "8", "MEM_PER_CPU": "1000"}, 8, 8000),
        ({"CPUS_ON_NODE": "256", "MEM_PER_NODE": "0"}, 128, None),  # --mem=0 is the whole node
    ],
)
def test_slurm_limits_cores_and_memory(host, monkeypatch, variables, cores, megabytes):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    resident = psutil.Process().memory_info().rss
    expected = (megabytes << 20) - resident if megabytes else 500 * GB
    assert machine.cores() == cores
    assert machine.free_memory() == pytest.approx(expected, abs=10**7)


def test_threads_are_the_users_choice_or_else_the_cores(host, monkeypatch):
    host(*TREES["v2, in a container"][:3])
    assert machine.threads() == 4
    monkeypatch.setenv("NUMBA_NUM_THREADS", "6")
    assert machine.threads() == 6


def test_a_refusal_names_the_limit(host):
    host(*TREES["v2, in a container"][:3])
    require_memory(49 * GB // 10, "This", "Do less.")
    with pytest.raises(InputError) as refusal:
        require_memory(5 * GB, "This", "Do less.")
    assert str(refusal.value) == (
        "This needs 5.1 GB of memory, and 5.0 GB is free under a cgroup's limit of 8.0 GB. Do less."
    )


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces these limits")
@pytest.mark.parametrize("flag", ["-v", "-d"])
def test_what_is_free_under_a_ulimit_can_be_taken_and_no_more(flag):
    program = """
import mmap
from critlab.machine import free_memory
free = free_memory()
for size in (free - 10**7, free + 10**7):
    try:
        mmap.mmap(-1, size, mmap.MAP_PRIVATE).close()
        print("taken")
    except OSError:
        print("denied")
"""
    shell = ["sh", "-c", f'ulimit {flag} 300000 && exec "$0" -c "$1"', sys.executable, program]
    assert subprocess.check_output(shell, text=True).split() == ["taken", "denied"]


def test_no_threads_at_all_are_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "0")
    with pytest.raises(InputError, match="NUMBA_NUM_THREADS must be 1 or more"):
        run(tmp_path / "run.json")
    assert not any(tmp_path.iterdir())
