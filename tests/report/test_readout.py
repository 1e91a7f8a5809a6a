import pytest
from msgspec.structs import replace

import critlab
from critlab.report import readout
from critlab.report.tables import as_text, session_report, snapshot_report
from critlab.session.measures import MEASURES
from critlab.session.records import Layer, RangeFault
from tests.report.made import MERGING, NOTED, VANISHING, found, session, snapshot, stack

PLAIN = {"arch": "mlp", "norm": "none"}


def said(made, verbose=False):
    return " ".join(critlab.readout(made, verbose=verbose).split())


def sick(*findings, depth=10):
    return found(session(snapshot([0.1] * depth), options=PLAIN), *findings)


def test_it_starts_with_the_findings_and_explains_the_first():
    lines = critlab.readout(sick(VANISHING, MERGING)).splitlines()
    assert lines[:6] == [
        "Verdict: failing (net gain 1.0e-10, ordered phase, rank thins)",
        f"Fault: {readout.title(VANISHING)} (dense2, from the start)",
        f"  {VANISHING.evidence}",
        f"  {VANISHING.remedy}",
        f"    {VANISHING.command}",
        f"Warning: {readout.title(MERGING)} (dense3, from step 30)",
    ]
    assert MERGING.evidence not in said(sick(VANISHING, MERGING))


def test_verbose_explains_every_finding():
    text = said(sick(VANISHING, MERGING), verbose=True)
    assert MERGING.evidence in text and MERGING.remedy in text
    assert readout.meaning(MERGING) in text and readout.meaning(MERGING)


def test_a_long_command_stays_on_one_line():
    command = "critlab --data /" + "folder/" * 20 + "x"
    made = sick(replace(VANISHING, command=command))
    assert f"    {command}" in critlab.readout(made).splitlines()


def test_a_finding_that_this_release_does_not_know_is_shown_by_its_code():
    made = sick(replace(NOTED, code="new_rule", layer="gone"))
    assert "Note: new_rule (gone," in said(made, verbose=True)


def test_a_network_that_learned_is_healthy_and_its_phase_only_describes_it():
    assert said(stack()).startswith("Verdict: healthy (net gain 24.4, chaotic phase")
    assert "accuracy from 12.3% to 87.9% and the net gain from 2.29 to 24.4" in said(stack())
    assert "is no test of health" in said(stack(), verbose=True)
    assert not {"sharpened", "sharpening", "gradients"} & set(said(stack(), True).split())


def test_one_gain_is_in_view_and_the_raw_ones_are_behind_verbose():
    assert "195" not in said(stack()) and "raw" not in said(stack())
    assert "raw gain measured through them is 195" in said(stack(), verbose=True)


def test_the_product_is_in_the_unit_of_the_net_gain():
    # Independent layers that widen and are normalised: the two must then be equal.
    layers = [Layer("a", 4, 64), Layer("b", 64, 16)]
    only = snapshot([8.0, 0.75], q=[0.5, 0.25], q_input=2.0)
    made = session(only, options={}, layers=layers)
    product, gain = (MEASURES[key].values(made, only) for key in ("net_product", "net_gain"))
    assert product == pytest.approx(gain) == [8 / 16 * 2 / 0.5, 6 / 4 * 2 / 0.25]
    only.gain = [8.0, 12.0]
    assert MEASURES["net_product"].values(made, only) == pytest.approx(product)


def test_the_gain_is_read_as_a_squared_norm():
    assert "shrinks 10 times" in said(session(snapshot([0.1, 0.1])), verbose=True)


def test_a_close_call_and_the_depth_of_crossing_are_told():
    text = said(session(snapshot([1.25] * 10)), verbose=True)
    assert "near the edge of the range" in text
    assert "would leave the critical range at depth 11" in text


def test_a_range_fault_is_placed_and_the_phase_still_given():
    made = session(snapshot([4.0] * 5 + [None] * 3, range_fault=RangeFault(5, "overflow")))
    assert "net gain 1,024, float32 overflows at layer 6" in said(made)
    assert "The phase is chaotic" in said(made, verbose=True)


def test_notes_stay_in_the_brief_readout():
    made = session(snapshot([1.0]), notes=["Skipped the pooler."])
    assert "Note: Skipped the pooler." in said(made)
    assert "Note: Skipped the pooler." in as_text(snapshot_report(made, made.snapshots[0]))


def test_the_brief_table_has_the_layers_and_measures_that_findings_name():
    made = sick(VANISHING, MERGING, depth=200)
    made.snapshots[0].measures["cosine"] = [0.5, 0.75, 0.875] + [1.0] * 197
    lines = as_text(session_report(made)).splitlines()
    assert "0.875" in next(line for line in lines if line.startswith("dense3 "))
    assert len(lines) < 24


def test_a_users_model_is_not_compared_with_random_layers():
    assert "Random ReLU" in said(session(snapshot([1.0] * 10), options=PLAIN), verbose=True)
    assert "Random ReLU" not in said(session(snapshot([1.0] * 10)), verbose=True)


def test_a_bare_snapshot_is_refused():
    with pytest.raises(TypeError, match="pass its session"):
        critlab.readout(snapshot([1.0]))
