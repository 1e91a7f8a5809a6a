"""The CPU's threads: every task is done once, whoever is there to do it."""

import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from numba.core.compiler_lock import global_compiler_lock

from critlab.core.devices.cpu import training
from critlab.core.devices.cpu.crowding import Crowding
from critlab.core.devices.cpu.team import _ASLEEP, _LINE, Team
from critlab.core.devices.interface import LANES
from tests.run.small import wait_until


def fibonacci(team, tasks, rounds=15):
    """Each launch reads what all the tasks of the one before it wrote, cut in another way."""
    a, b = (np.ones(1000 * LANES, np.float32) for _ in range(2))
    launches = training.add_scaled.prepare(tasks, a, 1.0, b)[0]
    launches += training.add_scaled.prepare(tasks + 3, b, 1.0, a)[0]
    team.run(launches * rounds, tasks + 3)
    return set(b.tolist())


TERM = {2178309}  # the 32nd


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_every_task_is_done_once_and_before_the_next_launch(threads):
    team = Team(threads)
    for tasks in [1, 2, 5, 64, 1500] * 10:
        assert fibonacci(team, tasks) == TERM


def test_the_leader_does_the_share_of_helpers_that_get_no_core(monkeypatch):
    monkeypatch.setattr("critlab.core.devices.cpu.team._serve", lambda *_: None)
    assert fibonacci(Team(4), 64) == TERM


def test_a_limit_on_threads_costs_only_time(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert fibonacci(Team(4), 64) == TERM


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux shows the state of each thread")
def test_an_idle_helper_sleeps_until_a_launch_wakes_it_and_keeps_its_cores(monkeypatch):
    monkeypatch.setattr(Crowding, "_judge", lambda *_: None)
    team, before = Team(2), set(threading.enumerate())
    fibonacci(team, 8)
    [helper] = (psutil.Process(each.native_id) for each in set(threading.enumerate()) - before)
    sleeps = []
    for _ in range(4):
        wait_until(lambda: team._board[_ASLEEP + _LINE] and helper.status() == "sleeping")
        sleeps.append(helper.num_ctx_switches().voluntary)
        assert os.sched_getaffinity(helper.pid) == os.sched_getaffinity(0)
        assert fibonacci(team, 8) == TERM
    assert sleeps == sorted(set(sleeps))


def test_callers_on_several_threads_share_one_team():
    team = Team(3)
    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(lambda tasks: fibonacci(team, tasks), range(1, 41))) == [TERM] * 40


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_in_the_middle_of_a_launch_has_a_team_of_its_own():
    team, context = Team(2), multiprocessing.get_context("fork")
    fibonacci(team, 8)
    results = context.SimpleQueue()
    child = context.Process(target=lambda: results.put(fibonacci(team, 8)), daemon=True)
    with team._lock:
        child.start()
    child.join(30)
    assert child.exitcode == 0
    assert results.get() == TERM


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_while_another_thread_compiles_can_compile():
    compiling = threading.Event()

    def compile_slowly():
        with global_compiler_lock:
            compiling.set()
            time.sleep(0.1)

    threading.Thread(target=compile_slowly).start()
    compiling.wait()
    child = multiprocessing.get_context("fork").Process(
        target=global_compiler_lock.acquire, daemon=True
    )
    child.start()
    child.join(30)
    assert child.exitcode == 0
