"""Files written in format 1 must go on working. Never make these fixtures again."""

import shutil
from pathlib import Path

import pytest

from critlab.config import make_config
from critlab.runs.checkpoint import read_checkpoint
from critlab.runs.experiment import Experiment
from critlab.runs.feed import load
from tests.run.small import resume
from tests.session.recording import steps

SESSION = Path(__file__).parents[1] / "fixtures" / "format1.json"


def test_the_checkpoint_is_the_network_that_the_session_measured_last():
    session = load(SESSION)
    experiment = Experiment(make_config(session.config))
    experiment.restore(read_checkpoint(SESSION).state)
    now, then = experiment.snapshot(), session.snapshots[-1]
    assert (now.step, now.accuracy) == (then.step, then.accuracy)
    assert [now.loss, *now.q] == pytest.approx([then.loss, *then.q], rel=1e-4)


def test_the_session_can_be_extended(tmp_path):
    for file in SESSION.parent.glob("format1.json*"):
        shutil.copyfile(file, tmp_path / file.name)
    session = resume(tmp_path / SESSION.name, epochs=3)
    assert (session.status, steps(session)) == ("finished", [0, 1, 2, 4, 6])
    assert session.snapshots[:-1] == load(SESSION).snapshots
