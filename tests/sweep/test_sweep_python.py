"""`critlab.sweep`, and `critlab.load` of a sweep."""

import os
import signal
import threading

import pytest

import critlab
from critlab.cli.main import main
from tests.report.made_sweep import sweep_folder
from tests.run.small import ENDLESS, SMALL, wait_until
from tests.sweep.sweeping import words

FIXED = {name: value for name, value in SMALL.items() if name != "depth"}


def test_a_sweep_in_python_is_the_commands_own(capsys):
    sweep = critlab.sweep({"depth": range(1, 3)}, seeds=2, workers=1, **FIXED)
    assert repr(sweep).startswith("<Sweep, 2 depth, 2 seeds: 4 finished; ")
    assert f"Saved {sweep.path}" in capsys.readouterr().err
    frame = sweep.to_frame()
    assert frame[["depth", "seed", "accuracy"]].values.tolist() == [
        [run.config["depth"], run.config["seed"], run.snapshots[-1].accuracy] for run in sweep.runs
    ]
    written = {file: file.stat().st_mtime_ns for file in sweep.path.iterdir()}
    assert main([*words(None, "depth=1,2"), "--seeds=2", "--batch"]) == 0
    assert f"Saved {sweep.path}" in capsys.readouterr().err
    again = critlab.sweep({"depth": "1,2"}, seeds=[1], out=sweep.path, progress=False, **FIXED)
    assert (again.to_frame()["seed"].tolist(), capsys.readouterr().err) == ([1, 1], "")
    assert {file: file.stat().st_mtime_ns for file in sweep.path.iterdir()} == written


def test_an_interrupt_saves_the_runs_and_then_is_raised(tmp_path, capsys):
    def interrupt():
        wait_until(lambda: any(tmp_path.glob("*.checkpoint.npz")))
        os.kill(os.getpid(), signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            critlab.sweep({"depth": [1, 2]}, out=tmp_path, workers=1, **FIXED | ENDLESS)
    finally:
        signal.signal(signal.SIGINT, before)
    assert "The same call does the rest." in capsys.readouterr().err
    assert critlab.load(tmp_path).to_frame()["status"].tolist() == ["stopped", "waiting"]
    assert not list(tmp_path.glob("*.live"))


@pytest.mark.parametrize(
    ("axes", "options", "cause"),
    [
        (["depth=1"], {}, "must be a dict"),
        ({"depth": 4}, {}, "must be a list"),
        ({"depth": []}, {}, "no values"),
        ({"depth": [1.5]}, {}, "whole number"),
        ({"depth": [1]}, {"seeds": 2.5}, "`seeds` is a whole number"),
        ({"depth": [1]}, {"workers": "all"}, "workers must be"),
        ({"depth": [1]}, {"epoch": 2}, "Did you mean epochs"),
        (None, {}, "nothing to sweep"),
    ],
)
def test_bad_input_is_explained(axes, options, cause):
    with pytest.raises(critlab.InputError, match=cause):
        critlab.sweep(axes, **options)


def test_a_loaded_sweep_plots_the_mean_of_its_frame(tmp_path):
    sweep = critlab.load(sweep_folder(tmp_path, skip=[23]))
    assert isinstance(sweep, critlab.Sweep)
    assert (len(sweep.runs), repr(sweep.runs[:2])) == (23, "<2 sessions>")
    means = sweep.to_frame().groupby(["sigma_b2", "sigma_w2"])["accuracy"].mean()
    (axes,) = sweep.plot("accuracy").axes
    curves = [line.get_ydata() for line in axes.lines if len(line.get_xdata()) == 4]
    assert [y for curve in curves for y in curve] == pytest.approx(means.tolist())
    assert axes.get_legend_handles_labels()[1][-2:] == ["σb² = 0.1", "not every seed"]
    assert len(sweep.to_frame("curves")) == 23 * 3
