"""The Jacobian as pictures: what each class, and each singular direction, sees in an input."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from critlab.formatting import number
from critlab.runs.samples import with_sample
from critlab.session.records import Maps, Pictures, Snapshot
from critlab.tui.drawing.axis import Axis, tick_label
from critlab.tui.drawing.box import Box, reading
from critlab.tui.drawing.canvas import Canvas, shorten
from critlab.tui.drawing.pixels import Pixels, colour_key, paint, resample, strongest
from critlab.tui.panels.panel import panel
from critlab.tui.view import View

_NO_MAPS = "No maps were recorded"
_LARGEST_ZOOM = 4


@dataclass(frozen=True)
class _Tile:
    label: str
    ink: str
    pixels: Pixels
    signed: bool = True


def mapped_snapshot(view: View) -> Snapshot | None:
    """Few snapshots keep maps: the latest such by the cursor, or else the first."""
    snapshots = view.session.snapshots
    order = (range(view.index, -1, -1), range(view.index + 1, len(snapshots)))
    return next((snapshots[i] for part in order for i in part if snapshots[i].maps), None)


@panel(
    "Jacobian maps",
    """One recorded input, and beside it each class's row of the Jacobian. A blue pixel (- or =)
    lowers that class's score if it gets brighter, one of the other colour (+ or #) raises it, and
    a blank one has no effect. All the maps share one scale. The predicted class is marked ▸.

    The key i shows the next input, and e enlarges one map after another. Maps are kept for a few
    snapshots only; the title says which one this is.""",
    shows=lambda view: mapped_snapshot(view) is not None,
)
def sensitivity(box: Box, view: View) -> None:
    if not (maps := _open(box, view, "Jacobian maps")):
        return
    names = view.session.classes

    def name(label: int) -> str:
        return names[label] if label < len(names) else str(label)

    tiles = [
        _Tile(f"▸{name(label)}", "bold accent", pixels)
        if label == maps.predicted
        else _Tile(name(label), "muted", pixels)
        for label, pixels in zip(maps.classes, _pixels(maps.sensitivity), strict=True)
    ]
    _gallery(box.canvas, view, _input(maps), tiles)
    scale = number(maps.sensitivity.scale, 2)
    box.legend(
        colour_key(box.canvas, f"-{scale}", f"+{scale}"),
        [] if maps.label is None else reading("true", shorten(name(maps.label), 16)),
        reading("predicted", shorten(name(maps.predicted), 16), "accent"),
    )


@panel(
    "Input directions",
    """The changes of this input that move the outputs most: v1 belongs to the largest singular
    value, v2 to the next, and so on, each with its value. A direction's overall sign means
    nothing; the pattern of signs within it does.""",
    shows=lambda view: mapped_snapshot(view) is not None,
)
def input_directions(box: Box, view: View) -> None:
    if not (maps := _open(box, view, "Input directions")):
        return
    pairs = zip(maps.singular_values, _pixels(maps.directions), strict=True)
    tiles = [
        _Tile(f"v{rank} {number(value)}", "muted", pixels)
        for rank, (value, pixels) in enumerate(pairs, 1)
    ]
    _gallery(box.canvas, view, _input(maps), tiles)
    box.legend(colour_key(box.canvas, "-", "+"))


def _open(box: Box, view: View, title: str) -> Maps | None:
    snapshot = mapped_snapshot(view)
    if snapshot is None:
        box.title(title)
        box.canvas.message(_NO_MAPS)
        return None
    image = view.image % len(snapshot.maps)
    which = reading("input", f"{image + 1} of {len(snapshot.maps)}")
    box.title(title, which, [(view.moment(snapshot), "muted")])
    return with_sample(view.session, snapshot.maps[image], image)


def _pixels(pictures: Pictures) -> list[list[list[float]]]:
    count, height, width = pictures.shape
    values = [value / 127 for value in array("b", pictures.data)]
    rows = [values[start : start + width] for start in range(0, len(values), width)]
    return [rows[index * height : (index + 1) * height] for index in range(count)]


def _input(maps: Maps) -> list[_Tile]:
    tiles = []
    for rows in _pixels(maps.image)[:1] if maps.image else []:
        low, high = min(map(min, rows)), max(map(max, rows))
        pixels = [[(value - low) / (high - low or 1) for value in row] for row in rows]
        tiles.append(_Tile("input", "bold", pixels, signed=False))
    return tiles


def _gallery(canvas: Canvas, view: View, inputs: list[_Tile], maps: list[_Tile]) -> None:
    if view.enlarged is not None and maps:
        maps = [maps[view.enlarged % len(maps)]]
    tiles = inputs + maps
    if not tiles or not canvas.width:
        return
    is_table = len(tiles[0].pixels) == 1
    places = _strips(canvas, tiles) if is_table else _grid(canvas, tiles)
    for index, (tile, (label, picture)) in enumerate(zip(tiles, places, strict=False)):
        label.put(0, 0, shorten(tile.label, label.width), tile.ink)
        if picture.width and picture.height:
            pick = strongest if tile.signed else fmean
            pixels = resample(tile.pixels, picture.width, 2 * picture.height, pick)
            paint(picture, pixels, tile.signed)
        chosen = index - len(inputs)
        picture.link("next_image" if chosen < 0 else f"enlarge({chosen})")


def _grid(canvas: Canvas, tiles: Sequence[_Tile]) -> list[tuple[Canvas, Canvas]]:
    """A label and a picture for each tile, in the arrangement that makes the pictures largest."""
    height, width = len(tiles[0].pixels), len(tiles[0].pixels[0])

    def zoom(across: int) -> float:
        down = math.ceil(len(tiles) / across)
        room = ((canvas.width + 1) // across - 1) / width, 2 * (canvas.height // down - 1) / height
        return min(*room, _LARGEST_ZOOM) if min(room) < 1 else min(int(min(room)), _LARGEST_ZOOM)

    across = max(range(len(tiles), 0, -1), key=zoom)
    down = math.ceil(len(tiles) / across)
    scale = zoom(across)
    across = math.ceil(len(tiles) / down)
    columns, rows = max(1, round(width * scale)), max(1, math.ceil(height * scale / 2))
    pitch_x = min((canvas.width + 1) // across, columns + 4)
    pitch_y = min(canvas.height // down, rows + 2)
    left = (canvas.width - pitch_x * (across - 1) - columns) // 2
    top = (canvas.height - pitch_y * (down - 1) - rows - 1) // 2
    corners = [
        (left + i % across * pitch_x, top + i // across * pitch_y) for i in range(len(tiles))
    ]
    return [
        (canvas.part(x, y, pitch_x - 1, 1), canvas.part(x, y + 1, columns, rows))
        for x, y in corners
    ]


def _strips(canvas: Canvas, tiles: Sequence[_Tile]) -> list[tuple[Canvas, Canvas]]:
    """A table's inputs are one pixel high: a row for each, with the features across."""
    labels = min(max(len("feature"), *(len(tile.label) for tile in tiles)), canvas.width // 4)
    features, room = len(tiles[0].pixels[0]), canvas.width - labels - 1
    width = min(room // features, 8) * features or room
    pitch = 2 if 2 * len(tiles) <= canvas.height else 1
    canvas.put(0, 0, "feature"[:labels], "muted")
    for feature in Axis(1, max(features, 2), whole=True).ticks(width // 4):
        x = labels + 1 + int(feature - 1) * width // features
        canvas.put(x, 0, tick_label(feature) if feature <= features else "", "muted")
    return [
        (canvas.part(0, y, labels, 1), canvas.part(labels + 1, y, width, 1))
        for y in range(1, 1 + pitch * len(tiles), pitch)
    ]
