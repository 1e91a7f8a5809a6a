"""Every step of training: the traces of the loss and other scalars, and the alerts."""

import functools
from collections import defaultdict
from dataclasses import dataclass

from critlab.formatting import number
from critlab.report.health import RISING, alert_health
from critlab.report.readout import alert_title
from critlab.report.traces import (
    bin_by,
    coarsened,
    merged,
    middle,
    suits_log,
    trace_title,
    value_text,
)
from critlab.session.records import Bin, Session
from critlab.session.traces import GRADIENT_NORM, LOSS, RATE
from critlab.tui.drawing import inks
from critlab.tui.drawing.box import Box, reading
from critlab.tui.drawing.canvas import Span, shorten
from critlab.tui.drawing.chart import Chart, Curve
from critlab.tui.panels.panel import Panel, panel
from critlab.tui.panels.plots import link_time, median_of, run_tag
from critlab.tui.view import View

_ABOUT = {
    LOSS: "The training loss at each step, and the test set's at each snapshot if there is one.",
    GRADIENT_NORM: "The norm of the whole gradient, as the optimiser received it.",
    RATE: "The optimiser's learning rate at each step.",
}
_READING = """

The line is the mean. The paler dots reach from the lowest value to the highest, so a spike of one
step shows however long the run. × along the top marks values that were not finite. On the axis,
✕ is a fault and ! a warning when it was said, and ✓ is one that has passed."""
_SERIES = {LOSS: 0, GRADIENT_NORM: 2, RATE: 4}
_USERS_SERIES, _TEST_INK = 3, inks.series(1)


@dataclass(frozen=True)
class _Course:
    """One session's trace, with a bin for each column of dots."""

    session: Session
    series: int
    bins: list[Bin]
    curve: Curve


@functools.cache
def trace_panel(name: str) -> Panel[View]:
    return Panel(
        trace_title(name),
        _ABOUT.get(name, "A scalar of your own, as it was given to `step`.") + _READING,
        functools.partial(_draw, name),
        shows=lambda view: any(s.traces.get(name) and s.snapshots for s in view.sessions),
    )


def _draw(name: str, box: Box, view: View) -> None:
    dots = 2 * max(box.canvas.width, 1)
    depends_on = (*view.history, dots, [s.traces.get(name) for s in view.sessions])
    courses, test = box.memo.get(depends_on, lambda: _sample(view, name, dots))
    wholes = [merged(course.bins) for course in courses]
    lost = sum(whole.not_finite for whole in wholes)
    # A gradient that overflows is a loss scaler's daily work, and no alarm.
    alarm = "bold failing" if name == LOSS else "bold"
    box.title(trace_title(name), reading("not finite", f"{lost:,}", alarm, "×") if lost else [])
    log = suits_log(name, merged(wholes)) != box.flipped
    extremes = [end for course in courses for each in course.bins for end in (each.low, each.high)]
    curves = [*(course.curve for course in reversed(courses)), *test]
    chart = Chart.of(box.canvas, curves, view.time_axis(), view.time_unit, log, extremes)
    if not chart.area.width:
        return
    for course in courses:
        _draw_extremes(chart, view, course, alarm)
    if view.cursor_time is not None:
        chart.cursor(view.cursor_time)
    if not view.comparing:
        _flag_alerts(chart, view)
    link_time(chart.area, view)
    box.legend(*_readings(view, name, courses, bool(test)))


