"""Plots of a sweep: phase diagrams, and curves with the range over seeds."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import to_rgb
from matplotlib.patheffects import withStroke

from critlab.formatting import capitalised
from critlab.report.figures import seeds, style
from critlab.report.figures.seeds import metric_name, option_name, tick
from critlab.report.figures.style import INK, Floats, floats, has_any, positive
from critlab.report.layout import spread_out
from critlab.session.measures import SCORES
from critlab.session.sweep import Axis
from critlab.sweeps import summary
from critlab.sweeps.feed import SweepFeed

_MOST_BARS = 12


def _shows(feed: SweepFeed, metric: str) -> bool:
    return metric not in (*SCORES, "loss") or feed.trained


def diagram(axes: Axes, feed: SweepFeed, metric: str) -> bool:
    grid = summary.diagram(feed.sweep, feed.rows(), metric)
    if grid is None or not _shows(feed, metric):
        return False
    cells = np.stack([(positive if metric == "chi" else floats)(row) for row in grid.cells])
    if not has_any(cells):
        return False
    if metric == "chi":
        colours = ScalarMappable(style.around_one(cells), style.DIVERGING)
    else:
        colours = ScalarMappable(None, style.SEQUENTIAL.with_extremes(bad="#BBBBBB"))
        # R² has no floor, and one failed run would leave the others a single colour.
        colours.set_clim(
            min(max(np.nanmin(cells), 0), np.nanmax(cells)) - 0.005, np.nanmax(cells) + 0.005
        )
    axes.imshow(colours.to_rgba(cells), origin="lower", aspect="auto", interpolation="none")
    if grid.theory:
        axes.plot(*zip(*grid.theory, strict=True), color=INK, label="χ = 1, theory")
    if grid.measured:
        line = zip(*grid.measured, strict=True)
        axes.plot(*line, "o", color=INK, mfc="white", mew=0.7, ms=3, label="χ = 1, measured")
    _draw_forecasts(axes, grid)
    for direction, axis in (("x", grid.x), ("y", grid.y)):
        _cell_axis(axes, direction, axis)
    axes.set_title(
        "Phase diagram" if metric == "chi" else f"{capitalised(metric_name(metric))} after training"
    )
    bar = style.colour_bar(axes, colours, metric_name(metric))
    if metric == "accuracy":
        bar.ax.yaxis.set_major_formatter(style.PERCENT)
    style.legend(axes, columns=2)
    return True


def _draw_forecasts(axes: Axes, grid: summary.Diagram) -> None:
    """In white with a dark edge, which shows on any cell."""
    if grid.trainable:
        edge = [withStroke(linewidth=2.6, foreground=INK)]
        line = zip(*grid.trainable, strict=True)
        axes.plot(*line, color="white", lw=1.3, path_effects=edge, label="6ξc, theory")
    size = min(5.5, 80 / max(len(grid.x.values), len(grid.y.values)))
    for health, marker in (("doubtful", "^"), ("failing", "X")):
        if cells := [cell for cell, found in grid.warned.items() if found == health]:
            label, places = f"{health} at the start", zip(*cells, strict=True)
            axes.plot(*places, marker, color=INK, mfc="white", mew=0.5, ms=size, label=label)


def health_diagram(axes: Axes, feed: SweepFeed) -> bool:
    if not summary.is_grid(feed.sweep):
        return False
    grid = summary.health_grid(feed.sweep, feed.rows())
    colours = [[to_rgb(style.HEALTH[h] if h else "#BBBBBB") for h in row] for row in grid]
    axes.imshow(colours, origin="lower", aspect="auto", interpolation="none")
    for health, colour in style.HEALTH.items():
        axes.plot([], "s", color=colour, label=health)
    for direction, axis in zip("xy", feed.sweep.axes, strict=True):
        _cell_axis(axes, direction, axis)
    axes.set_title("Health, the worst over seeds")
    style.legend(axes)
    return any(map(any, grid))


def _cell_axis(axes: Axes, direction: str, axis: Axis) -> None:
    """Cells are evenly spaced. If the values are too, the ticks can be round numbers."""
    count = len(axis.values)
    places, labels = spread_out(count, 8), axis.values
    ticks = {float(index): tick(labels[index]) for index in places}
    if axis.numeric and count > 8:
        values = np.array(axis.values, dtype=np.float64)
        if np.allclose(np.diff(values), np.diff(values).mean(), rtol=1e-3, atol=0):
            rounds = style.round_ticks(values[0], values[-1])
            ticks = {float(np.interp(v, values, range(count))): f"{v:g}" for v in rounds}
    getattr(axes, f"{direction}axis").set_ticks(list(ticks), list(ticks.values()))
    axes.set(
        **{f"{direction}label": option_name(axis.name), f"{direction}lim": (-0.5, count - 0.5)}
    )


def at_the_end(axes: Axes, feed: SweepFeed, metric: str) -> bool:
    curves = summary.over_first_axis(feed.sweep, feed.rows(), metric)
    if not curves or not _shows(feed, metric):
        return False
    axis, *others = feed.sweep.axes
    is_long = len(axis.values) > _MOST_BARS
    seeds.draw(
        axes, curves, others, metric, None if is_long else "joined" if axis.numeric else "apart"
    )
    axes.set_title(
        capitalised(metric_name(metric).partition(",")[0].replace("χ per unit", "expansion"))
    )
    if not axis.numeric:
        _cell_axis(axes, "x", axis)
        return True
    values = np.array(axis.places)
    if _goes_by_ratios(values):
        style.log_scale(axes, positive(values), direction="x")
    elif values[0] == 0 and len(values) > 2 and 30 * values[1] <= values[-1] and len(values) <= 8:
        # As with weight_decay=0,0.01,1, whose first ticks would lie on each other.
        axes.set_xscale("symlog", linthresh=values[1])
        axes.set_xlim(-values[1] / 5, 1.5 * values[-1])
        axes.minorticks_off()
    if len(values) <= 8:
        axes.set_xticks(values, map(tick, axis.values))
    axes.set_xlabel(option_name(axis.name))
    return True


def _goes_by_ratios(values: Floats) -> bool:
    """Whether a logarithmic axis spreads the values more evenly."""
    if len(values) < 3 or values.min() <= 0:
        return False
    linear, logarithmic = (np.diff(each).min() / np.ptp(each) for each in (values, np.log(values)))
    return bool(logarithmic > linear)


def in_training(axes: Axes, feed: SweepFeed, metric: str) -> bool:
    points = list(dict.fromkeys(o.run.point for o in feed.outcomes if o.history))
    shown = {points[index] for index in spread_out(len(points), seeds.MOST_CURVES)}
    outcomes = [outcome for outcome in feed.outcomes if outcome.run.point in shown]
    curves = summary.over_training(feed.sweep, outcomes, metric)
    if not any(len(curve.x) > 1 for curve in curves):
        return False
    seeds.draw(axes, curves, feed.sweep.axes, metric, bars=None)
    unit = summary.time_unit(outcomes, metric)
    axes.set(title=f"{capitalised(metric_name(metric))} by {unit}", xlabel=unit)
    return True
