import os
import threading

import pytest

from critlab.errors import InputError
from critlab.runs import control
from critlab.runs import feed as feed_module
from critlab.runs.feed import Feed, load
from critlab.runs.recorder import Recorder
from critlab.session.claim import claim
from critlab.session.files import save
from critlab.session.live import PAUSE, RUN, send
from critlab.session.records import Session
from tests.report import made
from tests.session.recording import begun, die, snapshot, steps


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.json"


def test_a_feed_follows_a_run_from_its_start_to_its_end(path):
    recorder = Recorder(claim(path, {"seed": 7}, origin="torch"))
    recorder.announce("Loading data")
    feed = Feed(path)
    assert (feed.state, feed.progress.activity) == ("starting", "Loading data")
    assert (feed.session.origin, feed.session.config) == ("torch", {"seed": 7})

    recorder.begin(Session(layers=made.session(snapshot(0)).layers, total_steps=10))
    recorder.add(snapshot(0))
    recorder.add_losses([(4, 0.25)])
    recorder.report(4)
    assert feed.poll()
    assert (feed.state, steps(feed.session)) == ("running", [0])
    assert (feed.progress.step, feed.progress.train_loss, feed.progress.activity) == (4, 0.25, "")
    assert feed.session.verdict.phase == "critical"
    assert not feed.poll()

    recorder.add(snapshot(10))
    recorder.end("finished")
    assert feed.poll()
    assert (feed.state, feed.session) == ("finished", recorder.session)
    assert not feed.poll()
    assert list(path.parent.iterdir()) == [path]


def test_a_killed_writer_is_dead_to_old_and_new_viewers(path):
    recorder = begun(path, 3)
    early = Feed(path)
    die(recorder)
    assert early.poll()
    for feed in (early, Feed(path)):
        assert (feed.state, feed.session.status) == ("dead", "failed")
        assert steps(feed.session) == [0, 1, 2]


def test_a_backlog_arrives_in_bounded_parts(path, monkeypatch):
    monkeypatch.setattr(feed_module, "_BYTES_PER_POLL", 2000)
    with begun(path, 40):
        feed = Feed(path)
        assert feed.behind
        assert 0 < len(feed.session.snapshots) < 10
        assert steps(load(path)) == list(range(40))


def test_progress_takes_no_room_however_long_the_run(path):
    with begun(path, 1) as recorder:
        sizes = {file: file.stat().st_size for file in path.parent.iterdir()}
        for step in range(300):
            recorder.announce("\x01" * step * 10)
            recorder.report(step)
        assert sizes == {file: file.stat().st_size for file in path.parent.iterdir()}
        assert Feed(path).progress.step == 299


def test_rate_and_time_left_follow_the_clock(monkeypatch):
    now = [100.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    recorder = Recorder()
    recorder.begin(Session(total_steps=1000))
    for step in range(0, 500, 50):
        recorder.report(step)
        now[0] += 2
    assert (recorder.progress.steps_per_second, recorder.progress.seconds_left) == (25, 22)


def test_a_pause_holds_the_writer_until_it_is_lifted_and_a_stop_is_final(path):
    with begun(path) as recorder:
        assert not recorder.should_stop()
        assert send(path, PAUSE)
        waiting = threading.Thread(target=recorder.should_stop)
        waiting.start()
        feed = Feed(path)
        while feed.state != "paused":
            feed.poll()
        assert waiting.is_alive()
        assert send(path, RUN)
        waiting.join()
        assert Feed(path).state == "running"
        assert control.stop(path)
        send(path, RUN)
        assert recorder.should_stop()
    assert not control.stop(path)


def test_two_writers_never_share_a_session(path):
    (path.parent / "link.json").symlink_to(path)
    with begun(path, 2):
        for name in (path, path.parent / "link.json"):
            with pytest.raises(InputError, match="being written by another process"):
                claim(name, {}, overwrite=True)
        assert Feed(path).state == "running"


def test_an_existing_session_is_replaced_only_when_asked_and_once_the_run_begins(path):
    save(made.stack(), path)
    with pytest.raises(InputError, match="--overwrite"):
        claim(path, {})
    Recorder(claim(path, {}, overwrite=True)).end("failed")
    assert (load(path), list(path.parent.iterdir())) == (made.stack(), [path])
    begun(path, 1, overwrite=True).end("finished")
    assert steps(load(path)) == [0]


def test_runs_started_in_the_same_second_get_their_own_files(monkeypatch):
    monkeypatch.setattr("time.strftime", lambda _: "now")
    begun(None).end("finished")
    with begun(None) as second, begun(None) as third:
        assert (second.path.name, third.path.name) == ("run-now-2.json", "run-now-3.json")


@pytest.mark.parametrize("name", ["file/run.json", ".", "x" * 250 + ".json", os.devnull])
def test_an_unwritable_place_is_refused(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="--out"):
        claim(tmp_path / name, {}, overwrite=True)
    assert [entry.name for entry in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize(
    ("error", "status"), [(KeyboardInterrupt(), "stopped"), (ValueError("odd"), "failed")]
)
def test_an_exception_ends_the_session_with_what_it_has(path, error, status):
    with pytest.raises(type(error)), begun(path, 2):
        raise error
    assert (load(path).status, steps(load(path))) == (status, [0, 1])
