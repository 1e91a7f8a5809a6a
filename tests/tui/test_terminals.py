"""What the app really sends to terminals that can do less."""

import io
import os
import re
import signal
import subprocess
import sys

import pexpect
import pytest

from tests.tui.driving import rising, saved

PLAIN_CODES = {0, 1, 2, 4, 7, 39, 49}
SIXTEEN = {*range(30, 38), *range(40, 48), *range(90, 98), *range(100, 108)}


@pytest.fixture
def spawn(tmp_path):
    children = []

    def start(*flags, **environment):
        words = ["-m", "critlab", "replay", str(saved(tmp_path, rising())), *flags]
        usual = os.environ | {"LC_ALL": "C.UTF-8", "COLORTERM": ""}
        child = pexpect.spawn(sys.executable, words, env=usual | environment, dimensions=(24, 80))
        child.logfile_read = io.BytesIO()
        children.append(child)
        child.expect("Singular values")
        return child

    yield start
    for child in children:
        child.close(force=True)


def tour(child):
    """All that is sent for the overview, the maps and the palette."""
    for keys, shown in (("4", "Jacobian maps"), ("\x10", "Search"), ("quit", r"\(q\)")):
        child.send(keys)
        child.expect(shown)
    child.sendintr()
    child.expect(pexpect.EOF)
    return child.logfile_read.getvalue()


def style_codes(output):
    styles = re.findall(rb"\x1b\[([\d;]+)m", output)
    return {int(code) for style in styles for code in style.split(b";")}


def test_no_color_sends_no_colour_and_signs_in_its_place(spawn):
    output = tour(spawn(NO_COLOR="1", COLORTERM="truecolor"))
    assert style_codes(output) <= PLAIN_CODES
    assert b"####" in output and b"====" in output


def test_sixteen_colours_and_a_locale_without_unicode(spawn):
    output = tour(spawn(TERM="xterm", LC_ALL="C"))
    assert PLAIN_CODES < style_codes(output) | PLAIN_CODES <= PLAIN_CODES | SIXTEEN
    assert output.isascii() and b"\\u" not in output


def test_ascii_in_256_colours(spawn):
    output = tour(spawn("--ascii", TERM="tmux-256color"))
    assert output.isascii() and b"38;5;" in output and b"38;2;" not in output


def test_sigterm_restores_the_terminal(spawn):
    child = spawn()
    child.kill(signal.SIGTERM)
    child.expect_exact("\x1b[?1049l")
    child.expect(pexpect.EOF)
    assert child.wait() == 128 + signal.SIGTERM


def test_the_first_frame_needs_no_numerical_library():
    code = "import sys, critlab.tui.app; print(*{'numpy', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""
