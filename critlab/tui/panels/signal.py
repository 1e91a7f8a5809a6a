"""The forward signal against depth, and mean-field theory beside the measurement."""

from critlab.formatting import number
from critlab.report.layer_tables import theory_summary
from critlab.report.readout import range_fault
from critlab.session.derived import chi_per_unit
from critlab.session.measures import MEASURES
from critlab.tui.drawing import inks
from critlab.tui.drawing.box import Box, reading
from critlab.tui.drawing.chart import Chart, Curve
from critlab.tui.panels import general
from critlab.tui.panels.panel import panel
from critlab.tui.panels.plots import (
    CRITICAL,
    Line,
    at_start,
    by_layer,
    depth_axis,
    having,
    layer_cursor,
    layer_to_read,
    named_layer,
    over_depth,
    stamp_if_old,
)
from critlab.tui.view import View


def _has_theory(view: View) -> bool:
    return view.session.theory is not None


@panel(
    "Signal",
    """q is the mean square of each layer's output: the size of the forward signal. It stays level
    in a healthy network, and dies or explodes with depth in one whose weights are too small or too
    large. Dots show what mean-field theory predicts at the start.""",
    shows=having("q"),
)
def signal(box: Box, view: View) -> None:
    stamp_if_old(box, view)
    fault = "" if view.comparing else range_fault(view.session, view.snapshot)
    box.title("Signal q", [(fault, "warning")] if fault else [])
    general.by_layer(box, view, MEASURES["q"])


@panel(
    "Fan over alpha",
    """q against depth with the initial weights rescaled to a variance of 2 alpha / fan-in, one
    curve for each alpha. In a ReLU network only alpha = 1 stays flat: the signal dies below it and
    explodes above it.""",
)
def fan(box: Box, view: View) -> None:
    box.title("Fan: q for each alpha")
    fan = view.session.fan
    if not (fan and fan.alphas):
        return box.canvas.message("Start a run with --fan to record this")
    pairs = sorted(zip(fan.alphas, fan.q, strict=True), key=lambda pair: -abs(pair[0] - 1))
    curves = [
        Curve(by_layer(q, box.canvas.width), inks.tone(alpha, 1.5), f"{alpha:.2g}")
        for alpha, q in pairs
    ]
    chart = Chart.of(box.canvas, curves, depth_axis(view), "layer", log=not box.flipped)
    alpha, q = pairs[-1]
    layer_cursor(chart, view)
    layer = layer_to_read(view, q)
    key = reading(f"alpha {alpha:g}:", f"q {number(q[layer])}", curves[-1].ink, "━")
    return box.legend(named_layer(box, view, layer), key)


@panel(
    "Chi beside theory",
    """Each layer's chi per unit as measured at the start, beside what mean-field theory predicts
    for infinitely wide layers. A real layer scatters about the prediction, more so the narrower it
    is.""",
    shows=lambda view: bool(view.session.theory and view.session.theory.chi),
)
def predicted_chi(box: Box, view: View) -> None:
    box.title("Chi at the start, and theory")
    theory = view.session.theory
    lines = [Line("measured", "accent", at_start(chi_per_unit))]
    if theory and theory.chi:
        lines.append(Line("theory", inks.series(1), lambda *_: theory.chi))
    over_depth(box, view, lines, rules=CRITICAL, least_span=2)


@panel(
    "Theory",
    """What mean-field theory predicts far from the input, at the start. q* is the size at which
    the signal settles. The correlation depth is the number of layers over which two inputs stay
    distinct, and networks tend to train to about six times that depth.""",
    shows=_has_theory,
)
def theory(box: Box, view: View) -> None:
    box.title("Mean-field theory")
    if known := view.session.theory:
        box.text([(theory_summary(known), "")])
