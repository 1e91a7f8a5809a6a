"""Sweeps on this machine, with real workers."""

import json
import os
import signal

import psutil
import pytest

from critlab.cli.main import main
from critlab.runs.feed import load
from critlab.session.live import PAUSE, read_live, send
from critlab.session.storage import sessions_folder
from critlab.sweeps.coordinator import Settings, launch_sweep
from critlab.sweeps.feed import SweepFeed
from critlab.sweeps.plan import claim_folder, plan_sweep
from tests.run.small import ENDLESS, SMALL, names, outcome, run, spawn, wait_until
from tests.sweep.sweeping import supervised, watch, words


@pytest.fixture(autouse=True)
def hang_up_handler():
    before = signal.getsignal(signal.SIGHUP)
    yield
    signal.signal(signal.SIGHUP, before)


def stamps(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.iterdir()}


def test_runs_are_ordinary_sessions_and_only_the_missing_ones_are_done(tmp_path, capsys):
    command = words(None, "lr=0.01,1e30", optimizer="sgd", norm="none")
    assert main([*command, "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert [session["status"] for session in printed["runs"]] == ["finished", "diverged"]
    assert printed["summary"]["counts"] == {"finished": 1, "diverged": 1}
    (folder,) = sessions_folder().iterdir()
    run(tmp_path / "alone.json", lr=0.01, optimizer="sgd", norm="none")
    assert outcome(folder / "lr=0.01,seed=0.json") == outcome(tmp_path / "alone.json")

    before = stamps(folder)
    assert main([*command, "--batch"]) == 0
    assert stamps(folder) == before
    table = capsys.readouterr().out
    assert "1 finished, 1 diverged" in table
    assert main(["replay", str(folder), "--batch"]) == 0
    assert capsys.readouterr().out == table

    assert main([*command, "--seeds=2", "--batch", "--workers=1"]) == 0
    del before["sweep.json"]
    assert before.items() < stamps(folder).items()
    assert SweepFeed(folder).counts() == {"finished": 2, "diverged": 2}
    assert not [name for name in names(folder) if not name.endswith((".json", ".npz"))]


def test_a_measurement_that_a_power_cut_left_empty_is_done_again(tmp_path):
    command = [*words(tmp_path / "s", "depth=1,2", epochs=0), "--batch", "--workers=1"]
    assert main(command) == 0
    (tmp_path / "s" / "depth=2,seed=0.json").write_bytes(b"")
    assert main(command) == 0
    assert SweepFeed(tmp_path / "s").counts() == {"finished": 2}


def test_bad_input_fails_one_run_or_if_it_fails_all_leaves_nothing(tmp_path, capsys):
    folder, absent = tmp_path / "sweep", tmp_path / "absent.npz"
    assert main(words(folder, "depth=1,2", weights=absent, workers=1)) == 2
    assert "absent.npz" in capsys.readouterr().err
    assert not folder.exists()

    absent.write_text("damaged")
    assert main(words(folder, f"data={absent},noise", epochs=0, workers=1)) == 1
    assert "absent.npz" in capsys.readouterr().out
    assert [outcome.state for outcome in SweepFeed(folder).outcomes] == ["failed", "finished"]


def test_a_crash_a_hang_up_and_ctrl_c_lose_nothing(tmp_path):
    folder = tmp_path / "sweep"
    command = words(folder, "depth=1,2,3", workers=1, probe_every=1000, **ENDLESS)
    with supervised(spawn(*command, start_new_session=True)) as process:
        first, second, third = watch(folder, lambda feed: feed.outcomes[0].done).outcomes
        os.killpg(process.pid, signal.SIGHUP)
        (worker,) = psutil.Process(process.pid).children()
        worker.kill()
        watch(folder, lambda feed: feed.outcomes[1].done)
        os.killpg(process.pid, signal.SIGINT)
        _, told = process.communicate()
    assert process.returncode == 130
    assert "The same command does the rest" in told
    assert [o.state for o in SweepFeed(folder).outcomes] == ["failed", "stopped", "waiting"]
    assert load(first.path).snapshots
    assert not third.path.exists()

    kept = load(second.path).snapshots
    with supervised(spawn(*command, "--workers=2")) as process:
        reached = outcome(second.path)[-1]["step"]
        watch(folder, lambda feed: [o.state for o in feed.outcomes[:2]] == ["running"] * 2)
        watch(folder, lambda feed: len(feed.outcomes[1].history) > len(kept))
        process.kill()
        # Workers that lose their coordinator save and end by themselves.
        watch(
            folder,
            lambda feed: feed.outcomes[1].state == "stopped" and not feed.counts()["running"],
        )
    assert load(second.path).snapshots[: len(kept)] == kept
    assert outcome(second.path)[-1]["step"] != reached


def test_a_detached_sweep_pauses_and_stops_on_request(tmp_path):
    options = {name: value for name, value in (SMALL | ENDLESS).items() if name != "depth"}
    sweep = plan_sweep(["depth=1,2"], [options])
    launch_sweep(
        claim_folder(sweep, tmp_path), Settings(seeds=sweep.seeds, device="cpu", workers=1)
    )
    try:
        first = watch(tmp_path, lambda feed: feed.outcomes[0].done).outcomes[0]
        send(tmp_path, PAUSE)
        wait_until(lambda: getattr(read_live(first.path).progress, "state", "") == "paused")
    finally:
        assert main(["stop", str(tmp_path)]) == 0
    assert SweepFeed(tmp_path).counts() == {"stopped": 1, "waiting": 1}
