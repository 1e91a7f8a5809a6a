"""Seeds in a comparison, and names that stay apart."""

import csv
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from critlab.cli.main import main
from critlab.config import given_config
from critlab.report.compare import comparison_report
from critlab.report.figures.sheet import draw
from critlab.report.names import cut_apart, session_names
from critlab.report.tables import as_text
from tests.report.made import compared, guarded, session, snapshot
from tests.report.made_sweep import sweep_folder
from tests.tui.driving import saved


def run(gain=1.0, status="finished", **config):
    return session(snapshot([gain]), snapshot([gain], step=10), config=config, status=status)


def test_only_sessions_that_differ_in_nothing_but_the_seed_are_grouped():
    grid = [run(lr=lr, seed=seed, name=f"try-{lr}-{seed}") for seed in (7, 8) for lr in (1, 2)]
    assert compared(*grid).places == [0, 1, 0, 1]
    assert [group.label for group in compared(*grid).groups] == ["lr=1", "lr=2"]
    assert compared(*grid, each=True).places == [0, 1, 2, 3]
    assert compared(grid[0], grid[2]).places == [0, 1], "the seeds are what is compared"
    again = [run(lr=1, seed=0), run(lr=1, seed=0), run(lr=2, seed=0)]
    assert compared(*again).places == [0, 1, 2], "they differ in something unrecorded"


def test_each_keyword_of_a_users_function_is_an_option():
    def built(keywords, seed):
        options = {"model": "/p/nets.py:build", "set": keywords, "seed": seed}
        return replace(run(), origin="model", config=given_config(options).to_dict())

    both = compared(*(built(f"depth={depth} lr=1", seed) for depth in (4, 8) for seed in (0, 1)))
    assert both.options == {"depth": ["4", "8"]} and both.places == [0, 0, 1, 1]
    assert both.shared()["set.lr"] == 1 and "channels" not in both.shared()


def test_a_group_has_the_mean_and_range_of_its_finished_seeds():
    runs = [run(1.0, lr=1, seed=0), run(4.0, lr=1, seed=1), run(9.0, "diverged", lr=1, seed=2)]
    text = as_text(comparison_report(compared(*runs, run(3.0, lr=2, seed=0))))
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert lines[lines.index("net gain 2.00 3.00") + 1] == "1.00 to 4.00"
    assert "1: lr=1 (3 seeds)" in lines and "1 diverged" in lines


def test_seeds_that_were_measured_at_other_steps_are_averaged_at_the_same_ones():
    def line(steps, slope, **config):
        points = (snapshot([1.0], step=step, accuracy=slope * step) for step in steps)
        return session(*points, config=config)

    runs = [line((0, 4, 10), 0.02, a=1, seed=0), line((0, 7, 10), 0.04, a=1, seed=1)]
    axes = draw(compared(*runs, line((0, 5), 0.1, a=2, seed=0)), "accuracy").axes[0]
    assert axes.lines[0].get_xydata() == pytest.approx(np.outer([0, 4, 7, 10], [1, 0.03]))


def test_its_tables_have_the_options_that_differ_and_every_measure(tmp_path):
    one = replace(guarded(50, loss=float), config={"step": "a", "seed": 0})
    other = run(step="b", seed=1)
    other.snapshots[-1].measures["dead"] = [0.5]
    paths = [str(saved(tmp_path / folder, made)) for folder, made in (("x", one), ("y", other))]
    assert main(["export", *paths, "--to", str(tmp_path / "runs.csv")]) == 0
    rows = csv.DictReader((tmp_path / "runs.csv").read_text().splitlines())
    columns = ("session", "config.step", "step", "train_loss", "dead")
    assert [[row[column] for column in columns] for row in rows] == [
        ["x/run", "a", "50", "40.5", ""],
        ["y/run", "b", "10", "", "0.5"],
    ]


def test_the_runs_of_a_sweep_are_compared_by_a_pattern_and_not_by_its_folder(tmp_path, capsys):
    folder = sweep_folder(tmp_path / "grid")
    assert main(["compare", *map(str, sorted(folder.glob("*.json"))), "--batch"]) == 0
    assert capsys.readouterr().out.count("(2 seeds)") == 12
    assert main(["compare", str(folder), "stack", "--batch"]) == 2
    assert "grid/*.json" in capsys.readouterr().err


def test_a_name_that_is_cut_keeps_what_differs():
    names = [
        f"resnet-on-cifar-lr{lr}-with-warm-up-seed{s}-final" for lr in (0.1, 0.01) for s in "01"
    ]
    assert cut_apart(names, 22)[1:3] == ["resnet…lr0.1…seed1…", "resnet…lr0.01…seed0…"]
    assert cut_apart(["short", "a" * 30 + "1" + "b" * 30, "a" * 30 + "2" + "b" * 30], 9) == [
        "short",
        "…aaa1bbb…",
        "…aaa2bbb…",
    ]
    paths = map(Path, ["/p/a/out/run.json", "/p/b/out/run.json", "/p/a/other.json"])
    assert session_names([*paths]) == ["a/run", "b/run", "other"]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.text("ab1.-_=\x1b", max_size=40), max_size=5), st.integers(6, 30))
def test_names_fit_and_those_that_did_are_whole(names, width):
    for name, cut in zip(names, cut_apart(names, width), strict=True):
        assert len(cut) <= width and cut.isprintable()
        assert cut == name or len(name) > width or not name.isprintable()
