"""The two kinds of chart that panels share: against time, and against depth.

Each is given lines to draw for one session. In a comparison it draws the first of them for every
session instead, and that is all that a panel needs in order to compare.
"""

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Generic, TypeVar

from critlab.report.health import is_outdated
from critlab.session.measures import Scale, last_known, on_scale
from critlab.session.records import Session, Snapshot, Values
from critlab.tui.drawing import inks
from critlab.tui.drawing.axis import Axis, tick_label
from critlab.tui.drawing.box import Box, reading
from critlab.tui.drawing.canvas import Canvas, Span, length
from critlab.tui.drawing.chart import Chart, Curve, Point
from critlab.tui.view import View

T = TypeVar("T")
Rule = tuple[float, str]  # a horizontal line's value and ink

CRITICAL: tuple[Rule, ...] = ((1, "muted"),)
_OLD_SHARE = 0.1  # of the run so far


@dataclass(frozen=True)
class Line(Generic[T]):
    label: str  # empty for a line that the legend leaves out
    ink: str
    read: Callable[[Session, Snapshot], T]
    joined: bool = True
    layer: int | None = None  # if it reads one layer only


def having(*keys: str, history: bool = False) -> Callable[[View], bool]:
    """For a panel that needs one of these measures, and perhaps more than one snapshot."""
    return lambda view: view.has(keys) and (view.trains or not history)


def run_tag(index: int) -> str:
    return chr(ord("A") + index) if index < 26 else str(index + 1)


def tick_labels(scale: Scale) -> Callable[[float], str]:
    return (lambda share: tick_label(100 * share) + "%") if scale == "share" else tick_label


def over_time(
    box: Box,
    view: View,
    lines: Sequence[Line[float | None]],
    scale: Scale = "linear",
    rules: Sequence[Rule] = (),
) -> None:
    """Curves over the whole run, with the values at the cursor in the legend."""
    drawn = _per_session(view, lines)
    width = max(box.canvas.width, 2)
    depends_on = (*view.history, width, lines[0].layer)
    curves = box.memo.get(depends_on, lambda: _sample(view, drawn, width))
    chart = _chart(box, curves, view.time_axis(), view.time_unit, scale, rules)
    if chart is None:
        return
    now = [(line, line.read(session, view.now(session))) for session, line in drawn]
    if view.cursor_time is not None:
        chart.cursor(view.cursor_time)
        for line, value in now:
            if line.label:
                chart.mark(view.time(view.snapshot), value, line.ink)
    link_time(chart.area, view)
    _legend(box, now, scale)


def over_depth(
    box: Box,
    view: View,
    lines: Sequence[Line[Values]],
    scale: Scale = "log",
    rules: Sequence[Rule] = (),
    least_span: float = 10,
) -> None:
    """Curves from the first layer to the last, with the selected layer's values in the legend.

    A log axis spans at least the factor `least_span`, so that what is level looks level.
    """
    drawn = [(line, line.read(s, view.now(s))) for s, line in _per_session(view, lines)]
    curves = [
        Curve(
            by_layer(values, box.canvas.width),
            line.ink,
            line.label if view.comparing else "",
            line.joined,
        )
        for line, values in drawn
    ]
    layer = layer_to_read(view, drawn[0][1])
    middle = Axis.around((y for curve in curves for _, y in curve.points), log=True).value(0.5)
    span = [middle / least_span**0.5, middle * least_span**0.5] if scale == "log" else [0, 1]
    # Networks of different depths are each read at their own last layer.
    at_ends = view.comparing and view.layer is None
    x_name = "layer" if at_ends else f"layer {layer + 1}"
    if chart := _chart(box, curves, depth_axis(view), x_name, scale, rules, span):
        layer_cursor(chart, view)
        read = [(line, last_known(ys) if at_ends else at(ys, layer)) for line, ys in drawn]
        _legend(box, read, scale)


def stamp_if_old(box: Box, view: View) -> None:
    """For a panel of one snapshot, which the cursor may have left far behind."""
    step = view.snapshot.step
    is_old = view.step - step > _OLD_SHARE * (view.end - view.start)
    if not view.comparing and (is_old or is_outdated(view.snapshot, view.verdict)):
        box.stamp(f"at step {step:,}")


