"""A sweep's workers on machines with made-up cores and memory."""

import os
import signal
from contextlib import closing

import psutil
import pytest

from critlab import machine
from critlab.runs.feed import load
from critlab.runs.task import Result, Task
from critlab.sweeps import pool as pools
from critlab.sweeps.pool import LocalPool
from tests.run.small import config, names, wait_until

GB = 10**9


@pytest.fixture
def host(monkeypatch):
    for name in [name for name in os.environ if name.endswith("_NUM_THREADS")]:
        monkeypatch.delenv(name)

    def make(cores, memory):
        monkeypatch.setattr(machine, "cores", lambda: cores)
        monkeypatch.setattr(machine, "shared_memory", lambda: machine.Memory(int(memory), ""))

    return make


@pytest.fixture
def started(monkeypatch):
    """The environment of each worker, which is a stand-in that takes no room."""
    environments = []

    def spawn(module, stdout, env):
        environments.append(env)
        return psutil.Popen(["cat"], stdin=stdout, stdout=stdout)

    monkeypatch.setattr(pools, "spawn", spawn)
    return environments


@pytest.mark.parametrize(
    ("cores", "memory", "runs", "workers", "variable", "threads"),
    [
        (4, 64, 400, None, None, [1, 1, 1, 1]),
        (8, 64, 3, None, None, [2, 3, 3]),
        (8, 0.9, 400, None, None, [4, 4]),
        (8, 0.9, 400, 6, None, [4, 4]),
        (8, 0.1, 400, None, None, [8]),
        (2, 64, 400, 3, None, [1, 1, 1]),
        (8, 64, 2, None, "3", [3, 3]),
        (4, 64, 400, None, "4", [1, 1, 1, 1]),
    ],
)
def test_workers_fit_the_cores_the_memory_and_the_users_threads(
    host, started, monkeypatch, cores, memory, runs, workers, variable, threads
):
    host(cores, memory * GB)
    if variable:
        monkeypatch.setenv("NUMBA_NUM_THREADS", variable)
    with closing(LocalPool("cpu", runs, workers)) as pool:
        while pool.has_room:
            pool.start(Task({}, "run.json"))
    assert sorted(int(each["NUMBA_NUM_THREADS"]) for each in started) == threads


def test_a_large_run_waits_for_the_memory_that_others_were_promised(host, started, monkeypatch):
    host(4, 8 * GB)
    results = {"large": Result(needs_memory=3 * GB)}
    ending = {"large"}
    with closing(LocalPool("cpu", 4)) as pool:

        def running():
            return sorted(task.path for task in pool._working.values())

        def result(worker):
            return results.pop(worker.path, Result())

        def start(worker, task, start=pools.Worker.start):
            worker.path = task.path
            start(worker, task)

        def ready(workers, seconds):
            return [number for number, worker in workers.items() if worker.path in ending]

        monkeypatch.setattr(pools.Worker, "result", result)
        monkeypatch.setattr(pools.Worker, "start", start)
        monkeypatch.setattr("multiprocessing.connection.wait", ready)
        for name in ("a", "b", "c", "large"):
            pool.start(Task({}, name))
        assert pool.wait(0) == pool.wait(0) == []
        assert (running(), pool.has_room) == (["a", "b", "c"], False)
        assert pool.activity == "Memory has room for 2 runs at a time"
        ending = {"a"}
        assert [task.path for task, _ in pool.wait(0) + pool.wait(0)] == ["a"]
        assert (running(), pool.has_room) == (["b", "c", "large"], False)
    assert started[-1]["NUMBA_NUM_THREADS"] == "2"


def test_a_stop_drops_a_run_that_waits_for_memory(host, started, monkeypatch):
    host(2, 8 * GB)
    monkeypatch.setattr(pools.Worker, "result", lambda _: Result(needs_memory=5 * GB))
    with closing(LocalPool("cpu", 2)) as pool:
        pool.start(Task({}, "large"))
        wait_until(lambda: pool.wait(0.1) or pool.activity, seconds=20)
        assert pool.busy
        pool.stop(signal.SIGTERM)
        assert not pool.busy


def test_a_real_run_gets_a_larger_share_and_a_hopeless_one_is_refused(host, tmp_path, monkeypatch):
    host(40, 2 * GB)  # 50 MB each
    monkeypatch.setattr(pools, "_WORKER_BYTES", 1)

    brief = {"epochs": 1, "batch_size": 2048, "probe_every": 1}

    def result_of(pool, name, **options):
        pool.start(Task(config(**options).to_dict(), str(tmp_path / name)))
        ((_, result),) = wait_until(lambda: pool.wait(0.1))
        return result

    with closing(LocalPool("cpu", 40)) as pool:
        assert "GB is free" in result_of(pool, "hopeless.json", n_train=10**8, width=4096).problem
        assert pool._count == 40
        assert result_of(pool, "large.json", n_train=1_400_000, **brief) == Result()
        assert pool._count < 20
    assert load(tmp_path / "large.json").status == "finished"
    assert names(tmp_path) == ["large.json", "large.json.checkpoint.npz"]
