"""Sessions to look at, and ways to read what the app draws."""

import asyncio
from contextlib import asynccontextmanager

from critlab.session.files import save
from critlab.session.records import Maps, Pictures
from critlab.tui.bench import Bench, screen_of
from critlab.tui.drawing.box import Box
from critlab.tui.drawing.canvas import Canvas
from critlab.tui.view import View
from tests.report.made import session, snapshot


def pictures(*images, scale=1.0):
    """From lists of rows of signed bytes."""
    data = bytes(value % 256 for image in images for row in image for value in row)
    return Pictures((len(images), len(images[0]), len(images[0][0])), scale, data)


def two_class_maps(label=0, height=4):
    """Class 0 rises with the left half of the input and falls with the right; class 1 is dead."""
    split, dead = [[127, 127, -127, -127]] * height, [[0] * 4] * height
    image = [[0, 40, 80, 127]] * height
    return Maps(label, 0, pictures(image), [0, 1], pictures(split, dead), [3.5], pictures(split))


def rising(count=11, depth=4, **fields):
    """Ten steps to an epoch, and chi rising from 0.5 to 2: ordered, critical, then chaotic."""
    snapshots = [
        snapshot(
            [0.5 * 4 ** (index / (count - 1))] * depth,
            step=10 * index,
            epoch=float(index),
            accuracy=0.1 + 0.1 * index / (count - 1),
            loss=2.0,
            maps=[two_class_maps(0), two_class_maps(1)] * (index == 0),
        )
        for index in range(count)
    ]
    described = {
        "options": {"arch": "mlp", "norm": "none"},
        "classes": ["cat", "dog"],
        "total_steps": 10 * (count - 1),
        "steps_per_epoch": 10,
        "environment": {"device": "cpu"},
    }
    return session(*snapshots, **(described | fields))


def saved(folder, made, name="run"):
    folder.mkdir(parents=True, exist_ok=True)
    save(made, folder / f"{name}.json")
    return folder / f"{name}.json"


def text_of(canvas):
    return "\n".join("".join(row) for row in canvas.chars)


def drawn(panel, *sessions, size=(60, 12), shaded=True, flipped=False, **state):
    canvas = Canvas(*size, shaded=shaded)
    view = View(list(sessions), [f"run{index}" for index in range(len(sessions))], **state)
    panel.draw(Box(canvas, flipped=flipped), view)
    return canvas


class User:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def lines(self):
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    @property
    def text(self):
        return "\n".join(self.lines)

    def line_with(self, text):
        return next(line for line in self.lines if text in line)

    async def press(self, *keys):
        await self.pilot.press(*keys)
        await self.pilot.pause()
        return self.text

    async def click(self, text, offset=0):
        line = self.line_with(text)
        await self.pilot.click(offset=(line.index(text) + offset, self.lines.index(line)))
        return self.text

    async def sees(self, text):
        for _ in range(600):
            if text in self.text:
                return self.text
            await asyncio.sleep(0.05)
        raise AssertionError(f"{text!r} never showed:\n{self.text}")


@asynccontextmanager
async def watching(*paths, size=(80, 24), screen=None, play=False, **options):
    app = Bench(screen or screen_of(paths, play), **options)
    async with app.run_test(size=size, notifications=True) as pilot:
        await pilot.pause()
        yield User(pilot)
