import errno
import json
import os
import pkgutil
import shutil
import signal

import numba
import numpy as np
import pytest

import critlab
from critlab.errors import CritlabError, InputError
from critlab.runs import control, training
from critlab.runs.catalogue import list_sessions
from critlab.runs.checkpoint import read_checkpoint
from critlab.runs.experiment import Experiment
from critlab.runs.feed import load
from critlab.runs.recorder import Recorder
from critlab.session.storage import is_session
from tests.run.small import FILES, SMALL, at_step, config, names, outcome, resume, run
from tests.session.recording import steps

DIVERGING = {"norm": "none", "optimizer": "sgd", "lr": 1e4, "activation": "linear"}


def test_a_finished_run_leaves_its_session_and_checkpoint(path):
    session = run(path)
    assert (session.status, steps(session)) == ("finished", [0, 1, 2, 4, 5, 10, 15])
    assert [snapshot.epoch for snapshot in session.snapshots[-3:]] == [1, 2, 3]
    assert load(path) == session
    assert read_checkpoint(path).step == 15
    assert names(path.parent) == FILES


def test_compiling_is_announced_until_training_goes_on(path, monkeypatch):
    train = Experiment.train

    def compiling(self, count):
        if self.step == 5:
            numba.njit(lambda: 0)()
        return train(self, count)

    monkeypatch.setattr(Experiment, "train", compiling)
    said = []
    run(path, lambda progress: said.append(progress.activity))
    assert any(activity.startswith("Compiling kernels") for activity in said)
    assert said[-1] == ""


def test_train_loss_is_the_mean_since_the_last_snapshot(path):
    losses = Experiment(config(), print).train(15).astype(float)
    recorded = [snapshot.train_loss for snapshot in run(path, probe_every=6).snapshots]
    assert recorded[0] is None
    assert recorded[1:] == pytest.approx([part.mean() for part in np.split(losses, [6, 12])])


def test_a_run_in_memory_is_the_same_and_writes_nothing(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    session = training.train(config(), Recorder())
    assert names(path.parent) == []
    assert all(entry.example for entry in list_sessions())
    assert [s.chi for s in session.snapshots] == [s.chi for s in run(path).snapshots]


def test_divergence_is_a_result_at_a_step_that_bursts_do_not_move(path, tmp_path_factory, request):
    session = run(path, probe_every=100, **DIVERGING)
    losses = Experiment(config(**DIVERGING), print).train(15)
    first = int(np.flatnonzero(~np.isfinite(losses))[0]) + 1
    assert (session.status, steps(session)) == ("diverged", [0, first])
    assert f"step {first}" in session.message
    assert load(path).diverged_at == first
    assert json.loads(path.read_text(), parse_constant=pytest.fail)["verdict"]["phase"]
    with pytest.raises(InputError, match="diverged"):
        resume(path)
    request.getfixturevalue("restless")
    assert steps(training.train(config(**DIVERGING), Recorder()))[-1] == first


def test_an_overflow_with_no_training_is_a_finished_run(path):
    session = run(path, epochs=0, norm="none", depth=30, sigma_w2=1e6)
    assert (session.status, session.verdict.phase) == ("finished", "chaotic")


def test_a_stopped_run_resumes_bit_for_bit(path, unbroken, restless):
    stopped = run(path, at_step(7, lambda: control.stop(path)))
    assert (stopped.status, read_checkpoint(path).step) == ("stopped", 7)
    resume(path)
    assert outcome(path) == unbroken()


@pytest.mark.parametrize("epochs", [0, 1])
def test_a_finished_run_is_extended_to_where_a_longer_one_ends(path, unbroken, epochs):
    run(path, epochs=epochs)
    before = outcome(path)
    resume(path)
    assert outcome(path) == before
    assert resume(path, epochs=3).config["epochs"] == 3
    assert outcome(path) == unbroken()
    with pytest.raises(InputError, match="at epoch 3 already"):
        resume(path, epochs=2)


def test_a_run_resumes_when_its_weights_file_is_gone(path, unbroken):
    state = Experiment(config(seed=5), print).state()
    weights = path.with_name("start.npz")
    np.savez(weights, **{k: v for k, v in state.items() if k.startswith(("blocks", "head"))})
    expected = unbroken(weights=weights)
    run(path, weights=weights, epochs=1)
    weights.unlink()
    resume(path, epochs=3)
    assert outcome(path) == expected


def test_a_crash_between_any_two_writes_loses_nothing(path, tmp_path_factory, unbroken, restless):
    """A copy of the folder is what `kill -9` would leave at that moment."""
    expected = unbroken(epochs=2)
    crashes, copies = [], tmp_path_factory.mktemp("crashes")

    def copying_first(call):
        def wrapped(*args, **keywords):
            crashes.append(shutil.copytree(path.parent, copies / str(len(crashes))) / path.name)
            return call(*args, **keywords)

        return wrapped

    with pytest.MonkeyPatch.context() as patch:
        for name in ("write", "pwrite", "replace", "unlink"):
            patch.setattr(os, name, copying_first(getattr(os, name)))
        run(path, epochs=2)
    crashes = [crash for crash in crashes if is_session(crash) and load(crash).config]
    assert len(crashes) >= 50
    counts = [len(load(crash).snapshots) for crash in crashes]
    assert counts == sorted(counts)
    for crash in crashes:
        kept = load(crash)
        assert kept.status != "running"
        assert resume(crash).snapshots[: len(kept.snapshots)] == kept.snapshots
        assert outcome(crash) == expected
        assert names(crash.parent) == FILES


def test_a_full_disk_keeps_the_snapshots_and_the_run_resumes(path, unbroken, restless):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(CritlabError, match="No space left"):
        run(path, at_step(7, lambda: patch.setattr(os, "fsync", full)))
    session = load(path)
    assert (session.status, steps(session)) == ("failed", [0, 1, 2, 4, 5])
    assert "No space left" in session.message
    resume(path)
    assert outcome(path) == unbroken()
    assert names(path.parent) == FILES


def test_running_out_of_memory_saves_the_session(path, unbroken, restless):
    with pytest.MonkeyPatch.context() as patch:
        exhaust = at_step(
            7, lambda: patch.setattr(Experiment, "train", lambda *_: bytearray(2**60))
        )
        session = run(path, exhaust)
    assert (session.status, steps(load(path))) == ("failed", [0, 1, 2, 4, 5])
    assert "Out of memory at step 7" in session.message
    resume(path)
    assert outcome(path) == unbroken()


def test_a_signal_in_mid_snapshot_leaves_that_snapshot_to_the_resumed_run(path, unbroken):
    snapshot = Experiment.snapshot

    def interrupted(self, maps):
        if self.step == 10:
            signal.raise_signal(signal.SIGTERM)
        return snapshot(self, maps)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Experiment, "snapshot", interrupted)
        session = run(path)
    assert (session.message, steps(session)[-1]) == ("Stopped by SIGTERM.", 5)
    resume(path)
    assert outcome(path) == unbroken()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file, _: file.unlink(), "no checkpoint"),
        (lambda file, _: file.write_bytes(file.read_bytes()[:900]), "damaged"),
        (lambda file, _: np.savez(file, checkpoint='{"format": 2}'), "format 2, newer"),
        (lambda file, other: shutil.copy(other, file), "from another run"),
    ],
)
def test_a_bad_checkpoint_is_refused_and_the_session_is_untouched(path, damage, cause):
    run(path.with_name("other.json"), seed=1)
    run(path)
    damage(path.with_name(FILES[1]), path.with_name("other.json.checkpoint.npz"))
    before = path.read_bytes(), names(path.parent)
    with pytest.raises(InputError, match=cause):
        resume(path, epochs=4)
    assert (path.read_bytes(), names(path.parent)) == before