def depth_axis(view: View) -> Axis:
    return Axis(1, view.depth, whole=True) if view.depth > 1 else Axis(0.5, 1.5, whole=True)


def by_layer(values: Values, most: int) -> list[Point]:
    """Points for a curve against depth: every layer, or an even choice if there are too many."""
    # Gaps are bridged, since only some layers have attention.
    points: list[Point] = [(n, value) for n, value in enumerate(values, 1) if value is not None]
    stride = max(1, len(points) // max(2 * most, 1))
    return points[:-1:stride] + points[-1:]


def layer_to_read(view: View, values: Values) -> int:
    """The selected layer, or else the last that has a value."""
    if view.layer is not None:
        return view.layer
    return max((i for i, value in enumerate(values) if value is not None), default=0)


def layer_cursor(chart: Chart, view: View) -> None:
    chart.area.link(lambda x, _: f"select({round(chart.x_at(x)) - 1})")
    if view.layer is not None:
        chart.cursor(view.layer + 1)
    for layer, severity in view.flagged().items():
        if layer is not None:
            chart.flag(layer + 1, inks.HEALTH_SIGNS[severity], f"bold {inks.HEALTH_INKS[severity]}")


def link_time(area: Canvas, view: View) -> None:
    def seek(x: int, _: int) -> str:
        time = view.time_axis().value(min(1, (x + 1) / area.width))
        return f"seek({round(view.step_at(view.session, time))})"

    area.link(seek)


def named_layer(box: Box, view: View, layer: int) -> list[Span]:
    return [(view.layer_name(layer, box.canvas.width // 3), "bold")]


def at(values: Values, index: int) -> float | None:
    return values[index] if index < len(values) else None


def at_start(read: Callable[[Session, Snapshot], T]) -> Callable[[Session, Snapshot], T]:
    return lambda session, _: read(session, session.snapshots[0])


def _per_session(view: View, lines: Sequence[Line[T]]) -> list[tuple[Session, Line[T]]]:
    if not view.comparing:
        return [(view.session, line) for line in lines]
    return [
        (session, replace(lines[0], label=run_tag(index), ink=inks.series(index)))
        for index, session in zip(view.comparison.places, view.sessions, strict=True)
        if session.snapshots
    ]


def _sample(view: View, drawn: list[tuple[Session, Line[float | None]]], count: int) -> list[Curve]:
    curves = []
    for _, group in groupby(drawn, key=lambda pair: id(pair[0])):
        sessions, lines = zip(*group, strict=True)
        moments = [(view.time(s), s) for s in view.samples(sessions[0], count)]
        for line in lines:
            points = [(time, line.read(sessions[0], snapshot)) for time, snapshot in moments]
            curves.append(Curve(points, line.ink, line.label if view.comparing else ""))
    return curves


def _chart(
    box: Box,
    curves: list[Curve],
    x: Axis,
    x_name: str,
    scale: Scale,
    rules: Sequence[Rule],
    span: Sequence[float] = (),
) -> Chart | None:
    if all(y is None for curve in curves for _, y in curve.points):
        box.canvas.message("Not measured")
        return None
    include = [*span, *(value for value, _ in rules)]
    # The first curve matters most, so it is drawn last.
    log = (scale == "log") != box.flipped
    chart = Chart.of(box.canvas, curves[::-1], x, x_name, log, include, tick_labels(scale))
    for value, ink in rules:
        chart.rule(value, ink)
    return chart


def median_of(values: Iterable[float | None]) -> float | None:
    """What the screen reads out for a group of seeds."""
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None


def _legend(box: Box, values: Sequence[tuple[Line[T], float | None]], scale: Scale) -> None:
    """Where room is short, each label takes its line's colour in place of a sample of the line."""
    lines = {line.label: line for line, _ in values if line.label}
    named = [
        (line, on_scale(median_of(value for own, value in values if own.label == label), scale))
        for label, line in lines.items()
    ]
    keys = [reading(ln.label, value, ln.ink, "━" if ln.joined else "·") for ln, value in named]
    if sum(length(key) + 2 for key in keys) - 2 > box.canvas.width:
        keys = [[(f"{line.label} ", line.ink), (value, "")] for line, value in named]
    box.legend(*keys)
