"""Locks and requests, as they must work between hosts and on file systems with no `flock`."""

import errno
import fcntl
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import psutil
import pytest

from critlab.runs.feed import Feed, load
from critlab.session import lease, live
from critlab.session.claim import holding
from critlab.session.live import PAUSE, RUN, STOP, Busy, LiveFile, is_alive, read_live, send
from critlab.session.storage import replacing
from tests.run.small import names, wait_until
from tests.session.recording import begun, die, steps
from tests.sweep.sweeping import supervised

RENEW, EXPIRY = 0.2, 2.0
WRITER = f"""
import sys, time
from critlab.session import lease
from critlab.session.storage import replacing
from tests.session.recording import begun

path, scope, skew = sys.argv[1:]
lease.RENEW_SECONDS, clock = {RENEW}, time.time
time.time = lambda: clock() + float(skew)
if scope:
    lease._scope = lambda: scope
with begun(path, 2) as recorder, replacing(recorder.path) as file:
    file.write(b"stale")
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "RENEW_SECONDS", RENEW)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", EXPIRY)
    return tmp_path / "run.json"


@contextmanager
def writer(path, scope="", skew=0):
    """A process in the midst of saving its session, on this host or as if on another."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-c", WRITER, str(path), scope, str(skew)]
    with supervised(subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes)) as process:
        assert process.stdout.readline(), process.stderr.read()
        yield process


def rewrite_holder(path, **changes):
    file = Path(f"{path}.live")
    holder = msgspec.structs.replace(lease.read_lock(file).holder, **changes)
    with file.open("r+b") as opened:
        opened.write(lease._sealed(msgspec.json.encode(holder)))


