import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

from critlab.report.compare import comparison_report
from critlab.report.sweep import sweep_json, sweep_report
from critlab.report.tables import as_html, as_text, session_report, snapshot_report
from critlab.runs.catalogue import find_session
from critlab.session.records import Layer, RangeFault, Session
from critlab.session.sweep import Axis, Sweep, write_sweep
from critlab.sweeps.feed import SweepFeed
from tests.report.made import compared, everything, session, snapshot, stack
from tests.report.made_sweep import sweep_folder

AWKWARD = {
    "stack": stack(),
    "everything": everything(),
    "one layer": session(snapshot([1.0])),
    "dead": session(snapshot([1.0, 0.0, 0.0], q=[1.0, 0.0, 0.0])),
    "deep": session(snapshot([0.03] * 200), snapshot([30.0] * 200, step=9), options={}),
    "unmeasured": session(snapshot([None] * 3), status="diverged"),
    "not begun": Session(status="failed", message="Out of memory."),
    "long names": session(
        snapshot([1.234e-55] * 2, q=[1.234e-55] * 2), layers=[Layer("block." * 20, 9, 9)] * 2
    ),
}


def row(text, name, which=0):
    return [line.split()[1:] for line in text.splitlines() if line.startswith(name + " ")][which]


@pytest.mark.parametrize("name", AWKWARD)
def test_any_session_fits_80_columns_of_ascii(name):
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    console = Console(file=stream, width=80)
    console.print(session_report(AWKWARD[name]), crop=False)
    console.print(session_report(AWKWARD[name], verbose=True), crop=False)
    console.print(comparison_report(compared(AWKWARD[name], stack())), crop=False)
    stream.seek(0)
    lines = stream.read().splitlines()
    assert len(as_text(session_report(AWKWARD[name])).splitlines()) < 36
    assert max(map(len, lines)) <= 80


def test_no_number_is_folded_to_make_room():
    text = as_text(session_report(AWKWARD["long names"], verbose=True))
    assert text.count("1.2e-55") >= 6
    assert text.count("1.5e-110") >= 3


def test_before_and_after_give_the_scripts_numbers_and_the_right_ones():
    text = as_text(session_report(stack(), verbose=True))
    assert row(text, "conv5", 0) == ["1.54", "1.94", "2.29", "0.500"]
    assert row(text, "conv5", 2)[:2] + row(text, "conv5", 2)[4:] == ["1.54", "2.86", "15.5", "138"]
    assert row(text, "conv5", 3)[:2] == ["18.3", "195"]
    assert row(text, "conv5", 4)[-2:] == ["96.0", "70.0"]


def test_theory_scales_and_fan_stand_beside_the_measurement():
    text = as_text(session_report(everything(), verbose=True))
    assert row(text, "dense1", -1) == ["1.50", "0.600", "0.610", "1.00", "1.01"]
    assert "For wide layers." in text
    brief = as_text(session_report(everything()))
    assert row(brief, "0.5") == ["0.500", "0.250", "0.125"]
    assert row(brief, "dense1")[0] == "1.50"


def test_a_thinned_table_keeps_the_worst_layer_and_the_fault():
    chi = [2.0] * 36 + [9.0] + [2.0] * 76 + [None] * 87
    text = as_text(session_report(session(snapshot(chi, range_fault=RangeFault(113, "overflow")))))
    assert row(text, "dense37")[0] == "9.00"
    assert row(text, "dense113")[0] == "2.00"
    assert "float32 overflows at layer 114" in text


def test_markup_and_escape_codes_stay_text():
    made = session(snapshot([1.0]), layers=[Layer("[red]<b>\x1b[2J", 9, 9)], notes=["[/x] :smile:"])
    report = snapshot_report(made, made.snapshots[0])
    assert r"[red]<b>\x1b[2J" in as_text(report)
    assert "[/x] :smile:" in as_text(report)
    assert "[red]&lt;b&gt;" in as_html(report)


def test_compare_lists_only_the_options_that_differ():
    first = session(snapshot([1.0]), options={"alpha": 0.5, "out": "a.json"})
    second = session(snapshot([20.0]), options={"out": "b.json", "standardize": False})
    differing = {"sigma_w2": ["1", "2"], "standardize": ["true", "false"]}
    assert compared(first, second).options == differing
    assert row(as_text(comparison_report(compared(first, second))), "phase", 1) == [
        "critical",
        "chaotic",
    ]


figure = st.sampled_from([None, 0.0]) | st.floats(min_value=1e-80, max_value=1e80)
figures = st.lists(figure, min_size=3, max_size=3)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(figures, figures, figures, figures, figure, st.sampled_from([None, {}, {"norm": "none"}]))
def test_any_mix_of_zero_huge_and_missing_values_has_a_report(
    chi, gain, q, surviving, one, options
):
    odd = snapshot(chi, gain=gain, q=q, surviving=surviving, q_input=one, train_loss=one, step=1)
    made = session(snapshot(gain), odd, options=options)
    text = " ".join(as_text(session_report(made, verbose=True)).split())
    for finding in made.verdict.findings:  # a remedy has no values, and may begin with "None"
        text = text.replace(finding.remedy, "")
    words = text.replace(",", " ").replace(".", " ").split()
    assert "Verdict:" in words
    assert not {"nan", "inf", "None"} & set(words)


def test_a_small_sweep_is_a_table_beside_theory(tmp_path):
    text = as_text(sweep_report(SweepFeed(sweep_folder(tmp_path, skip=[3]))))
    assert max(map(len, text.splitlines())) <= 80
    assert row(text, "2") == ["0", "healthy", "1.0", "0.94..1.1", "80.2%", "79.2..81.2%"]
    assert row(text, "1", 1)[:3] == ["0.05", "healthy", "1/2"]
    assert row(text, "0.0500") == ["2.50", "2.50", "+0.0%"]
    assert "no skip" not in text


def test_a_sweep_of_a_scale_that_the_blocks_ignore_says_so(tmp_path):
    write_sweep(Sweep(axes=[Axis("alpha", [0.5, 1.0])], seeds=[0]), tmp_path)
    assert "have no bias and no skip" in as_text(sweep_report(SweepFeed(tmp_path)))


def test_the_shipped_phase_diagram_agrees_with_theory():
    feed = SweepFeed(find_session("phase-diagram"))
    assert feed.counts() == {"finished": 400}
    line = json.loads(b"".join(sweep_json(feed)))["summary"]["critical_line"]
    assert [point["measured"] / point["theory"] for point in line] == pytest.approx(
        [1] * 20, abs=0.05
    )
    marks = [line for line in as_text(sweep_report(feed)).splitlines() if line.endswith("+ + +")]
    assert len(marks) == 20
    assert all("|" in line for line in marks)
