"""A watched session across restarts, exits and a notebook's reruns."""

import argparse
import subprocess
import sys

import numpy as np
import pytest

import critlab
from critlab.runs.feed import Feed

INPUTS = np.random.default_rng(0).standard_normal((4, 6))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run.json"


def job(out, steps, layers=(np.tanh,), loss=1.0, **options):
    with critlab.watch(list(layers), INPUTS, out=out, resume=True, every=10, **options) as lab:
        for step in steps:
            lab.step(loss, step=step)
    return critlab.load(out)


def losses(session):
    return {each.first: each.mean for each in session.traces["loss"]}


@pytest.mark.parametrize("numbered", [True, False])
def test_a_job_that_restarts_continues_its_session(out, numbered):
    job(out, range(1, 21))
    session = job(out, range(21, 41) if numbered else [None] * 20)
    assert [each.step for each in session.snapshots] == [0, 10, 20, 30, 40]
    assert (list(losses(session)), session.status) == (list(range(1, 41)), "finished")


def test_a_restart_from_an_older_checkpoint_replaces_what_came_after_it(out):
    job(out, range(1, 36), loss=1.0)
    session = job(out, range(21, 31), loss=0.5)
    assert losses(session) == {step: 1.0 if step <= 20 else 0.5 for step in range(1, 31)}
    assert [each.step for each in session.snapshots] == [0, 10, 20, 30]
    assert "went back from step 35 to 20" in session.notes[-1]
    assert list(out.parent.iterdir()) == [out]


def test_a_restart_that_would_drop_most_of_a_session_keeps_a_copy(out):
    earlier = job(out, range(1, 41))
    assert list(losses(job(out, range(1, 6)))) == [1, 2, 3, 4, 5]
    assert critlab.load(out.with_name("run-2.json")).traces == earlier.traces


def test_a_count_that_starts_again_with_each_epoch_loses_nothing(out):
    assert len(losses(job(out, [*range(1, 16)] * 3))) == 45


def test_another_model_cannot_continue_a_session_and_leaves_it_whole(out):
    job(out, range(1, 6))
    before = out.read_bytes()
    with pytest.raises(critlab.InputError, match="cannot continue it"):
        job(out, range(6, 9), layers=(np.tanh, np.sin))
    assert (out.read_bytes(), list(out.parent.iterdir())) == (before, [out])


def test_config_is_stored_flat_and_a_change_is_noted(out):
    options = argparse.Namespace(depth=np.int64(3), adam={"betas": (0.9, 0.99)}, act=np.tanh)
    config = job(out, [1], config=options).config
    assert (config["depth"], config["adam.betas"], config["act"]) == (3, "(0.9, 0.99)", "tanh")
    assert "depth changed" in job(out, [2], config={"depth": 4}).notes[-1]
    with pytest.raises(critlab.InputError, match="must be a dict"):
        job(out, [3], config="deep")


def test_a_cell_that_is_run_again_ends_its_last_session_and_keeps_it(out):
    first = critlab.watch([np.tanh], INPUTS, out=out)
    first.step(1.0)
    with critlab.watch([np.tanh], INPUTS, out=out) as second:
        second.step(2.0)
    assert (critlab.load(out).status, losses(critlab.load(out))) == ("stopped", {1: 1.0})
    assert (second.path.name, losses(critlab.load(second.path))) == ("run-2.json", {1: 2.0})


@pytest.mark.parametrize(
    ("ending", "status"),
    [("1 / 0", "failed"), ("sys.exit(3)", "stopped"), ("os._exit(0)", "failed")],
)
def test_a_script_that_ends_badly_is_not_finished_and_can_be_resumed(out, ending, status):
    script = f"""
import os, sys, numpy as np, critlab
lab = critlab.watch([np.tanh], np.eye(4, 6), out={str(out)!r}, every=2)
for _ in range(4):
    lab.step(0.5)
{ending}
"""
    subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)
    assert critlab.load(out).status == status
    session = job(out, range(5, 7))
    assert ([each.step for each in session.snapshots], session.status) == ([0, 2, 4, 6], "finished")


def test_a_viewer_starts_over_when_the_run_goes_back(out):
    job(out, range(1, 31))
    with critlab.watch([np.tanh], INPUTS, out=out, resume=True, every=10) as lab:
        feed = Feed(out)
        feed.poll()
        lab.step(1.0, step=21)
        feed.poll()
        assert [each.step for each in feed.session.snapshots] == [0, 10, 20]
