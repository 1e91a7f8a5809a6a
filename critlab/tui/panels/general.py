"""A panel for any row of the table of measures."""

import functools

from critlab.formatting import capitalised
from critlab.session.measures import Measure
from critlab.tui.drawing import inks
from critlab.tui.drawing.box import Box
from critlab.tui.panels.panel import Panel
from critlab.tui.panels.plots import Line, at_start, over_depth, over_time
from critlab.tui.view import View


@functools.cache
def measure_panel(measure: Measure) -> Panel[View]:
    def draw(box: Box, view: View) -> None:
        box.title(capitalised(measure.name))
        if measure.per_layer:
            by_layer(box, view, measure)
        else:
            line = Line(measure.label, "accent", measure.value)
            over_time(box, view, [line], measure.scale)

    return Panel(capitalised(measure.name), measure.help, draw)


def by_layer(box: Box, view: View, measure: Measure) -> None:
    """A measure against depth, beside its start and the theory."""
    lines = [Line(measure.label, inks.series(4), measure.values)]
    if view.index:
        lines.append(Line("start", "muted", at_start(measure.values)))
    if predicted := measure.predicted(view.session):
        lines.append(Line("theory", "warning", lambda *_: predicted, joined=False))
    over_depth(box, view, lines, measure.scale)
