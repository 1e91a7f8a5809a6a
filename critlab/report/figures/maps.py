"""The Jacobian as pictures: a row for each recorded input, from the last snapshot that has them."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from critlab.formatting import number, shortened
from critlab.report.figures import style
from critlab.report.figures.style import Floats
from critlab.session.records import Maps, Pictures, Session

_MOST_ROWS, _MOST_COLUMNS = 4, 10
_TILE = 0.94  # of a column's width
_CAPTION = 0.3


def sensitivity(axes: Axes, session: Session) -> bool:
    def captioned(maps: Maps) -> tuple[Pictures, list[str]]:
        names = [_class_name(session, index) for index in maps.classes]
        return maps.sensitivity, names

    return _montage(axes, session, "Sensitivity of each class", "∂logit / ∂input", captioned)


def directions(axes: Axes, session: Session) -> bool:
    def captioned(maps: Maps) -> tuple[Pictures, list[str]]:
        values = enumerate(maps.singular_values, start=1)
        return maps.directions, [f"s{index} = {number(value)}" for index, value in values]

    return _montage(axes, session, "Input directions of the singular values", "weight", captioned)


def _class_name(session: Session, index: int) -> str:
    return shortened(session.classes[index], 12) if index < len(session.classes) else str(index)


def _values(pictures: Pictures) -> Floats:
    steps = np.frombuffer(pictures.data, np.int8).reshape(pictures.shape)
    return steps.astype(np.float64) * (pictures.scale / 127)


def _montage(
    axes: Axes,
    session: Session,
    title: str,
    label: str,
    captioned: Callable[[Maps], tuple[Pictures, list[str]]],
) -> bool:
    snapshot = next((s for s in reversed(session.snapshots) if s.maps), None)
    rows = [(maps, *captioned(maps)) for maps in snapshot.maps[:_MOST_ROWS]] if snapshot else []
    if snapshot is None or not any(captions for _, _, captions in rows):
        return False
    tiles = [_values(pictures)[:_MOST_COLUMNS] for _, pictures, _ in rows]
    # A few extreme pixels would wash out all the others.
    reach = float(np.quantile(np.abs(np.concatenate([t.ravel() for t in tiles])), 0.998)) or 1.0
    colours = ScalarMappable(Normalize(-reach, reach), style.DIVERGING)
    row_height = _size(tiles[0])[0] + _CAPTION
    for row, ((maps, _, captions), pictures) in enumerate(zip(rows, tiles, strict=True)):
        name = "input" if maps.label is None else _class_name(session, maps.label)
        for image in _values(maps.image)[:1] if maps.image else []:
            greys = ScalarMappable(cmap="gray_r")
            _tile(axes, row * row_height, -0.2, image, name, greys, bold=True)
        for column, (picture, caption) in enumerate(zip(pictures, captions, strict=False), start=1):
            _tile(axes, row * row_height, column, picture, caption, colours)
    columns = max(map(len, tiles)) + 1
    axes.set(xlim=(-0.22, columns), ylim=(len(rows) * row_height - 0.28, -0.28), anchor="W")
    axes.set_title(f"{title}, step {snapshot.step:,}" if snapshot.step else title)
    axes.set_axis_off()
    bar = axes.figure.colorbar(colours, cax=axes.inset_axes((1.01, 0.05, 0.015, 0.85)), label=label)
    bar.ax.spines["outline"].set_linewidth(0.4)
    return True


def _size(pictures: Floats) -> list[float]:
    # A table's features are one row of pixels, which would be too thin to see.
    sides = pictures.shape[-2:]
    return [_TILE * max(side / max(sides), 0.3) for side in sides]


def _tile(
    axes: Axes,
    top: float,
    left: float,
    picture: Floats,
    caption: str,
    colours: ScalarMappable,
    bold: bool = False,
) -> None:
    tall, wide = _size(picture)
    extent = (left, left + wide, top + tall, top)
    axes.imshow(colours.to_rgba(picture), extent=extent, interpolation="none")
    axes.fill([left, *[left + wide] * 2, left], [top] * 2 + [top + tall] * 2, fill=False, lw=0.3)
    weight = "bold" if bold else "normal"
    axes.text(
        left + wide / 2, top - 0.04, caption, ha="center", va="bottom", size=6.5, weight=weight
    )
