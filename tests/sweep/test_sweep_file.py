"""A sweep as one JSON file."""

import json

import pytest

from critlab.cli.main import main
from critlab.errors import InputError
from critlab.runs.catalogue import find_session, list_sessions
from critlab.runs.feed import load
from critlab.session.storage import sessions_folder
from critlab.sweeps import summary
from critlab.sweeps.feed import SweepFeed
from tests.report.made_sweep import sweep_folder, watched


@pytest.fixture
def saved(tmp_path):
    feed = SweepFeed(sweep_folder(tmp_path / "grid", skip=range(5, 24)))
    feed.outcomes[1].path.write_text("{")
    assert main(["export", str(feed.folder), "--to", str(tmp_path / "sweep.json")]) == 0
    return tmp_path / "sweep.json"


def test_the_file_stands_for_the_folder(saved, capsys):
    folder, file = SweepFeed(saved.parent / "grid"), SweepFeed(find_session(str(saved)))
    assert file.counts() == {"finished": 4, "failed": 1, "waiting": 19}
    assert (file.sweep, summary.rows(file.outcomes)) == (
        folder.sweep,
        summary.rows(folder.outcomes),
    )
    assert "is damaged" in file.outcomes[1].message
    assert str(saved.parent) not in saved.read_text()
    assert load(find_session(str(file.outcomes[2].path))) == load(folder.outcomes[2].path)
    assert main(["replay", str(saved), "--json"]) == 0
    assert capsys.readouterr().out == saved.read_text()


def test_it_opens_after_another_program_has_rewritten_it(saved):
    before = summary.rows(SweepFeed(saved).outcomes)
    saved.write_text("\ufeff" + json.dumps(json.loads(saved.read_text()), indent=2, sort_keys=True))
    assert summary.rows(SweepFeed(find_session(str(saved))).outcomes) == before


def test_it_is_listed_and_is_no_manifest(tmp_path):
    for seed in (0, 1):
        watched(sessions_folder() / "own" / f"{seed}.json", {"seed": seed})
    folder = sessions_folder() / "own"
    assert main(["export", str(folder), "--to", str(folder / "sweep.json")]) == 0
    assert (SweepFeed(folder).sweep.run_count, SweepFeed(folder).sweep.notes) == (2, [])
    entry = list_sessions()[0]
    assert (entry.path, entry.status) == (folder / "sweep.json", "sweep")


def test_a_folders_name_does_not_lead_to_its_older_export(saved):
    folder = saved.with_name("grid")
    saved.rename(folder.with_suffix(".json"))
    assert find_session(str(folder)) == folder


def member(file, point=(1.0, 0.0)):
    return lambda whole: whole["sweep"].update(members=[[file, point, 0]])


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda whole: whole["runs"].pop(), "lists 4 sessions and holds 3"),
        (lambda whole: whole.pop("sweep"), "missing required field `sweep`"),
        (lambda whole: whole["sweep"].update(format=9), "newer critlab"),
        (lambda whole: whole["sweep"].update(axes=3), "Expected `array`"),
        (lambda whole: whole["sweep"]["axes"][0]["values"].append(1.0), "a value twice"),
        (member("../other.json"), "no name for a run"),
        (member("run.json", [7]), "not on its axes"),
    ],
)
def test_damage_is_explained(saved, harm, cause):
    whole = json.loads(saved.read_text())
    harm(whole)
    saved.write_text(json.dumps(whole))
    with pytest.raises(InputError, match=cause):
        SweepFeed(saved)


def test_a_damaged_run_costs_only_itself_and_a_cut_file_says_so(saved, capsys):
    whole = json.loads(saved.read_text())
    whole["runs"][0]["layers"] = []
    saved.write_text(json.dumps(whole))
    assert SweepFeed(saved).counts()["finished"] == 3
    saved.write_text(saved.read_text()[:-99])
    assert main(["replay", str(saved), "--batch"]) == 2
    assert "is damaged: Input data was truncated" in capsys.readouterr().err


def test_no_command_writes_over_a_sweep_or_takes_it_for_one_run(saved, capsys):
    folder, run = saved.parent / "grid", "sigma_w2=1.0,sigma_b2=0.0,seed=0.json"
    files = [saved, folder / "sweep.json", folder / run]
    before = [file.read_bytes() for file in files]
    for words, cause in [
        (["export", folder, "--to", files[1], "--overwrite"], "part of this sweep"),
        (["export", folder, "--to", files[2], "--overwrite"], "part of this sweep"),
        (["export", saved / run, "--to", saved, "--overwrite"], "itself"),
        (["--batch", "--out", saved, "--overwrite"], "is a sweep"),
        (["resume", saved], "is a sweep"),
        (["resume", saved / run, "--batch"], "no checkpoint"),
        (["replay", saved / "other.json", "--batch"], f"such as {run}"),
    ]:
        assert main([*map(str, words)]) == 2
        assert cause in capsys.readouterr().err
    assert [file.read_bytes() for file in files] == before
