"""Each plot as an SVG image of its own, all with their axes in the same place."""

import base64
import io
from collections.abc import Iterator
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from critlab.report.figures.sheet import WIDE, in_style, plots_of
from critlab.report.tidy import Source

_SIZE, _AXES = (3.5, 2.6), (0.17, 0.17, 0.79, 0.72)
_WIDE_SIZE, _WIDE_AXES = (10.5, 5.0), (0.01, 0.01, 0.9, 0.93)
_PICTURE_DPI = 120  # of heat maps


class Tile(NamedTuple):
    name: str  # as --plot has it
    title: str
    uri: str
    is_wide: bool


def tiles(source: Source) -> Iterator[Tile]:
    """A fixed layout takes half the time of a fitted one. What overflows it widens the image."""
    with in_style():
        for name, plot in plots_of(source).items():
            is_wide = name in WIDE
            figure = Figure(_WIDE_SIZE if is_wide else _SIZE)
            axes = figure.add_axes(_WIDE_AXES if is_wide else _AXES)
            if not plot(axes, source):
                continue
            # With its place given, a title does not measure every tick to find one.
            title = axes.set_title(axes.get_title("left"), y=1).get_text()
            used = figure.get_tightbbox().padded(0.03)
            frame = used if is_wide else Bbox.union([used, figure.bbox_inches])
            drawn = io.BytesIO()
            undated = {"Date": None, "Creator": None, "Type": None, "Format": None}
            figure.savefig(
                drawn, format="svg", bbox_inches=frame, dpi=_PICTURE_DPI, metadata=undated
            )
            uri = f"data:image/svg+xml;base64,{base64.b64encode(drawn.getvalue()).decode()}"
            yield Tile(name, title, uri, is_wide)
