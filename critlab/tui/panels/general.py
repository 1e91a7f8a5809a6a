"""Panels for any row of the table of measures."""

import functools

from critlab.formatting import capitalised
from critlab.session.measures import Measure, on_scale
from critlab.session.records import Values
from critlab.tui.drawing import inks
from critlab.tui.drawing.axis import Axis
from critlab.tui.drawing.bars import meter
from critlab.tui.drawing.box import Box, reading
from critlab.tui.panels.panel import Panel
from critlab.tui.panels.plots import (
    Line,
    at_start,
    having,
    over_depth,
    over_time,
    stamp_if_old,
    tick_labels,
)
from critlab.tui.panels.rows import LayerRows
from critlab.tui.view import View

_INK = inks.series(1)


@functools.cache
def measure_panel(measure: Measure) -> Panel[View]:
    def draw(box: Box, view: View) -> None:
        box.title(capitalised(measure.name))
        if not measure.per_layer:
            line = Line(measure.label, _INK, measure.value)
            return over_time(box, view, [line], measure.scale)
        stamp_if_old(box, view)
        return (_meters if LayerRows.fit(box.canvas, view) else by_layer)(box, view, measure)

    return Panel(capitalised(measure.name), measure.help, draw, shows=having(measure.key))


def by_layer(box: Box, view: View, measure: Measure) -> None:
    """A measure against depth, beside its start and the theory."""
    lines = [Line(measure.label, _INK, measure.values)]
    if view.index and measure.is_in(view.session, view.session.snapshots[:1]):
        lines.append(Line("start", "muted", at_start(measure.values)))
    if predicted := measure.predicted(view.session):
        lines.append(Line("theory", "accent", lambda *_: predicted, joined=False))
    over_depth(box, view, lines, measure.scale)


def _meters(box: Box, view: View, measure: Measure) -> None:
    session = view.session
    start, now, end = (measure.values(session, session.snapshots[i]) for i in (0, view.index, -1))
    marks: list[tuple[str, str, Values]] = [
        ("theory", "◆", measure.predicted(session)),
        ("start", "◇", start if view.index else []),
    ]
    marks = [mark for mark in marks if any(value is not None for value in mark[2])]
    axis = _axis(measure, [*start, *now, *end, *measure.predicted(session)])
    rows = LayerRows(box.canvas, view)
    rows.numbers("", now, "", lambda value: on_scale(value, measure.scale))
    track, label = rows.rest, tick_labels(measure.scale)
    track.put(0, 0, label(axis.low), "muted")
    track.right(0, [(label(axis.high), "muted")])
    for index, y in enumerate(rows.ys):
        if (value := now[index]) is not None:
            meter(track, y, axis.fraction(value), _INK)
        for _, char, values in marks:
            if (marked := values[index]) is not None:
                track.put(axis.cell(marked, track.width), y, char)
    box.legend(*(reading(name, "", key=char) for name, char, _ in marks))


def _axis(measure: Measure, values: Values) -> Axis:
    """From 0 to 1 at least, or whole powers of ten."""
    if measure.scale == "log":
        return Axis.around(values, log=True).in_decades()
    return Axis.around([0, 1, *values])
