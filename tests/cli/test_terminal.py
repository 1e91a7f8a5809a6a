"""The whole program in a real pseudo-terminal."""

import os
import signal
import sys

import pexpect
import psutil
import pyte
import pytest

from critlab.runs.catalogue import list_sessions
from critlab.runs.feed import load
from tests.run.small import ENDLESS, FILES, flags, names, training, wait_for, wait_until


class Terminal:
    def __init__(self, *words):
        self.child = pexpect.spawn(
            sys.executable,
            ["-m", "critlab", *map(str, words)],
            dimensions=(24, 200),
            env=os.environ | {"TERM": "xterm-256color"},
        )
        self.screen = pyte.Screen(200, 24)
        self._stream = pyte.ByteStream(self.screen)
        self.output = b""

    def _read(self):
        try:
            data = self.child.read_nonblocking(1 << 16, timeout=0.05)
        except (pexpect.TIMEOUT, pexpect.EOF):
            return False
        self.output += data
        self._stream.feed(data)
        return True

    def wait_to_show(self, text):
        def shown():
            alive = self._read() or self.child.isalive()
            lines = "\n".join(self.screen.display)
            assert alive or text in lines, lines
            return text in lines

        wait_until(shown)

    def exit_status(self):
        wait_until(lambda: not self._read() and not self.child.isalive())
        return self.child.exitstatus

    def hang_up(self):
        """As when a connection drops: the far end closes, and the system sends SIGHUP."""
        self.child.ptyproc.fileobj.close()


@pytest.fixture
def terminal():
    opened = []
    yield lambda *words: opened.append(Terminal(*words)) or opened[-1]
    for each in opened:
        if each.child.isalive():
            each.child.kill(signal.SIGKILL)


def still_trains(path):
    step = wait_for(path, training).progress.step
    return wait_for(path, lambda feed: feed.progress.step > step or not training(feed)).state


def test_a_run_outlives_a_hang_up_and_a_detach_and_is_stopped_from_a_later_viewer(path, terminal):
    first = terminal(*flags(out=path, **ENDLESS))
    first.wait_to_show("LIVE")
    second = terminal("attach")
    second.wait_to_show("LIVE")

    viewer = psutil.Process(first.child.pid)
    first.hang_up()
    wait_until(lambda: viewer.status() == psutil.STATUS_ZOMBIE, seconds=20)
    assert still_trains(path) == "running"

    second.child.send("q")
    second.wait_to_show("Detach")
    second.child.send("d")
    assert second.exit_status() == 0
    assert f"critlab attach {path}".encode() in second.output
    assert still_trains(path) == "running"

    third = terminal("attach", "run")
    third.wait_to_show("LIVE")
    third.child.send("q")
    third.wait_to_show("Detach")
    third.child.send("s")
    assert third.exit_status() == 0
    assert load(path).status == "stopped"


def test_ctrl_c_on_the_screen_saves_the_run(path, terminal):
    screen = terminal(*flags(out=path, **ENDLESS))
    screen.wait_to_show("LIVE")
    wait_for(path, training)
    screen.child.sendintr()
    assert screen.exit_status() == 130
    assert load(path).status == "stopped"
    wait_until(lambda: names(path.parent) == FILES)


def test_a_killed_worker_is_shown_as_dead(path, terminal):
    screen = terminal(*flags(out=path, **ENDLESS))
    screen.wait_to_show("LIVE")
    os.kill(wait_for(path, training).progress.pid, signal.SIGKILL)
    screen.wait_to_show("DEAD")


def test_bad_input_that_only_the_worker_finds_is_still_one_line_and_status_2(path, terminal):
    screen = terminal(*flags(out=path.parent / "new" / "run.json", weights="absent.npz"))
    assert screen.exit_status() == 2
    after_the_screen = screen.output.rpartition(b"\x1b[?1049l")[2]
    assert after_the_screen.count(b"\n") == 1
    assert b"absent.npz" in after_the_screen
    assert names(path.parent) == []
    assert all(entry.example for entry in list_sessions())


def test_a_batch_run_draws_a_bar_and_outlives_its_terminal(path, terminal):
    screen = terminal("--batch", "--ascii", *flags(out=path, **ENDLESS))
    screen.wait_to_show("------   0%  step ")
    screen.hang_up()
    for _ in range(4):  # long enough for the bar to be drawn again
        assert still_trains(path) == "running"
    screen.child.kill(signal.SIGTERM)
    assert screen.child.wait() == 128 + signal.SIGTERM
    assert load(path).status == "stopped"
