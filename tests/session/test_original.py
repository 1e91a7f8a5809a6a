import json
from pathlib import Path

import pytest

from critlab.diagnose.verdict import final_verdict
from critlab.errors import InputError
from critlab.report.tables import as_text, session_report
from critlab.runs.feed import load
from critlab.session.derived import chi_per_unit
from critlab.session.files import save

ORIGINAL = Path(__file__).with_name("criticality.json")


def rewritten(tmp_path, change):
    document = json.loads(ORIGINAL.read_text())
    change(document)
    path = tmp_path / "criticality.json"
    path.write_text(json.dumps(document))
    return path


def test_it_shows_what_the_file_has():
    start, end = load(ORIGINAL).snapshots
    assert (start.accuracy, end.accuracy) == (0.1226, 0.8822)
    assert start.chi == pytest.approx([8.36, 0.970, 1.240, 1.000, 1.541], rel=1e-3)
    assert end.probe_participation[0] == pytest.approx(37.01, rel=1e-3)


def test_what_the_file_lacks_is_absent_and_a_note_says_so():
    session = load(ORIGINAL)
    start = session.snapshots[0]
    assert start.gain == start.q == start.participation == []
    assert session.verdict.phase is final_verdict(session).phase is None
    assert chi_per_unit(session, start)[:2] == pytest.approx([8.356 / 16, 0.970], rel=1e-3)
    text = " ".join(as_text(session_report(session, verbose=True)).split())
    assert "Verdict: none" in text
    assert "raw chi, which counts widening, is 136" in text
    assert "the script's constants" in text


def test_nan_is_a_missing_value(tmp_path):
    path = rewritten(tmp_path, lambda file: file["trained"][2].update(chi=float("nan"), pr=1e999))
    assert "NaN" in path.read_text()
    end = load(path).snapshots[-1]
    assert (end.chi[2], end.probe_participation[2]) == (None, None)


def test_it_survives_being_saved_as_a_session(tmp_path):
    save(load(ORIGINAL), tmp_path / "saved.json")
    assert load(tmp_path / "saved.json") == load(ORIGINAL)


@pytest.mark.parametrize(
    "change",
    [
        lambda file: file["trained"].pop(),
        lambda file: file.update(init=[]),
        lambda file: file["init"][0].update(chi="large"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, change):
    with pytest.raises(InputError, match=r"criticality\.json"):
        load(rewritten(tmp_path, change))
