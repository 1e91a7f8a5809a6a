import itertools

import pytest

from critlab.runs.schedule import Schedule


def measured(schedule):
    steps = [0]
    while steps[-1] < schedule.total_steps:
        steps.append(schedule.after(steps[-1]))
    return steps


def test_by_default_steps_double_through_the_first_epoch_and_then_each_epoch_counts():
    schedule = Schedule(40 * 157, 157, None)
    steps = measured(schedule)
    assert steps == [0, 1, 2, 4, 16, 64, *range(157, 6281, 157)]
    assert [step // 157 for step in steps if schedule.has_maps(step)] == [0, 1, 4, 16, 40]


def test_the_first_and_last_step_are_always_measured():
    assert measured(Schedule(25, 5, 10)) == [0, 10, 20, 25]
    assert measured(Schedule(25, 5, 1000)) == [0, 25]
    assert Schedule(0, 0, None).is_due(0)


def test_a_million_short_epochs_take_a_few_hundred_snapshots():
    steps = measured(Schedule(10**6, 1, None))
    assert steps[:65] == list(range(65))
    assert len(steps) < 600


@pytest.mark.parametrize("every", [None, 1, 7])
@pytest.mark.parametrize("per_epoch", [1, 3, 8])
def test_the_schedule_is_the_same_from_any_step_and_for_any_length(per_epoch, every):
    schedule = Schedule(200 * per_epoch, per_epoch, every)
    steps = measured(schedule)
    assert [step for step in range(steps[-1] + 1) if schedule.is_due(step)] == steps
    assert measured(Schedule(900 * per_epoch, per_epoch, every))[: len(steps) - 1] == steps[:-1]
    assert 3 <= sum(map(schedule.has_maps, steps)) <= 5


@pytest.mark.parametrize("steps_per_epoch", [1, 157, 5000])
def test_a_users_model_is_measured_seldom_but_never_left_for_long(steps_per_epoch):
    schedule, steps = Schedule(60_000, steps_per_epoch, None, sparse=True), [0]
    while steps[-1] < 60_000:
        steps.append(schedule.after(steps[-1]))
    assert steps == [step for step in range(60_001) if schedule.is_due(step)]
    assert len(steps) < 35 and max(b - a for a, b in itertools.pairwise(steps)) <= 5000
