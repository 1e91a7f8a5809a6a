"""Health and findings are the same wherever a session is shown."""

import csv
import io
import json

from rich.console import Console

from critlab.cli.main import main
from critlab.report.readout import title
from critlab.report.tables import session_report
from critlab.runs.catalogue import find_session
from critlab.runs.feed import load
from critlab.session.files import save
from critlab.session.storage import sessions_folder
from critlab.sweeps.feed import SweepFeed
from tests.report.made import MERGING, VANISHING, found, session, snapshot, stack
from tests.report.made_sweep import sweep_folder
from tests.report.test_new_measure import exported, line_with
from tests.tui.driving import saved, watching


def printed(capsys, *words):
    capsys.readouterr()
    assert main([*map(str, words)]) == 0
    return capsys.readouterr().out


def test_a_session_by_every_way_out(tmp_path, capsys):
    path = saved(sessions_folder(), found(session(snapshot([1.0] * 4)), VANISHING, MERGING), "zq")
    assert printed(capsys, "replay", path, "--batch").startswith("Verdict: failing")
    assert MERGING.evidence in printed(capsys, "replay", path, "--verbose")
    assert line_with(printed(capsys, "list"), "zq ").split()[3:6] == ["failing", "vanishing", "+1"]
    verdict = json.loads(printed(capsys, "replay", path, "--json"))["verdict"]
    listed = next(e for e in json.loads(printed(capsys, "list", "--json")) if e["name"] == "zq")
    assert listed["verdict"] == verdict and verdict["health"] == "failing"

    row = exported(path, tmp_path / "a.csv")[-1]
    assert (row["health"], row["findings"]) == ("failing", "vanishing inputs_merge")
    table = exported(path, tmp_path / "b.csv", "--table=findings")
    assert [row["evidence"] for row in table] == [f["evidence"] for f in verdict["findings"]]
    heading = f"zq – failing: {title(VANISHING)} (dense2"
    assert any(text.startswith(heading) for text in exported(path, tmp_path / "a.svg"))

    compared = printed(capsys, "compare", path, saved(tmp_path, stack()), "--batch")
    assert ["health", "failing", "healthy"] in [line.split() for line in compared.splitlines()]
    assert "vanishing" in line_with(compared, "findings") and "inputs_merge" in compared


def test_to_have_no_findings_is_an_empty_table(tmp_path):
    exported(saved(tmp_path, found(stack())), tmp_path / "a.csv", "--table=findings")
    (header,) = csv.reader((tmp_path / "a.csv").read_text().splitlines())
    assert header[:2] == ["code", "severity"]


def test_the_default_run_is_printed_without_red_or_yellow():
    console = Console(file=io.StringIO(), force_terminal=True, color_system="standard", record=True)
    segments = console.render(session_report(load(find_session("stack")), verbose=True))
    colours = {s.style.color.name for s in segments if s.style and s.style.color}
    assert "green" in colours and not colours & {"red", "yellow"}


async def test_a_sweep_by_every_way_out(tmp_path, capsys):
    folder = sweep_folder(tmp_path / "sweep")
    for index, outcome in enumerate(SweepFeed(folder).outcomes):
        findings = {0: [VANISHING, MERGING], 2: [MERGING], 3: [MERGING]}.get(index, [])
        save(found(load(outcome.path), *findings), outcome.path)

    text = printed(capsys, "replay", folder, "--batch")
    assert "Verdicts: 1 failing, 2 doubtful, 21 healthy" in text
    assert f"{title(VANISHING)} in 1 run: sigma_w2=1 sigma_b2=0" in map(
        str.strip, text.splitlines()
    )
    assert line_with(text, "failing 1/2").split()[:2] == ["1", "0"]
    points = json.loads(printed(capsys, "replay", folder, "--json"))["summary"]["points"]
    assert [point["health"] for point in points[:3]] == ["failing", "doubtful", "healthy"]
    assert points[1]["findings"] == {"inputs_merge": 2}

    runs = exported(folder, tmp_path / "a.csv")
    assert (runs[0]["health"], runs[0]["findings"]) == ("failing", "vanishing inputs_merge")
    table = exported(folder, tmp_path / "b.csv", "--table=findings")
    assert [row["seed"] for row in table] == ["0", "0", "0", "1"]
    assert "failing" in exported(folder, tmp_path / "a.svg", "--plot=health-diagram")

    async with watching(folder, theme="terminal") as user:
        assert "✕ 1 failing  ! 2 doubtful  ✓ 21 healthy" in user.text
        assert "vanishing +1" in user.line_with("✕ failing")
        assert "✕✕✕✕" in await user.press("4") and "!!!!" in user.text
