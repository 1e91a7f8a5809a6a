"""How much the layers stretch a small change: each alone, and all in a row."""

from critlab.formatting import number
from critlab.report.readout import is_forward_only
from critlab.session.records import Values
from critlab.tui.drawing import inks
from critlab.tui.drawing.axis import Axis
from critlab.tui.drawing.bars import DivergingBars
from critlab.tui.drawing.box import Box, reading
from critlab.tui.drawing.canvas import Span
from critlab.tui.drawing.chart import Chart
from critlab.tui.drawing.pixels import resample, strongest
from critlab.tui.panels.panel import panel
from critlab.tui.panels.plots import (
    CRITICAL,
    Line,
    at,
    having,
    layer_cursor,
    layer_to_read,
    named_layer,
    over_depth,
    stamp_if_old,
)
from critlab.tui.panels.rows import LayerRows
from critlab.tui.view import View

# One layer's chi has its full colour at this factor from 1.
CHI_FACTOR = 2.0
_GAIN_FACTOR = 10.0
_DEEP = 12


def chi_axis(view: View, values: Values) -> Axis:
    """In a deep network a few per cent in each layer add up, so its axis may be tighter."""
    return Axis.about_one(values, CHI_FACTOR if view.depth < _DEEP else 1.25)


def unit_note(view: View) -> list[Span]:
    return [("raw", "accent")] if view.raw else []


def has_derivatives(view: View) -> bool:
    return not any(map(is_forward_only, view.session.snapshots[:1]))


@panel(
    "Chi by layer",
    """Chi is the factor by which one layer multiplies the squared size of a small change of its
    input. At 1, the line in the middle, the layer is critical. Bars to the left shrink changes
    and bars to the right grow them, and neither is a fault in itself. The scale is
    logarithmic, and ◇ marks where the layer started.

    Chi is shown per unit. The key u shows the raw chi, which also counts widening: a layer that
    turns 196 values into 3,136 then reads 16 times higher.

    A deep network is drawn as columns from the first layer to the last. Where layers share a
    column, it shows the one furthest from 1.""",
    shows=has_derivatives,
)
def chi(box: Box, view: View) -> None:
    stamp_if_old(box, view)
    box.title("Chi by layer", unit_note(view))
    if view.comparing:
        return over_depth(box, view, [Line("", "", view.chi)], rules=CRITICAL, least_span=2)
    session = view.session
    start, now, end = (view.chi(session, session.snapshots[i]) for i in (0, view.index, -1))
    axis = chi_axis(view, [*start, *now, *end])
    if not LayerRows.fit(box.canvas, view):
        return _columns(box, view, axis, start, now)
    rows = LayerRows(box.canvas, view)
    rows.numbers("chi", now, [f"bold {inks.tone(value, CHI_FACTOR)}" for value in now])
    _bars(rows, axis, CHI_FACTOR, now, start if view.index else [], "◇")
    box.legend(*_selected(box, view), reading("start", "", key="◇") if view.index else [])
    return None


@panel(
    "Cumulative product",
    """The product (◆) multiplies the chi of the layers so far: it is the gain that they would have
    if they were independent. The bar is the net gain, which is measured through them all: the
    factor by which they multiply the squared size of a small change of the network's input. The
    last layer's is the net gain in the header.

    Both are per unit, and where a norm sets the signal's size both are relative to the signal, so
    they can be compared. The key u shows them raw.""",
    shows=having("chi"),
)
def product(box: Box, view: View) -> None:
    stamp_if_old(box, view)
    name = "raw gain" if view.raw else "net gain"
    box.title(
        f"{name.capitalize()} by depth" if view.comparing else "Cumulative product", unit_note(view)
    )
    if not LayerRows.fit(box.canvas, view):
        lines = [
            Line(name, "accent", view.gain),
            Line("product", "foreground", view.product, False),
        ]
        return over_depth(box, view, lines, rules=CRITICAL)
    session = view.session
    measured, products = view.gain(session, view.snapshot), view.product(session, view.snapshot)
    extremes = [*measured, *products, *view.gain(session, session.snapshots[-1])]
    rows = LayerRows(box.canvas, view)
    gained = view.has(["gain"])
    if gained:
        rows.numbers(name, measured, [f"bold {inks.tone(v, _GAIN_FACTOR)}" for v in measured])
    rows.numbers("product", products, "")
    _bars(rows, Axis.about_one(extremes, _GAIN_FACTOR), _GAIN_FACTOR, measured, products, "◆")
    box.legend(
        reading("product of chi", "", key="◆"),
        reading("measured", "", "critical", "■") if gained else [],
    )
    return None


def _bars(
    rows: LayerRows, axis: Axis, factor: float, values: Values, marks: Values, mark: str
) -> None:
    bars = DivergingBars(rows.rest, axis, factor)
    bars.line(rows.height)
    bars.scale(0)
    for y, value in zip(rows.ys, values, strict=True):
        bars.bar(y, value)
    for y, value, marked in zip(rows.ys, values, marks, strict=False):
        bars.mark(y, marked, mark, value)


def _columns(box: Box, view: View, axis: Axis, start: Values, now: Values) -> None:
    chart = Chart(box.canvas, Axis(0.5, view.depth + 0.5, whole=True), axis, "layer")
    width = chart.area.width
    if not width:
        return
    # Where each layer has several columns, the last of them stays blank.
    gaps = {-(-n * width // view.depth) - 1 for n in range(view.depth + 1)}
    gaps = gaps if width >= 2 * view.depth else set()

    def spread(values: Values) -> Values:
        offsets = [None if value is None else axis.fraction(value) - 0.5 for value in values]
        (row,) = resample([offsets], width, 1, strongest)
        return [None if v is None or x in gaps else axis.value(v + 0.5) for x, v in enumerate(row)]

    chart.columns([None if v is None else (v, inks.tone(v, CHI_FACTOR)) for v in spread(now)], 1)
    for column, value in enumerate(spread(start) if view.index else []):
        if value is not None:
            chart.area.underlay(column, chart.row(value), "·", "muted")
    chart.rule(1)
    layer_cursor(chart, view)
    layer = layer_to_read(view, now)
    box.legend(
        named_layer(box, view, layer),
        _with_error(view, layer),
        reading("start", number(start[layer]), "muted", "·") if view.index else [],
    )


def _selected(box: Box, view: View) -> list[list[Span]]:
    if view.layer is None:
        return []
    return [named_layer(box, view, view.layer), _with_error(view, view.layer)]


def _with_error(view: View, layer: int) -> list[Span]:
    snapshot = view.snapshot
    value = view.chi(view.session, snapshot)[layer]
    raw, error = at(snapshot.chi, layer), at(snapshot.chi_error, layer)
    margin = f" ±{number(error * value / raw, 1)}" if value and raw and error else ""
    return [(number(value), inks.tone(value, CHI_FACTOR)), (margin, "muted")]
