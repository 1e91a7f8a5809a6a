"""Any folder of sessions is a sweep."""

import csv
import itertools
import json

import pytest
from msgspec.structs import replace

from critlab.cli.main import main
from critlab.errors import InputError
from critlab.runs.recorder import Recorder
from critlab.session.claim import claim
from critlab.sweeps import summary
from critlab.sweeps.feed import SweepFeed
from critlab.sweeps.gather import gathered
from tests.report.made import snapshot
from tests.report.made_sweep import sweep_folder, watched


def axes_of(*runs):
    sweep = gathered({f"{index}.json": run for index, run in enumerate(runs)})
    return {axis.name: axis.values for axis in sweep.axes}


def grid(**more):
    return [
        {"depth": depth, "seed": seed} | {key: make(depth, seed) for key, make in more.items()}
        for depth, seed in itertools.product((8, 4), (0, 1))
    ]


def test_the_keys_that_differ_are_the_axes_and_seeds_are_averaged_over(tmp_path):
    for depth, start, seed in itertools.product((8, 4), ("he", "xavier"), (0, 1, 2)):
        if (depth, start) != (8, "he") and (depth, seed) != (4, 2):
            config = {"start": start, "depth": depth, "lr": 0.1, "seed": seed}
            path = tmp_path / f"{start}{depth}-{seed}.json"
            watched(path, config | {"parameters": 100 * depth}, loss=depth + seed)
    feed = SweepFeed(tmp_path)
    assert [axis.name for axis in feed.sweep.axes] == ["depth", "start"]
    assert (feed.sweep.seed_counts, feed.sweep.options["lr"], feed.sweep.notes) == ((2, 3), 0.1, [])
    rows = summary.rows(feed.outcomes)
    assert summary.score(feed.outcomes) == "train_loss"
    assert summary.diagram(feed.sweep, rows, "train_loss").cells == [[4.5, None], [4.5, 9]]


