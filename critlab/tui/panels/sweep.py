"""A sweep's panels: its runs, curves over the seeds, and the phase diagram."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from critlab.formatting import capitalised, duration, option_value
from critlab.report.health import top_code
from critlab.session.measures import Measure
from critlab.session.sweep import Axis as SweptAxis
from critlab.sweeps import summary
from critlab.sweeps.feed import SweepFeed
from critlab.sweeps.metrics import metrics
from critlab.sweeps.outcome import Outcome
from critlab.tui.drawing import inks
from critlab.tui.drawing.axis import Axis, tick_label
from critlab.tui.drawing.box import Box, reading
from critlab.tui.drawing.canvas import Span, shorten
from critlab.tui.drawing.chart import Chart, Curve
from critlab.tui.drawing.pixels import colour_key, paint, resample, strongest
from critlab.tui.drawing.table import Column, draw_table
from critlab.tui.findings import heading
from critlab.tui.page import Page
from critlab.tui.panels.panel import Panel, panel
from critlab.tui.panels.plots import run_tag, tick_labels
from critlab.tui.status import FINDING_COLUMN, STATE_INKS, health_word

_MOST_CURVES = 6
_SPREAD = " The line is the mean over the seeds. The band, or dots, span the lowest to the highest."


@dataclass
class SweepView:
    feed: SweepFeed
    trains: bool  # or only measures each network at its start
    metric: str
    score: str = "accuracy"  # or what the runs have in its place
    selected: int = 0  # index into the feed's outcomes
    rows: list[summary.Row] = field(default_factory=list)

    @property
    def outcome(self) -> Outcome:
        return self.feed.outcomes[self.selected]

    @property
    def measure(self) -> Measure:
        return metrics()[self.metric]


@panel(
    "Runs",
    "Every run of the sweep, with its verdict and latest metrics. Enter opens the selected one.",
)
def runs(box: Box, view: SweepView) -> None:
    feed = view.feed
    box.title("Runs", [(f"{view.selected + 1:,} of {len(feed.outcomes):,}", "muted")])
    others = [metric for metric in ("net_gain", view.score, "chi") if metric != view.metric]

    def cells(index: int) -> list[Span]:
        outcome = feed.outcomes[index]
        verdict, running = outcome.verdict, outcome.state == "running"
        state = f"{outcome.done:.0%}" if running else outcome.state
        return [
            *((option_value(value), "") for value in outcome.run.point),
            (option_value(outcome.run.seed), "muted"),
            (state, STATE_INKS.get(outcome.state, "muted")),
            health_word(verdict.health),
            (view.measure.text(outcome.latest(view.metric)), "bold"),
            (top_code(verdict), "" if verdict.findings else "muted"),
            *((metrics()[m].text(outcome.latest(m)), "") for m in others),
            (duration(outcome.seconds or None), "muted"),
        ]

    columns = [Column(axis.name, axis.numeric) for axis in feed.sweep.axes]
    columns += [Column("seed"), Column("state", numeric=False), Column("health", numeric=False)]
    columns += [Column(_name(view.metric)), FINDING_COLUMN]
    columns += [*(Column(_name(name)) for name in others), Column("time")]
    draw_table(box.canvas, columns, len(feed.outcomes), cells, view.selected, selectable=True)
    if top := view.outcome.verdict.findings[:1]:
        box.legend(heading(top[0], box.canvas.width - 2))
    elif view.outcome.message:
        box.legend([(shorten(view.outcome.message, box.canvas.width - 2), "")])


@panel(
    "Over training", "The metric through training, for the runs near the selected one." + _SPREAD
)
def over_training(box: Box, view: SweepView) -> None:
    box.title(f"{capitalised(_name(view.metric))} over training", _names(view.feed.sweep.axes))
    points = [row.point for row in view.rows]
    first = points.index(view.outcome.run.point) // _MOST_CURVES * _MOST_CURVES
    shown = set(points[first : first + _MOST_CURVES])
    near = [outcome for outcome in view.feed.outcomes if outcome.run.point in shown]
    curves = summary.over_training(view.feed.sweep, near, view.metric)
    _draw_curves(box, view, curves, summary.time_unit(near, view.metric), tick_label, whole=False)


@panel(
    "At the end", "The metric at the end of each finished run, against the first option." + _SPREAD
)
def at_the_end(box: Box, view: SweepView) -> None:
    sweep = view.feed.sweep
    box.title(f"{capitalised(_name(view.metric))} at the end", _names(sweep.axes[1:]))
    curves = summary.over_first_axis(sweep, view.rows, view.metric)
    if not curves:
        return box.canvas.message("No run has finished yet")
    first = sweep.axes[0]
    stride = -(-len(curves) // _MOST_CURVES)
    whole = not any(isinstance(value, float) for value in first.values)
    label = tick_label if first.numeric else _value_label(first)
    return _draw_curves(box, view, curves[::stride], first.name, label, whole)


@panel(
    "Phase diagram",
    """The metric for each pair of values, as the mean over the seeds. For chi, blue cells (- or =)
    are below 1 and the others (+ or #) above. The line is where mean-field theory puts chi = 1,
    and ◇ is where the measured chi crosses 1. The selected run is at ●.

    The key m shows the next metric. On the accuracy, ✕ and ! mark the starts that read as failing
    and doubtful, and over the scale and the depth the line is the deepest network that theory says
    will train, at six correlation depths.""",
)
def phase_diagram(box: Box, view: SweepView) -> None:
    diagram = summary.diagram(view.feed.sweep, view.rows, view.metric)
    assert diagram is not None, "only a sweep over two options has this panel"
    box.title("Phase diagram", [(view.measure.name, "muted")])
    chart = _grid(box, view)
    area, x, y = chart.area, chart.x, chart.y
    if not (area.width and area.height):
        return
    known = [value for row in diagram.cells for value in row]
    signed = view.measure.neutral == 1
    scale = Axis.about_one(known, 1.25) if signed else Axis.around(known)

    def shade(value: float) -> float:
        return 2 * scale.fraction(value) - 1 if signed else scale.fraction(value)

    pixels = [[None if v is None else shade(v) for v in row] for row in reversed(diagram.cells)]
    paint(area, resample(pixels, area.width, 2 * area.height, strongest), signed)
    line = diagram.trainable or diagram.theory
    inside = [(a, b if x.low <= a <= x.high and y.low <= b <= y.high else None) for a, b in line]
    chart.overlay([Curve(inside, "bold foreground")])
    for at in diagram.measured:
        area.overlay(chart.column(at[0]), chart.row(at[1]), "◇", "critical")
    for at, health in diagram.warned.items():
        area.overlay(chart.column(at[0]), chart.row(at[1]), *_warning(health))
    column, row = _mark_selected(chart, view)
    warned = [health for health in summary.WORST_FIRST if health in diagram.warned.values()]
    box.legend(
        colour_key(area, view.measure.text(scale.low), view.measure.text(scale.high), signed),
        reading("", view.measure.text(diagram.cells[row][column]), key="●"),
        reading("6ξc" if diagram.trainable else "theory", "", key="━") if line else [],
        *([_warning(health), (f" {health} start", "muted")] for health in warned),
        reading("measured", "", "critical", "◇") if diagram.measured else [],
    )


@panel(
    "Health",
    """The worst health over the seeds, for each pair of values. Without colour, . is healthy,
    ! doubtful and ✕ failing. The selected run is at ●.""",
)
def health_diagram(box: Box, view: SweepView) -> None:
    box.title("Health", [("the worst over the seeds", "muted")])
    chart, grid = _grid(box, view), summary.health_grid(view.feed.sweep, view.rows)
    area = chart.area
    if not (area.width and area.height):
        return
    # Where points share a cell, it shows the worst of them.
    ranks = [[summary.WORST_FIRST.index(h) if h else None for h in row] for row in reversed(grid)]
    for y, row in enumerate(resample(ranks, area.width, area.height, min)):
        for x, rank in enumerate(row):
            if rank is not None:
                area.put(x, y, *_health_cell(summary.WORST_FIRST[int(rank)], area.shaded))
    _mark_selected(chart, view)
    cells = ((_health_cell(health, area.shaded), health) for health in summary.WORST_FIRST)
    box.legend(*([cell, cell, (f" {health}", "muted")] for cell, health in cells))


def _warning(health: str) -> Span:
    return inks.HEALTH_SIGNS[health], f"bold {inks.HEALTH_INKS[health]}"


def _health_cell(health: str, shaded: bool) -> Span:
    ink = inks.HEALTH_INKS[health]
    if shaded:
        return " ", f"on pale:{ink}"
    return "." if health == "healthy" else inks.HEALTH_SIGNS[health], ink


def _grid(box: Box, view: SweepView) -> Chart:
    """Axes with a cell for each pair of values. A click selects the first seed's run."""
    first, second = view.feed.sweep.axes
    across, up = len(first.values), len(second.values)
    x, y = (Axis(-0.5, count - 0.5, whole=True) for count in (across, up))
    box.canvas.put(0, 0, second.name, "muted")
    labels = {"x_label": _value_label(first), "y_label": _value_label(second)}
    chart = Chart(box.canvas.part(0, 1), x, y, first.name, margin=0, **labels)
    area = chart.area
    first_runs = {o.run.point: at for at, o in reversed([*enumerate(view.feed.outcomes)])}

    def select(at_x: int, at_y: int) -> str:
        column, row = at_x * across // area.width, up - 1 - at_y * up // area.height
        return (
            f"select({first_runs.get((first.values[column], second.values[row]), view.selected)})"
        )

    area.link(select)
    return chart


def _mark_selected(chart: Chart, view: SweepView) -> tuple[int, int]:
    axes, point = view.feed.sweep.axes, view.outcome.run.point
    column, row = (axis.values.index(value) for axis, value in zip(axes, point, strict=True))
    chart.area.overlay(chart.column(column), chart.row(row), "●", "bold foreground")
    return column, row


def _name(metric: str) -> str:
    return metrics()[metric].summary_label


def _names(axes: Sequence[SweptAxis]) -> list[Span]:
    """The options whose values stand in the legend."""
    return [("by " + ", ".join(axis.name for axis in axes), "muted")] if axes else []


def _value_label(axis: SweptAxis) -> Callable[[float], str]:
    """Labels for an axis that counts places among an option's values."""

    def label(place: float) -> str:
        value = axis.values[round(place)] if 0 <= place < len(axis.values) else ""
        return f"{value:.3g}" if isinstance(value, float) else shorten(option_value(value), 10)

    return label


def _draw_curves(
    box: Box,
    view: SweepView,
    curves: Sequence[summary.Curve],
    x_name: str,
    x_label: Callable[[float], str],
    whole: bool,
) -> None:
    if not curves:
        return box.canvas.message("Nothing has been measured yet")
    means, extremes, bands, keys = [], [], [], []
    for index, curve in enumerate(curves):
        ink, tag = inks.series(index), run_tag(index) if len(curves) > 1 else ""
        stride = max(1, len(curve.x) // max(box.canvas.width, 1))
        points = list(zip(curve.x, curve.y, strict=True))[::-stride][::-1]
        means.append(Curve([(x, y.mean) for x, y in points], ink, tag))
        bands.append([(x, y.low, y.high) for x, y in points if y.count > 1])
        ends = [(x, end) for x, *both in bands[-1] for end in both]
        extremes.append(Curve(ends, ink, joined=False))
        settings = ", ".join(map(option_value, curve.settings.values()))
        keys.append([(f"{tag} ", f"bold {ink}"), (settings, "")] if tag else [])
    x = replace(Axis.around(x for curve in curves for x in curve.x), whole=whole)
    log = (view.measure.scale == "log") != box.flipped
    y_label = tick_labels(view.measure.scale)
    critical = [] if view.measure.neutral is None else [view.measure.neutral]
    shaded = box.canvas.shaded
    include = [*critical, *(y for curve in extremes for _, y in curve.points)]
    drawn = means if shaded else extremes + means
    chart = Chart.of(box.canvas, drawn, x, x_name, log, include, y_label, x_label)
    for value in critical:
        chart.rule(value, "muted")
    for index, ranges in enumerate(bands if shaded else []):
        chart.band(ranges, inks.band(index))
    return box.legend(*keys)


def _beside_runs(name: str, *charts: Panel[SweepView]) -> Page[SweepView]:
    return Page(name, [[*charts], [runs]], least_rows=6, weights=(2, 1))


_DIAGRAM = Page(
    "Diagram", [[phase_diagram], [runs]], [[phase_diagram, runs]], least_rows=5, weights=(3, 1)
)
_HEALTH = replace(
    _DIAGRAM, name="Health", narrow=[[health_diagram], [runs]], wide=[[health_diagram, runs]]
)
_BOTH = _beside_runs("Curves", over_training, at_the_end)
_ENDS = _beside_runs("Curves", at_the_end)
_TRAINING = _beside_runs("Curves", over_training)
_RUNS = Page("Runs", [[runs]])


def pages(view: SweepView) -> list[Page[SweepView]]:
    axes = len(view.feed.sweep.axes)
    curves = _TRAINING if not axes else _BOTH if view.trains else _ENDS
    return (
        [_DIAGRAM, curves, _RUNS, _HEALTH] if summary.is_grid(view.feed.sweep) else [curves, _RUNS]
    )
