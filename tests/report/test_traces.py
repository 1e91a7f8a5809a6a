"""Traces and alerts in what is printed and exported."""

import csv
import json
import math

import pytest
from msgspec.structs import replace

import critlab
from critlab.cli.main import main
from critlab.report.health import health_by, verdict_by
from critlab.report.traces import coarsened, merged
from critlab.runs.recorder import attach_verdict
from critlab.session.files import save
from critlab.session.records import Layer, RangeFault, Snapshot
from critlab.session.storage import sessions_folder
from tests.report.made import compared, guarded, session, snapshot


def exported(made, tmp_path, name, *flags):
    save(made, tmp_path / "run.json")
    assert main(["export", str(tmp_path / "run.json"), "--to", str(tmp_path / name), *flags]) == 0
    return (tmp_path / name).read_text()


def broken_after_its_snapshot():
    made = session(snapshot([1.0] * 4), traces=guarded(60).traces, status="stopped")
    made.light_reading = Snapshot(
        step=50, q=[1.0, 1.0, None, None], range_fault=RangeFault(2, "overflow")
    )
    attach_verdict(made)
    return made


def test_the_verdict_between_snapshots_is_what_had_been_said():
    made, steps = guarded(), (299, 300, 400, 599, 600, 700)
    healths = ["healthy", "doubtful", "failing", "failing", "doubtful", "healthy"]
    assert [health_by(made, step) for step in steps] == healths
    assert [each.code for each in verdict_by(made, 450).findings] == ["vanishing", "inputs_merge"]
    made.snapshots.insert(1, snapshot([1.0] * 4, step=400))
    assert [health_by(made, step) for step in steps] == healths, "a snapshot unsays nothing"


def test_a_later_failure_is_not_blamed_on_the_snapshot_nor_softened_by_its_phase(capsys):
    made = broken_after_its_snapshot()
    assert [verdict_by(made, step).health for step in (0, 50)] == ["healthy", "failing"]
    first_line = " ".join(critlab.readout(made).split())
    assert "failing as of step 50, 10 steps ago (net gain was 1.00 at step 0)" in first_line
    sessions_folder().mkdir(parents=True, exist_ok=True)
    save(made, sessions_folder() / "zq-late.json")
    main(["list"])
    (row,) = (line for line in capsys.readouterr().out.splitlines() if "zq-late" in line)
    assert row.split()[2:4] == ["60", "failing"] and "critical" not in row and " 1.00 " in row
    main(["list", "--json"])
    (entry,) = (e for e in json.loads(capsys.readouterr().out) if e["name"] == "zq-late")
    assert entry["scalars"] == {"loss": 1.0}


def test_merging_bins_keeps_the_mean_and_the_extremes():
    values = {step: math.sin(step) for step in range(1, 5001)}
    bins = coarsened(guarded(5000, loss=values.get).traces["loss"], range(0, 5000, 700))
    assert len(bins) == 8 and merged(bins).count == 5000
    for each in bins:
        own = [values[step] for step in range(each.first, each.last + 1)]
        assert (each.low, each.mean, each.high) == pytest.approx(
            (min(own), sum(own) / len(own), max(own))
        )


def test_the_readout_lists_the_alerts_and_the_traces():
    made = guarded(**{"[b]aux": lambda step: math.nan if step > 990 else step})
    rows = [line.split() for line in critlab.readout(made).splitlines()]
    said = [row[1:3] for row in rows if row[:1] == ["step"]]
    assert said == [["300", "Warning:"], ["400", "Fault:"], ["600", "Passed:"], ["700", "Passed:"]]
    assert ["loss", "1.00", "1.00", "1.00", "50.0", "-"] in rows
    assert ["[b]aux", "1.00", "NaN", "1.00", "990", "10"] in rows


def test_traces_and_alerts_as_csv_and_in_a_figure(tmp_path):
    made = guarded(**{"=a<b": lambda step: math.nan if step == 5 else 2.0})
    rows = [*csv.DictReader(exported(made, tmp_path, "t.csv", "--table", "traces").splitlines())]
    (spike,) = (row for row in rows if row["high"] == "50.0")
    assert int(spike["first_step"]) <= 777 <= int(spike["last_step"])
    assert [(r["name"], r["last_step"]) for r in rows if r["not_finite"] != "0"] == [("'=a<b", "5")]
    rows = [*csv.DictReader(exported(made, tmp_path, "a.csv", "--table", "alerts").splitlines())]
    assert [rows[2][key] for key in ("said_at", "passed", "code")] == ["600", "True", "vanishing"]
    figure = exported(made, tmp_path, "t.svg", "--plot", "trace:=a<b")
    assert all(f">{text}<" in figure for text in ("=a&lt;b", "not finite", "fault", "passed"))
    made.alerts = []
    assert exported(made, tmp_path, "none.csv", "--table", "alerts").split(",")[0] == "said_at"


def test_compare_tells_users_models_and_options_apart():
    one = session(snapshot([1.0] * 2), config={"alpha": 8, "device": "a", "lr": 0.1})
    other = replace(one, config={"alpha": 16, "device": "b", "lr": 0.1000000001})
    assert compared(one, other).options == {
        "alpha": ["8", "16"],
        "device": ["a", "b"],
        "lr": ["0.1", "0.1000000001"],
    }
    deeper = session(snapshot([1.0] * 3), config=one.config)
    wider = replace(one, layers=[Layer("dense1", 256, 9), Layer("dense2", 9, 256)])
    assert compared(one, deeper).what_differs() == "They differ in layers."
    assert compared(one, wider).what_differs() == "They differ in layout checksum."
    assert "same" not in compared(one, one).what_differs()