@pytest.mark.parametrize(
    "extra",
    [
        {"name": lambda depth, seed: f"run-{depth * 7 + seed}"},
        {"job": lambda depth, seed: 1_700_000_000 + depth + seed},
        {"data.seed": lambda _, seed: seed + 100},
        {"probes": lambda depth, _: 48 // depth},
    ],
)
def test_names_and_other_seeds_do_not_keep_seeds_apart(extra):
    assert axes_of(*grid(**extra)) == {"depth": [4, 8]}


def test_what_is_no_name_stays_an_axis():
    assert "lr" in axes_of(*grid(lr=lambda depth, seed: 0.1 / (depth + seed)))
    assert "width" in axes_of(*grid(width=lambda depth, _: 2 * depth))
    assert axes_of({"act": "relu", "seed": 0}, {"act": "tanh", "seed": 1})
    assert axes_of({"act": "relu", "seed": 0}, {"act": "tanh", "seed": 0})
    assert axes_of({"parameters": 10, "seed": 0}, {"parameters": 20, "seed": 1})
    assert not axes_of({"name": "run-0", "seed": 0}, {"name": "run-1", "seed": 1})
    assert not axes_of({"optimizer": "Adam", "seed": 0}, {"seed": 1})  # it has yet to step


def test_values_of_any_kind_keep_their_kind():
    values = ["net101", "1e-3", 0.5, None, "net18", 2, True]
    ordered = [None, 0.5, True, 2, "1e-3", "net18", "net101"]
    assert axes_of(*({"x": value} for value in values), {}) == {"x": ordered}


def test_other_files_are_left_out_and_named(tmp_path):
    for name in "abc":
        watched(tmp_path / f"{name}.json", {})
    (tmp_path / "c.json").write_bytes((tmp_path / "c.json").read_bytes()[:200])
    (tmp_path / "sweep.json").write_text('{"method": "grid"}')
    (tmp_path / "folder.json").mkdir()
    (tmp_path / "notes.txt").touch()
    feed = SweepFeed(tmp_path)
    assert [outcome.run.file for outcome in feed.outcomes] == ["a.json", "b.json"]
    damaged, others, repeats = feed.sweep.notes
    assert ("damaged" in damaged, damaged[-8:]) == (True, " c.json.")
    assert others == "Left out as no session: folder.json, sweep.json."
    assert "one more seed" in repeats
    with pytest.raises(InputError, match="holds no sessions"):
        SweepFeed(tmp_path / "folder.json")


def test_runs_join_while_it_is_open_and_unfinished_ones_enter_no_mean(tmp_path):
    made = watched(tmp_path / "a.json", {"depth": 4}, chi=2.0)
    watched(tmp_path / "b.json", {"depth": 4, "seed": 1}, chi=9.0, status="stopped")
    feed = SweepFeed(tmp_path)
    assert (feed.sweep.axes, feed.poll()) == ([], False)
    with Recorder(claim(tmp_path / "c.json", {}), indexed=False) as recorder:
        recorder.begin(replace(made, snapshots=[], config=made.config | {"depth": 2}))
        recorder.add(snapshot([3.0] * 3))
        assert feed.poll()
        assert feed.counts() == {"running": 1, "finished": 1, "stopped": 1}
        assert [row.mean("chi") for row in summary.rows(feed.outcomes)] == [None, 2.0]
    (tmp_path / "b.json").unlink()
    assert feed.poll()
    assert [row.mean("chi") for row in summary.rows(feed.outcomes)] == [3.0, 2.0]


def test_seeds_that_were_measured_at_other_steps_make_one_curve(tmp_path):
    watched(tmp_path / "a.json", {"seed": 0}, steps=(0, 4, 10), chi=1.0)
    watched(tmp_path / "b.json", {"seed": 1}, steps=(0, 7, 10), chi=3.0)
    feed = SweepFeed(tmp_path)
    (curve,) = summary.over_training(feed.sweep, feed.outcomes, "chi")
    assert (curve.x, set(curve.y)) == ([0, 4, 7, 10], {summary.Spread(2.0, 1.0, 3.0, 2)})
    (curve,) = summary.over_training(feed.sweep, feed.outcomes, "train_loss")
    assert [spread.mean for spread in curve.y] == pytest.approx([2 - s / 10 for s in curve.x])


def test_a_sweeps_own_folder_opens_without_its_manifest(tmp_path):
    planned = SweepFeed(sweep_folder(tmp_path))
    planned.manifest.unlink()
    assert summary.rows(SweepFeed(tmp_path).outcomes) == summary.rows(planned.outcomes)


def test_odd_options_stay_text_in_every_export(tmp_path, capsys):
    odd = ["=1+1", "[bold]$x^2$<b>", "\x1b[31m", None]
    for (index, loss), alpha in itertools.product(enumerate(odd), (8, 16)):
        config = {"loss": loss, "alpha": alpha, "seed": "first", "data": f"/secret/{alpha}/x"}
        watched(tmp_path / "runs" / f"{index}-{alpha}" / "run.json", config)
    folder = str(tmp_path / "runs")
    assert main(["replay", folder, "--batch"]) == 0
    printed = capsys.readouterr().out
    assert "[bold]$x^2$<b>" in printed
    assert "\x1b" not in printed
    assert "theory" not in printed
    for name, *more in (["t.csv"], ["t.json"], ["t.svg", "--plot=train-loss"]):
        assert main(["export", folder, "--to", str(tmp_path / name), *more]) == 0
        assert "secret" not in (tmp_path / name).read_text()
    rows = list(csv.DictReader((tmp_path / "t.csv").read_text().splitlines()))
    assert {row["config.loss"] for row in rows} == {"'=1+1", *odd[1:3], ""}
    assert "$x^2$&lt;b&gt;" in (tmp_path / "t.svg").read_text()
    assert len(json.loads((tmp_path / "t.json").read_text())["runs"]) == 8
    assert SweepFeed(tmp_path / "t.json").sweep == SweepFeed(folder).sweep
