"""Files written in each format must go on working. Never make these fixtures again."""

import shutil
from pathlib import Path

import pytest

from critlab.config import make_config
from critlab.runs.checkpoint import read_checkpoint
from critlab.runs.experiment import Experiment
from critlab.runs.feed import load
from tests.run.small import resume
from tests.session.recording import steps

FIXTURES = Path(__file__).parents[1] / "fixtures"
pytestmark = pytest.mark.parametrize("path", [FIXTURES / "format1.json", FIXTURES / "format2.json"])


def test_the_checkpoint_is_the_network_that_the_session_measured_last(path):
    session = load(path)
    experiment = Experiment(make_config(session.config))
    experiment.restore(read_checkpoint(path).state)
    now, then = experiment.snapshot(), session.snapshots[-1]
    assert (now.step, now.accuracy) == (then.step, then.accuracy)
    assert [now.loss, *now.q] == pytest.approx([then.loss, *then.q], rel=1e-4)


def test_the_session_can_be_extended(path, tmp_path):
    for file in FIXTURES.glob(f"{path.name}*"):
        shutil.copyfile(file, tmp_path / file.name)
    session = resume(tmp_path / path.name, epochs=3)
    assert (session.status, steps(session)) == ("finished", [0, 1, 2, 4, 6])
    assert session.snapshots[:-1] == load(path).snapshots
    # The new checkpoint names options that the old session had never heard of.
    assert read_checkpoint(tmp_path / path.name).record.is_of(session.config, session.inputs)
