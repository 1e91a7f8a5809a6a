"""The run over time: loss, accuracy, the net gain, and chi in every layer."""

from critlab.diagnose.verdict import CHAOTIC_ABOVE, ORDERED_BELOW
from critlab.formatting import capitalised, number
from critlab.session.measures import MEASURES, score_measure
from critlab.tui.drawing import inks
from critlab.tui.drawing.axis import Axis, tick_label
from critlab.tui.drawing.box import Box, reading
from critlab.tui.drawing.canvas import Canvas
from critlab.tui.drawing.chart import Chart
from critlab.tui.drawing.pixels import colour_key, paint, resample, strongest
from critlab.tui.panels.expansion import chi_axis, unit_note
from critlab.tui.panels.panel import panel
from critlab.tui.panels.plots import Line, having, link_time, named_layer, over_time
from critlab.tui.view import View

THRESHOLDS = ((ORDERED_BELOW, "faint"), (CHAOTIC_ABOVE, "faint"))


@panel(
    "Loss",
    """The loss on the test set at each snapshot, and the mean training loss over the steps before
    it. A test loss that rises while the training loss falls is overfitting.""",
    shows=having("loss", "train_loss", history=True),
)
def loss(box: Box, view: View) -> None:
    box.title("Loss")
    kinds = (("test", inks.series(1), "loss"), ("train", inks.series(0), "train_loss"))
    lines = [Line(label, ink, MEASURES[key].value) for label, ink, key in kinds if view.has([key])]
    over_time(box, view, lines)


@panel(
    "Accuracy",
    """The share of the test set that is classified correctly at each snapshot. A regression has R²
    instead: the share of the test targets' variance that it explains.""",
    shows=having("accuracy", "r2", history=True),
)
def accuracy(box: Box, view: View) -> None:
    measure = score_measure(*view.sessions)
    box.title(capitalised(measure.name))
    over_time(box, view, [Line("test", inks.series(4), measure.value)], measure.scale)


@panel(
    "Net gain",
    """The net gain over training: the gain per unit from the input to the last layer, relative
    to the signal where a norm sets its size. The phase is critical between the dashed lines, 0.1
    and 10, ordered below them and chaotic above.

    The phase is a description, and no test of health. A network that has learned is often
    chaotic, since a confident classifier is steep between its classes.""",
    shows=having("net_gain", history=True),
)
def net_gain(box: Box, view: View) -> None:
    box.title("Net gain")
    line: Line[float | None] = Line("net gain", "accent", MEASURES["net_gain"].value)
    over_time(box, view, [line], "log", rules=THRESHOLDS)


@panel(
    "Chi over time",
    """Each layer's chi through training, with the first layer at the bottom. Chi near 1 is
    blank; the key under the map gives the colours, or signs, for less and for more. Where layers
    share a row, it shows the one furthest from 1.""",
    shows=having("chi", history=True),
)
def heat_map(box: Box, view: View) -> None:
    box.title("Chi over time", unit_note(view))
    session, time = view.session, view.time_axis()
    chart = Chart(box.canvas, time, Axis(0.5, view.depth + 0.5, whole=True), view.time_unit)
    area = chart.area
    if not (area.width and area.height):
        return
    size = (area.width, area.height, area.shaded)
    picture, scale = box.memo.get((*view.history, *size), lambda: _heat(view, Canvas(*size)))
    for row, cells in enumerate(zip(picture.chars, picture.inks, strict=True)):
        area.paste(0, row, *cells)
    link_time(area, view)
    if view.cursor_time is not None:
        for row in range(area.height):
            area.overlay(chart.column(view.cursor_time), row, "│", "foreground")
    key = colour_key(area, tick_label(scale.low), tick_label(scale.high))
    if view.layer is None:
        box.legend(key)
    else:
        value = view.chi(session, view.snapshot)[view.layer]
        box.legend(
            key, [*named_layer(box, view, view.layer), (" ", ""), *reading("", number(value))]
        )


def _heat(view: View, canvas: Canvas) -> tuple[Canvas, Axis]:
    session, time, width = view.session, view.time_axis(), canvas.width
    # Each column shows the newest snapshot within it, so the last one is always the newest.
    indices = [view.index_at(session, time.value((x + 1) / width)) for x in range(width)]
    chis = {index: view.chi(session, session.snapshots[index]) for index in {0, *indices}}
    scale = chi_axis(view, [*chis[0], *chis[indices[-1]]])
    columns = {
        index: resample([_signed(chi[::-1], scale)], 2 * canvas.height, 1, strongest)[0]
        for index, chi in chis.items()
    }
    paint(canvas, list(zip(*(columns[index] for index in indices), strict=True)))
    return canvas, scale


def _signed(values: list[float | None], scale: Axis) -> list[float | None]:
    return [None if value is None else 2 * scale.fraction(value) - 1 for value in values]
