"""Runs with a schedule, weight decay or a squared loss."""

import shutil
import signal

import numpy as np
import pytest

from critlab.cli.main import main
from critlab.config.rates import rate_at
from critlab.errors import InputError
from critlab.runs.check.built_in import check_built_in
from critlab.runs.checkpoint import read_checkpoint
from critlab.session.derived import r_squared
from critlab.session.storage import CHECKPOINT, beside
from tests.run.small import at_step, config, outcome, resume, run

SCHEDULED = {"warmup": 4, "schedule": "cosine", "weight_decay": 0.1, "loss": "squared"}
X = np.random.default_rng(0).standard_normal((400, 4))
Y = np.column_stack([5000 + 300 * X[:, 0] * X[:, 1], X[:, 2] / 1000])


def codes(session):
    return [finding.code for finding in session.verdict.findings if finding.severity != "note"]


@pytest.fixture
def table(tmp_path):
    def options(y=Y):
        np.savez(
            tmp_path / "set.npz", x_train=X[:300], y_train=y[:300], x_test=X[300:], y_test=y[300:]
        )
        sizes = {"n_train": 300, "n_test": 100, "width": 32, "epochs": 15, "probe_every": 1000}
        return {"data": tmp_path / "set.npz", "loss": "squared", "lr": 0.01, **sizes}

    return options


@pytest.mark.usefixtures("restless")
@pytest.mark.parametrize("step", [2, 7])
def test_a_resumed_run_keeps_to_its_schedule(path, unbroken, step):
    stop = at_step(step, lambda: signal.raise_signal(signal.SIGINT))
    assert run(path, stop, **SCHEDULED).status == "stopped"
    session = resume(path)
    assert outcome(path) == unbroken(**SCHEDULED)
    rates = [(k + 1, rate_at(config(**SCHEDULED), k, 15)) for k in range(15)]
    assert [(each.first, each.mean) for each in session.traces["lr"]] == rates


def test_more_epochs_move_a_run_onto_the_longer_cosine(path):
    run(path, **SCHEDULED)
    session = resume(path, epochs=5)
    assert "At step 15 the rate went from 0 to 4.6e-4" in session.notes[-1]
    rates = [each.mean for each in session.traces["lr"]]
    assert rates == [rate_at(config(**SCHEDULED), k, 15 if k < 15 else 25) for k in range(25)]


def test_a_cosine_is_not_changed_under_steps_that_are_recorded(path, tmp_path):
    run(path, **SCHEDULED, epochs=2)
    shutil.copy(beside(path, CHECKPOINT), tmp_path / "early")
    resume(path, epochs=3)
    shutil.copy(tmp_path / "early", beside(path, CHECKPOINT))
    with pytest.raises(InputError, match="Resume it without --epochs"):
        resume(path, epochs=4)


def test_a_run_that_has_not_left_its_warm_up_extends_exactly(path, unbroken):
    options = SCHEDULED | {"warmup": 8}
    assert "outlasts the run's 5" in run(path, **options, epochs=1).notes[-1]
    resume(path, epochs=3)
    assert outcome(path)[-1] == unbroken(**options)[-1]


def test_exported_weights_predict_in_the_file_s_units(path, table, tmp_path):
    session = run(path, **table(), norm="none", schedule="cosine")
    last = session.snapshots[-1]
    assert (session.classes, last.accuracy, last.maps, codes(session)) == ([], None, [], [])
    assert not session.structure.gives_scores

    assert main(["export", str(path), "--to", str(tmp_path / "net.npz")]) == 0
    w = np.load(tmp_path / "net.npz")
    h = (X[300:] - w["input.offset"]) / w["input.scale"]
    for block in ("blocks.0", "blocks.1"):
        h = np.maximum(h @ w[f"{block}.weight"].T + w[f"{block}.bias"], 0)
    predicted = (h @ w["head.weight"].T + w["head.bias"]) * w["output.scale"] + w["output.offset"]
    errors, scale = predicted - Y[300:], Y[:300].std(0)
    explained = 1 - np.square(errors / scale).mean() / (Y[300:] / scale).var(0).mean()
    assert r_squared(session, last) == pytest.approx(explained, abs=1e-4)
    assert explained > 0.9

    again = run(
        tmp_path / "again.json",
        **table() | {"epochs": 0},
        norm="none",
        weights=tmp_path / "net.npz",
    )
    assert again.snapshots[0].loss == last.loss


def test_a_keras_model_predicts_in_the_file_s_units(path, table, tmp_path):
    keras = pytest.importorskip("keras")
    session = run(path, **table() | {"epochs": 2})
    assert main(["export", str(path), "--to", str(tmp_path / "net.keras")]) == 0
    predicted = np.asarray(keras.saving.load_model(tmp_path / "net.keras")(X[300:]))
    loss = np.square((predicted - Y[300:]) / Y[:300].std(0)).mean()
    assert loss == pytest.approx(session.snapshots[-1].loss, rel=1e-4)
    assert read_checkpoint(path).state["input.classes"].size == 0


@pytest.mark.parametrize(
    ("y", "options", "found"),
    [
        (np.random.default_rng(1).permutation(Y), {}, "stalled"),  # though its last steps are tiny
        (Y, {"lr": 1e-8}, "rate_too_low"),
    ],
)
def test_a_regression_that_learns_nothing_under_a_cosine(path, table, y, options, found):
    assert codes(run(path, **table(y) | options, schedule="cosine"))[0] == found


def test_a_check_knows_the_warm_up_and_a_regression_s_baseline(table):
    def check(**options):
        return check_built_in(config(**table() | options), 20, lambda _: None, lambda _: None)

    session = check(warmup=50)
    assert (session.check.warms_up, session.check.baseline, codes(session)) == (
        True,
        "constant",
        [],
    )
    assert not check(warmup=3).check.warms_up
    with pytest.raises(InputError, match="a shorter --warmup"):
        check(warmup=1000)


def test_a_regression_is_shown_by_its_r2_and_never_an_accuracy(path, table, tmp_path, capsys):
    run(path, **table() | {"epochs": 2})
    run(tmp_path / "other.json", **table() | {"epochs": 2, "depth": 1})
    for words in (
        ["replay", path, "--verbose"],
        ["compare", path, tmp_path / "other.json"],
        ["list"],
    ):
        assert main([*map(str, words)]) == 0
        said = capsys.readouterr().out
        assert "R²" in said
        assert "accuracy" not in said.lower().replace(tmp_path.name, "")
    for source in (path, tmp_path):  # a folder is a sweep
        assert main(["export", str(source), "--to", str(tmp_path / "t.csv"), "--overwrite"]) == 0
        columns = (tmp_path / "t.csv").read_text().splitlines()[0].split(",")
        assert ("r2" in columns, "accuracy" in columns) == (True, False)
