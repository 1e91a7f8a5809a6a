import dataclasses

import pytest
from msgspec.structs import replace

from critlab.errors import InputError
from critlab.runs.recorder import Recorder
from critlab.session.claim import claim
from critlab.session.files import save
from critlab.session.sweep import MANIFEST, Axis, Sweep
from critlab.sweeps import summary
from critlab.sweeps.feed import SweepFeed
from critlab.sweeps.metrics import later_chi
from tests.report.made import session, snapshot
from tests.report.made_sweep import sweep_folder


def test_file_names_tell_the_options_and_never_leave_the_folder():
    plain = Sweep(axes=[Axis("depth", [3]), Axis("lr", [1e-5])], seeds=[7])
    assert [run.file for run in plain.runs()] == ["depth=3,lr=1e-05,seed=7.json"]
    paths = Sweep(axes=[Axis("data", ["../a/x.csv", "/b/x.csv"])], seeds=[0])
    assert [run.file for run in paths.runs()] == ["point=1,seed=0.json", "point=2,seed=0.json"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"format": 1, "axes": [', "damaged"),
        ('{"format": 1, "axes": [], "seeds": []}', "no runs"),
        ('{"format": 3}', "newer"),
    ],
)
def test_a_bad_manifest_is_explained(tmp_path, text, cause):
    (tmp_path / MANIFEST).write_text(text)
    with pytest.raises(InputError, match=cause):
        SweepFeed(tmp_path)


def test_later_chi_is_of_the_last_ten_layers_that_were_measured():
    made = session(snapshot([9.0] * 20 + [1.0] * 5 + [2.0] * 5 + [None] * 4))
    assert later_chi(made, made.snapshots[0]) == 1.5


def test_a_run_is_followed_from_waiting_to_finished(tmp_path):
    feed = SweepFeed(sweep_folder(tmp_path, skip=[0]))
    outcome = feed.outcomes[0]
    assert (outcome.state, feed.poll()) == ("waiting", False)
    made = session(snapshot([1.0] * 6), total_steps=4)
    with Recorder(claim(outcome.path, {}), indexed=False) as recorder:
        recorder.begin(replace(made, snapshots=[]))
        for step in (0, 1):
            recorder.add(snapshot([1.0 + step] * 6, step=step, epoch=step))
            assert feed.poll()
        assert outcome.state == "running"
        assert [moment.metrics["chi"] for moment in outcome.history] == [1.0, 2.0]
    assert feed.poll()
    assert (outcome.state, outcome.verdict.phase, feed.done) == ("finished", "chaotic", 1)
    assert not feed.poll()


def test_damaged_and_diverged_runs_are_counted_but_enter_no_mean(tmp_path):
    first, _, third, *_ = SweepFeed(sweep_folder(tmp_path)).outcomes
    first.path.write_text("{")
    save(session(snapshot([99.0] * 6), status="diverged"), third.path)
    rows = summary.rows(SweepFeed(tmp_path).outcomes)
    assert rows[0].states == {"failed": 1, "finished": 1}
    assert rows[1].states == {"diverged": 1, "finished": 1}
    assert [row.mean("chi") for row in rows[:2]] == pytest.approx([0.505, 0.404])


def test_means_and_ranges_over_seeds(tmp_path):
    feed = SweepFeed(sweep_folder(tmp_path))
    row = summary.rows(feed.outcomes)[3]
    assert row.point == (2.0, 0.0)
    assert row.metrics["chi"] == summary.Spread(1.0, 0.99, 1.01, 2)
    assert row.mean("net_gain") == pytest.approx((0.99 * 1.01) ** 3)
    curve = summary.over_training(feed.sweep, feed.outcomes, "accuracy")[3]
    assert (curve.x, curve.y[-1]) == ([0, 1, 2], row.metrics["accuracy"])


def test_the_diagram_has_both_lines_whichever_way_round_the_axes_are(tmp_path):
    feed = SweepFeed(sweep_folder(tmp_path))
    rows = summary.rows(feed.outcomes)
    grid = summary.diagram(feed.sweep, rows)
    assert grid.cells[1] == pytest.approx([0.4, 0.8, 1.2, 1.6])
    assert grid.theory == [(1.0, 0.0), (1.5, 1.0), (2.0, 2.0)]
    assert [x for x, _ in grid.measured] == pytest.approx([1.0, 1.5, 2.0])

    swapped = replace(feed.sweep, axes=feed.sweep.axes[::-1])
    turned = sorted(
        (dataclasses.replace(r, point=r.point[::-1]) for r in rows), key=lambda r: r.point
    )
    grid = summary.diagram(swapped, turned)
    assert grid.theory == [(0.0, 1.0), (1.0, 1.5), (2.0, 2.0)]
    assert [y for _, y in grid.measured] == pytest.approx([1.0, 1.5, 2.0])