def test_the_python_api_runs_saves_and_loads(path, capsys):
    session = critlab.run(**SMALL, out=path, progress=False)
    assert session == critlab.load(path)
    assert capsys.readouterr() == ("", "")
    assert session == critlab.load("run")
    assert capsys.readouterr().err == f"run stands for {path}\n"
    with pytest.raises(critlab.InputError, match="--overwrite"):
        critlab.run(**SMALL, out=path)
    again = critlab.run(config=path, out=path, overwrite=True, device="cpu")
    assert again.snapshots[-1].chi == session.snapshots[-1].chi
    assert "step 15/15" in capsys.readouterr().err


def test_ctrl_c_in_python_saves_and_then_interrupts(path, monkeypatch):
    train = Experiment.train

    def interrupted(self, count):
        if self.step == 5:
            signal.raise_signal(signal.SIGINT)
        return train(self, count)

    monkeypatch.setattr(Experiment, "train", interrupted)
    handlers = [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)]
    with pytest.raises(KeyboardInterrupt):
        critlab.run(**SMALL, out=path)
    assert (load(path).status, names(path.parent)) == ("stopped", FILES)
    assert [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)] == handlers


@pytest.mark.parametrize("changed", ["x_train", "y_train"])
def test_resume_notices_one_changed_value_in_the_data(path, changed):
    x = np.random.default_rng(0).standard_normal((100, 12))
    arrays = {"x_train": x, "y_train": np.arange(100) % 2}
    data = path.with_name("data.npz")
    np.savez(data, **arrays)
    run(path, data=data, epochs=1)
    before = outcome(path)
    other = arrays[changed].copy()
    other.flat[50] += 1
    np.savez(data, **(arrays | {changed: other}))
    with pytest.raises(InputError, match="not what this run began with"):
        resume(path, epochs=2)
    assert outcome(path) == before
    np.savez_compressed(data, **arrays)
    assert resume(path, epochs=2).status == "finished"


def test_resume_never_writes_to_a_shipped_example(path, monkeypatch):
    run(path, epochs=0)
    before = path.read_bytes()
    monkeypatch.setattr("critlab.runs.catalogue.example_sessions", lambda: [path])
    with pytest.raises(InputError, match=r"is an example.*critlab --config run"):
        resume(path, epochs=1)
    assert path.read_bytes() == before


@pytest.mark.parametrize("every", [None, 7])
def test_the_first_and_last_losses_do_not_depend_on_snapshots_or_a_resume(path, every, restless):
    losses = Experiment(config(epochs=9), print).train(45).astype(float)
    run(path, at_step(33, lambda: control.stop(path)), epochs=9, probe_every=every)
    session = resume(path)
    assert (session.first_loss, session.diverged_at) == (pytest.approx(losses[0]), None)
    assert session.snapshots[0].last_loss is None
    for snapshot in session.snapshots[1:]:
        assert snapshot.last_loss == pytest.approx(losses[: snapshot.step][-20:].mean())


def test_no_package_hides_a_function_of_the_same_name():
    """Importing `critlab.NAME.x` would replace the function `critlab.NAME` with the package."""
    modules = {module.name for module in pkgutil.iter_modules(critlab.__path__)}
    assert not modules & set(critlab.__all__)
