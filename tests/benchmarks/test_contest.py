"""A contender that crashes or stalls never leaves a benchmark waiting."""

import multiprocessing

import pytest

from benchmarks.contest import contest

CRASHES, STALLS = ("os:_exit", (1,)), ("time:sleep", (600,))


def test_an_optional_contender_is_left_out(capsys):
    assert contest({"slow": STALLS}, turns=1, optional=["slow"], patience=0.01) == {}
    assert "slow gave no answer" in capsys.readouterr().out


def test_a_crash_ends_the_others(tmp_path, monkeypatch):
    (tmp_path / "sound.py").write_text("def make(): return 7, lambda: 1")
    monkeypatch.syspath_prepend(tmp_path)
    entries = {"sound": ("sound:make", ()), "peer": CRASHES}
    before = multiprocessing.active_children()
    with pytest.raises(SystemExit, match="peer crashed"):
        contest(entries, turns=1)
    assert set(multiprocessing.active_children()) <= set(before)
    assert [result.check for result in contest(entries, 1, optional=["peer"]).values()] == [7]
