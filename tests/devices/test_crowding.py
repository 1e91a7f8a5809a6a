"""The choice of threads, on a made-up machine with a made-up clock."""

import pytest

from critlab.core.devices.cpu.crowding import Crowding


class Machine:
    """Threads that outnumber the free cores make a step three times as slow as on those cores."""

    def __init__(self, cores):
        self.cores, self.busy, self.now = cores, 0, 0.0
        self.crowding = Crowding(cores, lambda: self.now)

    def step(self, workers):
        self.workers, free = workers, max(1, self.cores - self.busy)
        seconds = 0.01 / workers if workers <= free else 0.03 / free
        self.now += seconds
        return seconds * workers * max(0, 1 - self.cores / (workers + self.busy))

    def steps_a_second(self, seconds, most=1000):
        start, steps = self.now, 0
        while self.now < start + seconds:
            self.crowding.run(self.step, most)
            steps += 1
        return steps / (self.now - start)


@pytest.mark.parametrize(("cores", "busy"), [(2, 1), (2, 5), (4, 1), (8, 4), (64, 3), (64, 40)])
def test_it_makes_way_for_busy_processes_and_comes_back(cores, busy):
    machine = Machine(cores)
    assert machine.steps_a_second(1) == pytest.approx(100 * cores)
    machine.busy = busy
    machine.steps_a_second(4)
    assert machine.steps_a_second(8) > 100 * max(1, cores - busy) / 1.15
    machine.busy = 0
    machine.steps_a_second(2.2)
    assert machine.steps_a_second(1) == pytest.approx(100 * cores)


def test_a_short_disturbance_is_soon_forgotten():
    machine = Machine(2)
    for _ in range(8):
        machine.busy = 1
        machine.steps_a_second(0.15)
        machine.busy = 0
        machine.steps_a_second(0.3)
        assert machine.steps_a_second(0.3) == pytest.approx(200)


def test_a_viewer_costs_no_thread():
    machine = Machine(2)
    for _ in range(50):
        machine.busy = 1
        machine.steps_a_second(0.02)
        machine.busy = 0
        assert machine.steps_a_second(0.08) == pytest.approx(200)


def test_work_with_few_tasks_is_not_taken_for_a_crowd():
    machine = Machine(16)
    assert machine.steps_a_second(1, most=3) == pytest.approx(300)
    assert machine.steps_a_second(0.01) == pytest.approx(1600)
