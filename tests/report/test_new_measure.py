"""A new measure is its estimator and one row of the table."""

import csv
import json
from xml.etree import ElementTree

import pytest

from critlab.cli.main import main
from critlab.errors import InputError
from critlab.report.compare import comparison_report
from critlab.report.sweep import sweep_json
from critlab.report.tables import as_text, session_report, snapshot_report
from critlab.runs.feed import load
from critlab.session.files import save
from critlab.session.measures import MEASURES, Measure, largest
from critlab.sweeps.feed import SweepFeed
from tests.report.made import compared, session, snapshot
from tests.report.made_sweep import sweep_folder
from tests.tui.driving import saved, watching

SPARSITY = Measure("sparsity", "sparsity", "Outputs that are zero.", "share", summary=largest)
CURVATURE = Measure("curvature", "curvature", "Of the loss.", per_layer=False)


@pytest.fixture(autouse=True)
def rows(monkeypatch):
    for measure in (SPARSITY, CURVATURE):
        monkeypatch.setitem(MEASURES, measure.key, measure)


def measured(sparsity=(0.125, 0.625, 0.375), curvature=77.7):
    start = snapshot([1.0] * 3, measures={"sparsity": [0.5] * 3, "curvature": 11.1})
    end = snapshot([1.0] * 3, step=9, measures={"sparsity": sparsity, "curvature": curvature})
    return session(start, end)


def exported(source, target, *flags):
    assert main(["export", str(source), "--to", str(target), *flags]) == 0
    if target.suffix == ".csv":
        return list(csv.DictReader(target.read_text().splitlines()))
    return {"".join(node.itertext()) for node in ElementTree.parse(target).findall(".//{*}text")}


def line_with(text, word):
    return [line for line in text.splitlines() if word in line][-1]


def test_it_is_saved_and_loaded_and_is_an_attribute(tmp_path):
    end = load(saved(tmp_path, measured())).snapshots[-1]
    assert (end.sparsity, end.curvature) == ([0.125, 0.625, 0.375], 77.7)
    assert (snapshot([1.0]).sparsity, snapshot([1.0]).curvature) == ([], None)
    assert not hasattr(end, "sparsitty")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"sparsity": [0.5]}, "1 values of sparsity for 3 layers"),
        ({"sparsity": [0.5, -0.5, 0.5]}, "a negative sparsity"),
        ({"sparsity": 0.5}, "no list for sparsity"),
        ({"curvature": [1.0] * 3}, "a list for curvature"),
    ],
)
def test_it_is_checked_on_loading(tmp_path, given, cause):
    with pytest.raises(InputError, match=cause):
        load(saved(tmp_path, measured(**given)))


def test_it_is_in_the_csv_and_the_figure(tmp_path):
    path = saved(tmp_path, measured())
    last = exported(path, tmp_path / "run.csv")[-1]
    assert (last["sparsity"], last["curvature"]) == ("0.375", "77.7")
    assert {"Sparsity", "50%"} <= exported(path, tmp_path / "a.svg", "--plot=sparsity")
    assert "Curvature in training" in exported(path, tmp_path / "b.svg", "--plot=curvature")


def test_it_is_in_the_tables_and_the_comparison():
    made = measured(sparsity=[0.125, 0.625, 0.375])
    text = as_text(session_report(made, verbose=True))
    assert line_with(text, "62.5%").split() == ["dense2", "50.0%", "62.5%"]
    assert line_with(text, "curvature").split() == ["curvature", "11.1", "77.7"]
    assert "62.5%" in as_text(snapshot_report(made, made.snapshots[-1], verbose=True))
    both = as_text(comparison_report(compared(made, session(snapshot([1.0])))))
    assert line_with(both, "sparsity").split() == ["max", "sparsity", "62.5%", "-"]


async def test_it_has_a_panel_with_its_help(tmp_path):
    async with watching(saved(tmp_path, measured())) as user:
        await user.click("Measures")
        assert "37.5%" in user.line_with("dense3") and "curvature 77.7" in user.text
        assert "Outputs that are zero." in await user.press("question_mark")


async def test_it_is_a_metric_of_a_sweep(tmp_path):
    folder = sweep_folder(tmp_path / "sweep")
    for outcome in SweepFeed(folder).outcomes:
        run = load(outcome.path)
        run.snapshots[-1].measures["sparsity"] = [0.2 + 0.1 * outcome.run.seed] + [0.1] * 5
        save(run, outcome.path)
    assert exported(folder, tmp_path / "runs.csv")[1]["sparsity"] == "0.3"
    assert "Sparsity" in exported(folder, tmp_path / "a.svg", "--plot=sparsity")
    point = json.loads(b"".join(sweep_json(SweepFeed(folder))))["summary"]["points"][0]
    assert point["sparsity"]["mean"] == pytest.approx(0.25)
    assert "curvature" not in point
    async with watching(folder) as user:
        assert "● 25.0%" in await user.press(*"m" * 7)


async def test_where_it_is_absent_or_all_none_it_is_left_out(tmp_path):
    made = session(snapshot([1.0] * 2, measures={"sparsity": [None] * 2}))
    path = saved(tmp_path, made)
    texts = [
        *exported(path, tmp_path / "run.csv")[0],
        *exported(path, tmp_path / "all.svg"),
        as_text(session_report(made, verbose=True)),
        as_text(comparison_report(compared(made, made))),
    ]
    async with watching(path, size=(200, 50)) as user:
        texts += [await user.press(page) for page in "123456"]
    text = " ".join(texts).lower()
    assert "sparsity" not in text and "curvature" not in text