def _sample(view: View, name: str, dots: int) -> tuple[list[_Course], list[Curve]]:
    """Each session's course, and the test loss."""
    axis, courses = view.time_axis(), []
    places = view.comparison.places if view.comparing else [0]
    for index, session in zip(places, view.sessions, strict=True):
        if session.snapshots and (trace := session.traces.get(name)):
            edges = (view.step_at(session, axis.value(dot / dots)) for dot in range(1, dots))
            bins = coarsened(trace, edges)
            series = index if view.comparing else _SERIES.get(name, _USERS_SERIES)
            means = [(view.time_at(session, middle(each)), each.mean) for each in bins]
            curve = Curve(means, inks.series(series), run_tag(index) if view.comparing else "")
            courses.append(_Course(session, series, bins, curve))
    if name != LOSS or view.comparing or not view.has(["loss"]):
        return courses, []
    tested = [(view.time(s), s.loss) for s in view.samples(view.session, dots // 2)]
    return courses, [Curve(tested, _TEST_INK)]


def _draw_extremes(chart: Chart, view: View, course: _Course, alarm: str) -> None:
    time = functools.partial(view.time_at, course.session)
    ranges = (
        (time(each.first), time(each.last), each.low, each.high)
        for each in course.bins
        if each.low is not None and each.high is not None
    )
    if not (view.comparing and view.comparison.has_seeds):  # those are a band already
        chart.ranges(ranges, inks.haze(course.series))
    ink = course.curve.ink if view.comparing else alarm
    for each in course.bins:
        if each.not_finite:
            chart.area.put(chart.column(time(middle(each))), 0, "×", ink)


def _flag_alerts(chart: Chart, view: View) -> None:
    """The worst last, so that it stays where two share a column."""
    for alert in sorted(view.session.alerts, key=lambda each: RISING.index(alert_health(each))):
        health, time = alert_health(alert), view.time_at(view.session, alert.step)
        chart.flag(time, inks.HEALTH_SIGNS[health], f"bold {inks.HEALTH_INKS[health]}")


def _readings(view: View, name: str, courses: list[_Course], tested: bool) -> list[list[Span]]:
    now = [bin_by(course.session, name, view.step_of(course.session)) for course in courses]
    if view.comparing:
        groups: defaultdict[Span, list[Bin]] = defaultdict(list)
        for course, each in zip(courses, now, strict=True):
            groups[f"{course.curve.tag} ", course.curve.ink] += [each] if each else []
        return [[tag, (_median_text(bins), "")] for tag, bins in groups.items()]
    (course,), (each,) = courses, now
    keys = [reading("train" if tested else "", value_text(each), course.curve.ink, "━")]
    if tested:
        keys.append(reading("test", number(view.snapshot.loss), _TEST_INK, "━"))
    if each and each.low != each.high:
        extent = f"{number(each.low)} to {number(each.high)}"
        keys.append(reading("", extent, inks.haze(course.series), "⣿"))
    return keys


def _median_text(bins: list[Bin]) -> str:
    median = median_of(each.mean for each in bins)
    return value_text(bins[0]) if bins and median is None else number(median)


@panel(
    "Alerts",
    """Each warning and fault at the step when it was said, and when it was taken back. Those that
    are yet to come are greyed. A click goes to one, and so do the keys , and .""",
    shows=lambda view: bool(view.session.alerts),
)
def alerts(box: Box, view: View) -> None:
    said, canvas, step = view.session.alerts, box.canvas, view.step
    so_far = sum(alert.step <= step for alert in said)
    box.title("Alerts", [(f"{so_far:,} of {len(said):,}", "muted")] if so_far < len(said) else [])
    first = max(0, min(so_far - canvas.height + 1, len(said) - canvas.height))
    digits = len(f"{said[-1].step:,}")
    for y, alert in enumerate(said[first : first + canvas.height]):
        health, is_due = alert_health(alert), alert.step <= step
        x = canvas.put(0, y, f"{alert.step:{digits},} ", "muted")
        ink = f"bold {inks.HEALTH_INKS[health]}" if is_due else "muted"
        x = canvas.put(x, y, f"{inks.HEALTH_SIGNS[health]} ", ink)
        canvas.put(x, y, shorten(alert_title(alert), canvas.width - x), "" if is_due else "muted")
        canvas.part(0, y, height=1).link(f"seek({alert.step})")
    if first:
        box.legend([(f"↑ {first:,} earlier", "muted")])
