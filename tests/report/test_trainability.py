"""A sweep's accuracy over the scale and the depth, under what was foretold."""

import json

import pytest

from critlab.session.files import save
from critlab.session.sweep import Axis, Sweep, write_sweep
from critlab.sweeps import summary
from critlab.sweeps.feed import SweepFeed
from tests.report.made import session, snapshot
from tests.report.test_health import printed
from tests.report.test_new_measure import exported
from tests.tui.driving import watching

AXES = [Axis("sigma_w2", [1.0, 2.0, 3.0]), Axis("depth", [4, 16, 64])]


def made(folder, axes):
    """Each layer keeps sigma_w2 / 2 of the gain, and every run ends as if it had learned."""
    options = {"arch": "mlp", "norm": "none", "epochs": 1}
    trainable = [(1.0, 8.0), (2.0, None), (3.0, 16.0)]
    write_sweep(sweep := Sweep(axes=axes, seeds=[0], options=options, trainable=trainable), folder)
    for run in sweep.runs():
        settings = sweep.settings(run.point)
        chi = [settings["sigma_w2"] / 2] * settings["depth"]
        start = snapshot(chi, accuracy=0.1, loss=2.3, singular_values=[])
        end = snapshot([1.0] * settings["depth"], step=9, epoch=1, accuracy=0.8, loss=0.5)
        save(session(start, end, options=options | settings), folder / run.file)
    return folder


@pytest.mark.parametrize("order", [1, -1])
def test_the_marks_are_of_the_start_and_the_line_goes_by_the_depths_logarithm(order, tmp_path):
    feed = SweepFeed(made(tmp_path, AXES[::order]))
    grid = summary.diagram(feed.sweep, summary.rows(feed.outcomes), "accuracy")
    line = [point[::order] for point in grid.trainable]
    assert line == [(0, pytest.approx(0.5)), (1, 3), (2, 1)]
    warned = {cell[::order]: health for cell, health in grid.warned.items()}
    assert warned == {(0, 2): "failing", (2, 1): "doubtful", (2, 2): "failing"}


async def test_every_way_out_has_both_forecasts(tmp_path, capsys):
    folder = made(tmp_path, AXES)
    figure = exported(folder, tmp_path / "a.svg", "--plot=accuracy-diagram")
    assert {"6ξc, theory", "failing at the start"} <= figure
    document = json.loads(printed(capsys, "replay", folder, "--json"))["summary"]
    assert document["trainable_depth"][0] == [1, 8]
    assert [point["start_health"] for point in document["points"]].count("failing") == 2
    async with watching(folder) as user:
        assert "━ 6ξc" in user.text and "✕ failing start" in user.text
