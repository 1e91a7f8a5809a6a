"""Watching a training loop. The model is hand-written, so no framework is needed."""

import json
import subprocess
import sys
import time
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import critlab
from critlab.models.model import OwnModel
from critlab.runs import control
from critlab.runs.feed import Feed
from critlab.runs.pace import Pace
from critlab.runs.ranks import is_first_process

INPUTS = np.random.default_rng(0).standard_normal((4, 6))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run.json"


@pytest.fixture
def clock(monkeypatch):
    """Time passes only when a test says so."""
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


def test_its_session_has_tables_and_prints_briefly_while_it_trains(out):
    with critlab.watch([np.tanh], INPUTS, out=out) as lab:
        lab.step(1.0)
        assert list(lab.session.to_frame("layers")["step"]) == [0]
        assert repr(lab).startswith(f"<Watcher at {out}: <Session, running: healthy")
        assert critlab.readout(lab).startswith("Verdict: healthy")


def test_a_viewer_follows_the_weights_as_they_change(out):
    scale = np.ones(())
    with critlab.watch([lambda h: scale * h], INPUTS, every=2, out=out, steps_per_epoch=4) as lab:
        feed = Feed(out)
        for step in range(1, 6):
            scale += 1
            lab.step(loss=step, accuracy=step / 10)
        feed.poll()
        assert (feed.state, [s.step for s in feed.session.snapshots]) == ("running", [0, 2, 4])
    session = critlab.load(out)
    assert (session.status, session.verdict.phase) == ("finished", "chaotic")
    assert [s.chi[0] for s in session.snapshots] == pytest.approx([1, 9, 25, 36])
    assert [s.train_loss for s in session.snapshots] == [None, 1.5, 3.5, 5]
    assert [(s.epoch, s.accuracy) for s in session.snapshots[-2:]] == [(1, 0.4), (1.25, 0.5)]
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize("steps", [1000, 3000])
def test_left_to_itself_its_readings_take_under_2_percent(out, clock, monkeypatch, steps):
    def slow(self, maps, snapshot=OwnModel.snapshot):
        clock[0] += 10
        return snapshot(self, maps)

    monkeypatch.setattr(OwnModel, "snapshot", slow)
    with critlab.watch([np.tanh], INPUTS, out=out, probes=2) as lab:
        for _ in range(steps):
            clock[0] += 1
            lab.step()
    assert 1.008 < clock[0] / steps <= 1.02


def test_copies_in_case_a_step_is_the_last_take_little_of_a_long_run(clock):
    def copy():
        clock[0] += 0.1

    pace = Pace()
    for _ in range(1000):
        pace.copy_if_affordable(copy)
        clock[0] += 1
    assert clock[0] == pytest.approx(1002, abs=0.2)


def test_a_failing_probe_warns_once_and_later_ones_are_recorded(out):
    def fragile(h):
        if broken:
            raise RuntimeError("out of memory")
        return h

    broken = True
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with critlab.watch([fragile], INPUTS, every=1, out=out) as lab:
            for step in range(1, 6):
                broken = step in (1, 3, 4)
                lab.step(loss=1.0)
    assert len(caught) == 1 and "out of memory" in str(caught[0].message)
    assert [s.step for s in critlab.load(out).snapshots] == [2, 5]
    assert "out of memory" in critlab.load(out).notes[-1]


def test_a_loss_is_recorded_as_it_was_when_given(out, clock):
    reused = np.zeros(())
    with critlab.watch([np.tanh], INPUTS, every=4, out=out) as lab:
        for loss in (1, 2, 3, 6):
            reused[...] = loss
            lab.step(reused, steps=np.int64(1))
    assert critlab.load(out).snapshots[-1].train_loss == 3


def test_a_percentage_is_not_taken_for_an_accuracy(out):
    warned = pytest.warns(RuntimeWarning, match="from 0 to 1, not 87.5")
    with warned, critlab.watch([np.tanh], INPUTS, out=out) as lab:
        lab.step(test_loss=2, accuracy=87.5)
    last = critlab.load(out).snapshots[-1]
    assert (last.loss, last.accuracy) == (2, None)


def test_mistakes_are_refused_before_training_and_leave_nothing(out):
    for options, says in (({"layers": "conv"}, "No layer"), ({"every": 0}, "`every` must be")):
        with pytest.raises(critlab.InputError, match=says):
            critlab.watch([np.tanh], INPUTS, out=out, **options)
    assert not list(out.parent.iterdir())
    out.write_text("results")
    with pytest.raises(critlab.InputError, match="exists"):
        critlab.watch([np.tanh], INPUTS, out=out)
    assert out.read_text() == "results"


