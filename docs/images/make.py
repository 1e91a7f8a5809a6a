"""Make the screenshots: `python -m docs.images.make [NAME.png ...]`.

Each is the real app on a session, in a pseudo-terminal whose cells are then painted.
It needs the `test` extra.
"""

import io
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib
import pexpect
import pyte
from PIL import Image, ImageDraw, ImageFont

import critlab
from benchmarks.guard.runs import runs
from critlab.cli.main import main

# File, command, columns, rows and the keys to press. The page has none.
SHOTS = [
    ("dashboard.png", "replay stack", 160, 48, "\x1b[F"),
    ("diagnosis.png", "replay {failing}", 100, 30, "\x1b[F"),
    ("traces.png", "replay {watched}", 130, 34, "\x1b[F"),
    ("page.png", None),
    ("maps.png", "replay lenet", 180, 56, "\x1b[F4"),
    ("fan.png", "replay relu50", 130, 40, "3"),
]
# Two sessions are not shipped, and are made for the pictures.
FAILING = {"arch": "mlp", "depth": 30, "width": 64, "norm": "none", "sigma_w2": 0.5, "epochs": 1}
WATCHED = "gpt-07-growing_logits"  # of the guard's benchmark

WIDTH, HEIGHT = 10, 20  # of a cell, in pixels
MARGIN = 12
FONTS = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
DEFAULT_INK, DEFAULT_PAPER = "d0d0d0", "121314"
ANSI = {"brown": "gold", "brightblack": "dimgray", "brightblue": "dodgerblue", "green": "limegreen"}
BRAILLE_DOTS = [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3)]
# Terminals draw these to fill the cell, which a font does not: left, top, right, bottom.
BLOCKS = {
    **{char: (0, 0, (n + 1) / 8, 1) for n, char in enumerate("▏▎▍▌▋▊▉█")},
    "▀": (0, 0, 1, 0.5),
    "▄": (0, 0.5, 1, 1),
    "▐": (0.5, 0, 1, 1),
    "▕": (0.875, 0, 1, 1),
}


def capture(command, columns, rows, keys, **environment):
    with tempfile.TemporaryDirectory() as home:
        usual = {"TERM": "xterm-256color", "COLORTERM": "truecolor", "LC_ALL": "C.UTF-8"}
        private = dict.fromkeys(("XDG_CONFIG_HOME", "XDG_STATE_HOME", "CRITLAB_SESSIONS"), home)
        inherited = {key: os.environ[key] for key in ("PATH", "PYTHONPATH") if key in os.environ}
        child = pexpect.spawn(
            f"{sys.executable} -m critlab {command}",
            env=inherited | usual | private | environment,
            dimensions=(rows, columns),
            encoding="utf-8",
        )
        child.logfile_read = output = io.StringIO()
        child.expect("critlab")
        child.send(keys)
        while child.expect([".+", pexpect.TIMEOUT], timeout=1.5) == 0:
            pass
        child.close(force=True)
    screen = pyte.Screen(columns, rows)
    # pyte does not know the keyboard protocol's escape codes.
    pyte.Stream(screen).feed(re.sub(r"\x1b\[[<>]\d*u", "", output.getvalue()))
    return screen


def colour(name, default):
    name = default if name == "default" else name
    return f"#{name}" if re.fullmatch(r"[0-9a-f]{6}", name) else ANSI.get(name, name)


def paint(screen):
    size = (screen.columns * WIDTH + 2 * MARGIN, screen.lines * HEIGHT + 2 * MARGIN)
    image = Image.new("RGB", size, colour(screen.buffer[0][0].bg, DEFAULT_PAPER))
    draw = ImageDraw.Draw(image)
    fonts = [ImageFont.truetype(FONTS / f"DejaVuSansMono{w}.ttf", 16.6) for w in ("", "-Bold")]

    def fill(x, y, left, top, right, bottom, ink):
        corners = (x + left * WIDTH, y + top * HEIGHT, x + right * WIDTH, y + bottom * HEIGHT)
        a, b, c, d = map(round, corners)
        draw.rectangle((a, b, max(a, c - 1), max(b, d - 1)), ink)

    for row in range(screen.lines):
        for column in range(screen.columns):
            cell, x, y = screen.buffer[row][column], MARGIN + column * WIDTH, MARGIN + row * HEIGHT
            ink, paper = colour(cell.fg, DEFAULT_INK), colour(cell.bg, DEFAULT_PAPER)
            ink, paper = (paper, ink) if cell.reverse else (ink, paper)
            fill(x, y, 0, 0, 1, 1, paper)
            if cell.data in BLOCKS:
                fill(x, y, *BLOCKS[cell.data], ink)
            elif "\u2800" <= cell.data <= "\u28ff":
                for bit, (across, down) in enumerate(BRAILLE_DOTS):
                    if ord(cell.data) >> bit & 1:
                        left, top = 0.1 + across / 2, 0.05 + down / 4
                        fill(x, y, left, top, left + 0.3, top + 0.15, ink)
            else:
                draw.text((x, y), cell.data, ink, fonts[cell.bold])
    return image


def page_top(session):
    """Needs chromium on the PATH."""
    page, picture = session.with_suffix(".html"), session.with_suffix(".png")
    main(["export", str(session), "--to", str(page), "--overwrite"])
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync hide-scrollbars window-size=1200,1420"
    flags += " no-sandbox" if os.geteuid() == 0 else ""
    places = [f"--user-data-dir={session.parent / 'profile'}", f"--screenshot={picture}"]
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), *places, page.as_uri()]
    subprocess.run(command, check=True, capture_output=True)
    return Image.open(picture).convert("RGB")


def watch(name, out):
    run = next(run for run in runs("fit") if run.name == name)
    training = run.start()
    with critlab.watch(training.model, training.inputs, out=out, total_steps=run.steps) as lab:
        for _ in range(run.steps):
            lab.step(training.step())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_STATE_HOME"] = folder  # keeps the run out of the user's list
        failing = Path(folder) / "deep-mlp.json"
        critlab.run(**FAILING, out=str(failing), progress=False)
        watch(WATCHED, watched := Path(folder) / "gpt.json")
        for name, command, *shot in SHOTS:
            if name not in (sys.argv[1:] or [name]):
                continue
            if command is None:
                picture = page_top(watched)
            else:
                picture = paint(capture(command.format(failing=failing, watched=watched), *shot))
            picture = picture.quantize(256, Image.Quantize.MAXCOVERAGE)
            picture.save(Path(__file__).with_name(name), optimize=True)
