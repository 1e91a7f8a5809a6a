"""The CPU's threads: every task is done once, whoever is there to do it."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from critlab.core.devices.cpu import training
from critlab.core.devices.cpu.team import Team
from critlab.core.devices.interface import LANES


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
    starved = threading.Event()
    monkeypatch.setattr(Team, "_serve", lambda *_: starved.wait())
    assert fibonacci(Team(4), 64) == TERM
    starved.set()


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
