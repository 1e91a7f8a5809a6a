"""`critlab check`."""

import json
import shlex

import pytest

import critlab
from critlab.cli.main import main
from critlab.config import make_config
from critlab.runs.experiment import Experiment

SMALL = {"arch": "mlp", "width": 32, "depth": 2, "n_train": 2000, "n_test": 256, "epochs": 25}
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()]


def checked(capfd, *flags):
    status = main(["check", *FLAGS, "--json", *flags])
    return status, json.loads(capfd.readouterr().out)


def test_a_trial_is_the_run_itself(capfd):
    status, session = checked(capfd)
    assert (status, session["verdict"]["health"]) == (0, "healthy")
    (own,) = (trial for trial in session["check"]["trials"] if trial["lr"] == 1e-3)
    assert own["losses"][:16] == pytest.approx(Experiment(make_config(SMALL)).train(16), rel=1e-6)


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (["--lr=30"], "rate_too_high"),
        (["--lr=1e-8"], "rate_too_low"),
        (["--weight-decay=300"], "decay_too_high"),
        (["--depth=24", "--norm=none", "--sigma-w2=0.3"], "vanishing"),
    ],
)
def test_a_failing_run_gets_a_command_that_trains(capfd, flags, code):
    status, session = checked(capfd, *flags)
    first = session["verdict"]["findings"][0]
    assert (status, first["code"]) == (4, code)
    assert main([*shlex.split(first["command"])[1:], "--epochs=12", "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["snapshots"][-1]["accuracy"] > 0.6


def test_a_saved_check_keeps_its_verdict(capfd, tmp_path):
    path = str(tmp_path / "check.json")
    assert main(["check", *FLAGS, "--lr=30", "--out", path]) == 4
    assert "Progress against rate" in capfd.readouterr().out
    assert critlab.load(path).verdict.findings[0].code == "rate_too_high"
    assert main(["export", path, "--to", str(tmp_path / "rates.svg"), "--plot", "rates"]) == 0
    assert "blows up" in (tmp_path / "rates.svg").read_text()


@pytest.mark.parametrize("flags", [["--preset=relu50"], ["--epochs=0"], ["--steps=1"]])
def test_what_cannot_be_checked_is_refused(flags):
    assert main(["check", *flags]) == 2
