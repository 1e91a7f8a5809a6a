"""One layer's own history."""

import functools
from collections.abc import Callable

from critlab.session.measures import Measure
from critlab.session.records import Session, Snapshot, Values
from critlab.tui.drawing import inks
from critlab.tui.drawing.box import Box
from critlab.tui.panels.directions import KEPT_INK, SURVIVING_INK
from critlab.tui.panels.expansion import has_derivatives, unit_note
from critlab.tui.panels.panel import Panel, panel
from critlab.tui.panels.plots import CRITICAL, Line, at, having, over_time
from critlab.tui.view import View

_MOVING = " Up and Down choose another layer, and Escape goes back."


def _line(
    view: View, label: str, ink: str, read: Callable[[Session, Snapshot], Values]
) -> Line[float | None]:
    layer = view.layer or 0
    return Line(label, ink, lambda *moment: at(read(*moment), layer), layer=layer)


def _title(box: Box, view: View, what: str) -> str:
    return f"{view.layer_name(view.layer or 0, box.canvas.width - len(what) - 4)}: {what}"


@panel(
    "A layer's chi",
    "This layer's chi over training. The dashed line is 1." + _MOVING,
    shows=has_derivatives,
)
def layer_chi(box: Box, view: View) -> None:
    box.title(_title(box, view, "chi"), unit_note(view))
    over_time(box, view, [_line(view, "chi", inks.series(2), view.chi)], "log", CRITICAL)


@panel(
    "A layer's gain",
    "The net gain that the network would have if it ended at this layer." + _MOVING,
    shows=having("gain"),
)
def layer_gain(box: Box, view: View) -> None:
    name = "raw gain" if view.raw else "net gain"
    box.title(_title(box, view, name))
    over_time(box, view, [_line(view, name, "accent", view.gain)], "log", CRITICAL)


@panel(
    "A layer's directions",
    "The directions of the input that survive to this layer, and those that the layer itself "
    "keeps." + _MOVING,
    shows=having("surviving", "participation"),
)
def layer_directions(box: Box, view: View) -> None:
    box.title(_title(box, view, "directions"))
    lines = [
        _line(view, "surviving", SURVIVING_INK, lambda _, s: s.surviving),
        _line(view, "participation", KEPT_INK, lambda _, s: s.participation),
    ]
    over_time(box, view, lines, "log")


@panel(
    "A layer's signal",
    "q, the mean square of this layer's output, over training." + _MOVING,
    shows=having("q"),
)
def layer_signal(box: Box, view: View) -> None:
    box.title(_title(box, view, "signal q"))
    over_time(box, view, [_line(view, "q", inks.series(4), lambda _, s: s.q)])


@functools.cache
def layer_measure(measure: Measure) -> Panel[View]:
    def draw(box: Box, view: View) -> None:
        box.title(_title(box, view, measure.label))
        over_time(
            box, view, [_line(view, measure.label, inks.series(1), measure.values)], measure.scale
        )

    return Panel(
        f"A layer's {measure.name}", measure.help + _MOVING, draw, shows=having(measure.key)
    )