def test_a_run_needs_no_locks_from_its_file_system(path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    for module, name in ((fcntl, "flock"), (fcntl, "lockf"), (os, "link"), (os, "symlink")):
        monkeypatch.setattr(module, name, unsupported)
    with begun(path, 2) as recorder:
        with pytest.raises(Busy, match=f"{os.getpid()} on "):
            LiveFile.lock(path)
        assert Feed(path).state == "running"
        assert send(path, STOP) and recorder.should_stop()
    assert names(path.parent) == ["run.json"]


def test_a_request_outlasts_the_writers_stale_pages(path):
    """An NFS client sends back the whole of a page that it has written to."""
    with begun(path) as recorder:
        cached = Path(f"{path}.live").read_bytes()
        send(path, STOP)
        os.pwrite(recorder._live.descriptor, cached, 0)
        assert recorder.should_stop()


def test_a_request_is_seen_where_an_open_file_shows_no_change(path, monkeypatch):
    monkeypatch.setattr(live, "_REOPEN_SECONDS", 0.01)
    with begun(path) as recorder:
        assert recorder._live.request() == RUN
        (path.parent / "new").write_bytes(PAUSE)
        (path.parent / "new").replace(f"{path}.request")
        wait_until(lambda: recorder._live.request() == PAUSE, seconds=20)


def test_a_stop_that_a_dead_run_never_read_does_not_stop_the_next(path):
    with writer(path):
        assert send(path, STOP)
    with begun(path, overwrite=True) as recorder:
        assert not recorder.should_stop()


def test_on_this_host_a_suspended_run_lives_and_a_killed_one_is_dead_at_once(path, monkeypatch):
    with writer(path) as process:
        process.send_signal(signal.SIGSTOP)
        rewrite_holder(path, renewed=0)
        assert is_alive(path)
        with pytest.raises(Busy):
            LiveFile.lock(path)
        rewrite_holder(path, renewed=time.time() + 1e6)
        process.kill()
        unreaped = psutil.Process(process.pid)
        wait_until(lambda: unreaped.status() == psutil.STATUS_ZOMBIE, seconds=20)
        assert Feed(path).state == "dead"
        monkeypatch.setattr(time, "sleep", pytest.fail)
        LiveFile.lock(path).remove()


def test_another_process_with_a_dead_runs_pid_is_not_taken_for_it(path):
    die(begun(path))
    rewrite_holder(path, released=False)
    assert is_alive(path)
    rewrite_holder(path, started=lease._started(os.getpid()) - 60)
    assert not is_alive(path)


def test_a_copy_of_a_live_run_is_dead_and_can_be_taken(path, tmp_path_factory):
    with begun(path, 2):
        copy = shutil.copytree(path.parent, tmp_path_factory.mktemp("to") / "copy") / path.name
        assert (Feed(path).state, Feed(copy).state) == ("running", "dead")
        LiveFile.lock(copy).remove()


def test_a_run_on_another_host_lives_while_it_answers(path):
    with writer(path, "elsewhere") as process:
        renewed = lease.read_lock(Path(f"{path}.live")).holder.renewed
        wait_until(lambda: time.time() > renewed + EXPIRY and is_alive(path), seconds=20)
        process.kill()
        wait_until(lambda: Feed(path).state == "dead", seconds=20)
    assert steps(load(path)) == [0, 1]


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_a_wrong_clock_neither_frees_a_live_lock_nor_keeps_a_dead_one(path, monkeypatch, skew):
    with writer(path, "elsewhere", skew), monkeypatch.context() as patient:
        patient.setattr(lease, "RENEW_SECONDS", 5)
        patient.setattr(lease, "EXPIRY_SECONDS", 30)
        with pytest.raises(Busy):
            LiveFile.lock(path)
    LiveFile.lock(path).remove()


def test_a_run_that_wakes_after_it_was_replaced_writes_nothing(path):
    with writer(path, "elsewhere") as sleeper:
        sleeper.send_signal(signal.SIGSTOP)
        with begun(path, 5, overwrite=True), replacing(path) as file:
            file.write(path.read_bytes())
            file.flush()
            before = {name: (path.parent / name).read_bytes() for name in names(path.parent)}
            sleeper.send_signal(signal.SIGCONT)
            assert b"taken over" in sleeper.communicate()[1]
            assert names(path.parent) == list(before) and is_alive(path)
            del before["run.json.live"]
            assert before == {name: (path.parent / name).read_bytes() for name in before}
    assert steps(load(path)) == [0, 1, 2, 3, 4]


def test_of_many_that_find_a_dead_lock_one_gets_it(path, monkeypatch):
    unlink, start = Path.unlink, threading.Barrier(6)
    # The gap between finding a lock dead and deleting it is where two could both win.
    monkeypatch.setattr(Path, "unlink", lambda *a, **k: (time.sleep(0.002), unlink(*a, **k)))

    def contend(number):
        start.wait()
        time.sleep(number / 1000)
        with suppress(Busy):
            return LiveFile.lock(path)

    with ThreadPoolExecutor(6) as pool:
        for _ in range(10):
            (winner,) = filter(None, pool.map(contend, range(6)))
            assert winner.is_held()
            winner.close()
    assert names(path.parent) == ["run.json.live"]


@pytest.mark.parametrize("debris", ["empty", "damaged", "link", "takeover"])
def test_what_a_crash_leaves_of_a_lock_can_be_replaced(path, debris):
    file = Path(f"{path}.live")
    if debris == "link":
        file.symlink_to("nowhere")
    elif debris == "takeover":
        for dead in (file, Path(f"{file}.partial")):
            lease.Lease.create(dead).release()
    else:
        file.write_bytes(b"" if debris == "empty" else b"r{\xff")
    assert not getattr(read_live(path), "alive", False)
    LiveFile.lock(path).remove()
    assert names(path.parent) == []


@pytest.mark.parametrize("released", [False, True])
def test_no_damaged_byte_revives_a_dead_lock(path, released):
    die(begun(path))
    rewrite_holder(path, released=released, started=-100)
    file = Path(f"{path}.live")
    whole = file.read_bytes()
    for at in range(lease.HEADER):
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        assert not is_alive(path)


def test_a_lock_can_be_taken_while_the_interpreter_exits(path, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with holding(path):
        assert is_alive(path)
    assert names(path.parent) == []


def test_a_lock_that_cannot_be_written_is_not_left_behind(path, monkeypatch):
    def full(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(os, "pwrite", full)
    with pytest.raises(OSError, match="quota"):
        LiveFile.lock(path)
    assert names(path.parent) == []
