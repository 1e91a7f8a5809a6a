"""Real processes, stopped and killed."""

import json
import os
import random
import resource
import signal
import subprocess
import sys
import time

import pytest

from critlab.runs import control
from critlab.runs.catalogue import list_sessions
from critlab.runs.checkpoint import read_checkpoint
from critlab.runs.feed import Feed, load
from critlab.session.live import PAUSE, RUN, send
from tests.run.small import (
    ENDLESS,
    FILES,
    config,
    flags,
    names,
    outcome,
    resume,
    run,
    spawn,
    training,
    wait_for,
)

KILLS = int(os.environ.get("CRITLAB_TEST_KILLS", "6"))
# The command line, saving at every chance, so that kills often land in the midst of a write.
RESTLESS = """
import sys
from critlab.cli.main import main
from critlab.runs import recorder
recorder._SAVE_SECONDS, recorder._SAVE_SHARE = 0, 1
sys.exit(main())"""


def test_kills_at_random_moments_lose_nothing(path, tmp_path_factory):
    chance = random.Random(0)
    words = flags(out=path, probe_every=7, **ENDLESS)
    kept = []
    for _ in range(KILLS):
        command = [sys.executable, "-c", RESTLESS, *words, "--batch"]
        process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        feed = wait_for(path, training)
        time.sleep(chance.uniform(0, 0.1))
        feed.poll()
        process.kill()
        process.wait()
        assert [entry.status for entry in list_sessions() if not entry.example] == ["dead"]
        before, kept = kept, load(path).snapshots
        for seen in (before, feed.session.snapshots):
            assert kept[: len(seen)] == seen
        words = ["resume", str(path)]
    epochs = int(kept[-1].epoch) + 20
    resume(path, epochs=epochs)
    unbroken = tmp_path_factory.mktemp("unbroken") / "run.json"
    run(unbroken, probe_every=7, epochs=epochs)
    assert outcome(path) == outcome(unbroken)
    assert names(path.parent) == FILES


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_run_but_a_hang_up_does_not_stop_it(path, number):
    process = spawn("--json", *flags(out=path, **ENDLESS))
    step = wait_for(path, training).progress.step
    process.send_signal(signal.SIGHUP)
    wait_for(path, lambda feed: feed.progress.step > step)
    process.send_signal(number)
    out, err = process.communicate()
    assert process.returncode == 128 + number
    assert json.loads(out)["status"] == "stopped"
    assert f"critlab resume {path}" in err
    assert read_checkpoint(path).step >= load(path).snapshots[-1].step > 0
    assert names(path.parent) == FILES


def test_a_batch_run_is_watched_guarded_and_stopped_from_other_shells(path):
    process = spawn("--batch", *flags(out=path, **ENDLESS))
    wait_for(path, training)
    process.stderr.close()  # nobody reads its progress any more
    viewer = spawn("attach", "--json", cwd="/")
    assert "step" in viewer.stderr.readline() or "step" in viewer.stderr.readline()
    rival = spawn("resume", path)
    assert "another process" in rival.communicate()[1]
    assert rival.returncode == 2
    assert spawn("stop", cwd="/").communicate()[1].startswith("Stopped")
    assert names(path.parent) == FILES
    assert viewer.communicate()[0] == path.read_text()
    process.stdout.read()
    assert process.wait() == 128 + signal.SIGTERM


def test_a_background_run_is_paused_continued_and_stopped(path):
    assert control.launch(config(out=path, **ENDLESS)) == path
    assert Feed(path).state == "starting"
    wait_for(path, training)
    send(path, PAUSE)
    feed = wait_for(path, lambda feed: feed.state == "paused")
    time.sleep(0.3)
    assert not feed.poll()
    send(path, RUN)
    wait_for(path, lambda now: now.progress.step > feed.progress.step)
    send(path, PAUSE)
    wait_for(path, lambda feed: feed.state == "paused")
    control.stop(path)
    assert wait_for(path, lambda feed: feed.state == "stopped").session.status == "stopped"


def test_a_write_cut_short_by_the_system_loses_no_complete_snapshot(path, tmp_path_factory):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    run(unbroken := tmp_path_factory.mktemp("unbroken") / "run.json", epochs=24, probe_every=1)
    process = spawn(*flags(out=path, epochs=24, probe_every=1), preexec_fn=limit_files)
    err = process.communicate()[1]
    assert process.returncode == 1
    assert "File too large" in err
    assert "Traceback" not in err
    assert len(load(path).snapshots) > 10
    resume(path)
    assert outcome(path) == outcome(unbroken)