@pytest.mark.parametrize(
    ("error", "status"), [(ValueError, "failed"), (KeyboardInterrupt, "stopped")]
)
def test_the_loops_own_error_passes_through_and_the_session_is_kept(out, error, status):
    with pytest.raises(error), critlab.watch([np.tanh], INPUTS, out=out):
        raise error
    assert (critlab.load(out).status, len(critlab.load(out).snapshots)) == (status, 1)


def test_a_loss_that_ends_as_nan_is_divergence(out):
    with critlab.watch([np.tanh], INPUTS, out=out) as lab:
        lab.step(np.nan)
    assert critlab.load(out).status == "diverged"


def test_stop_ends_the_watching_and_tells_the_loop(out):
    with critlab.watch([np.tanh], INPUTS, every=1, out=out) as lab:
        control.stop(out)
        lab.step()
        lab.step()
    assert lab.stopped
    assert (critlab.load(out).status, len(critlab.load(out).snapshots)) == ("stopped", 1)


CLUSTER = {"chief": ["a:1"], "worker": ["b:1"]}


@pytest.mark.parametrize(
    ("variable", "value", "writes"),
    [
        ("RANK", "0", True),
        ("RANK", "1", True),
        ("SLURM_PROCID", "3", True),
        ("OMPI_COMM_WORLD_RANK", "2", True),
        ("PMI_RANK", "2", True),
        (
            "TF_CONFIG",
            json.dumps({"cluster": CLUSTER, "task": {"type": "chief", "index": 0}}),
            True,
        ),
        (
            "TF_CONFIG",
            json.dumps({"cluster": CLUSTER, "task": {"type": "worker", "index": 0}}),
            False,
        ),
    ],
)
def test_independent_tasks_all_write_and_a_cluster_once(out, monkeypatch, variable, value, writes):
    monkeypatch.setenv(variable, value)
    with critlab.watch([np.tanh], INPUTS, every=1, out=out) as lab:
        lab.step(loss=1.0)
    assert bool(list(out.parent.iterdir())) == writes


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("module", ["mpi4py.MPI", "horovod.torch"])
def test_an_mpi_job_writes_once(out, monkeypatch, module, rank):
    library = SimpleNamespace(
        Is_initialized=lambda: True,
        Is_finalized=lambda: False,
        COMM_WORLD=SimpleNamespace(Get_rank=lambda: rank),
        is_initialized=lambda: True,
        rank=lambda: rank,
    )
    monkeypatch.setitem(sys.modules, module, library)
    critlab.watch([np.tanh], INPUTS, out=out).close()
    assert out.exists() == (rank == 0)


@pytest.mark.parametrize("is_chief", [True, False])
def test_a_keras_model_of_several_workers_follows_its_strategy(is_chief):
    extended = SimpleNamespace(should_checkpoint=is_chief)
    strategy = SimpleNamespace(cluster_resolver=object(), extended=extended)
    assert is_first_process(SimpleNamespace(distribute_strategy=strategy)) == is_chief


def test_two_lines_are_enough_and_import_no_framework(out):
    script = f"""
import os, sys, numpy as np, critlab
lab = critlab.watch([np.tanh], np.ones((2, 3)), out={str(out)!r})
if not os.fork():
    sys.exit()  # which must not end its parent's session
os.wait()
assert critlab.load(lab.path).status == "running"
for _ in range(3):
    lab.step(0.5)
assert not {{"torch", "keras", "textual"}} & set(sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert f"critlab attach {out}" in done.stderr
    session = critlab.load(out)
    assert (session.status, [s.step for s in session.snapshots]) == ("finished", [0, 3])


def test_a_viewer_learns_of_the_first_loss_and_a_nan_before_any_snapshot_does(out, clock):
    with critlab.watch([np.tanh], INPUTS, every=100, out=out) as lab:
        feed = Feed(out)
        for loss in (3.0, 2.0, np.nan, np.inf):
            clock[0] += 1
            lab.step(loss)
        feed.poll()
        assert (feed.session.first_loss, feed.session.diverged_at) == (3, 3)
        for loss in range(30):
            lab.step(loss)
    session = critlab.load(out)
    assert (session.status, session.diverged_at) == ("finished", 3)
    assert session.snapshots[-1].last_loss == np.mean(range(10, 30))
