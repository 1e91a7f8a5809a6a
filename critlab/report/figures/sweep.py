"""Plots of a sweep: phase diagrams, and curves with the range over seeds."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import to_rgb
from matplotlib.patheffects import withStroke

from critlab.formatting import capitalised, option_value, shortened
from critlab.report.figures import style
from critlab.report.figures.style import INK, Floats, floats, has_any, positive
from critlab.report.layout import spread_out
from critlab.session.measures import SCORES
from critlab.session.sweep import Axis, Value
from critlab.sweeps import summary
from critlab.sweeps.feed import SweepFeed
from critlab.sweeps.metrics import metrics

_SYMBOLS = {"sigma_w2": "σw²", "sigma_b2": "σb²", "alpha": "α"}
_LEGEND_CHARACTERS = 62  # that fit across a plot
_MOST_CURVES = 60


def _name(option: str) -> str:
    return _SYMBOLS.get(option) or shortened(option, 24)


def _label(metric: str) -> str:
    return metrics()[metric].name.replace("chi", "χ")


def _tick(value: Value) -> str:
    return f"{value:.3g}" if isinstance(value, float) else shortened(option_value(value), 14)


def _shows(feed: SweepFeed, metric: str) -> bool:
    return metric not in (*SCORES, "loss") or feed.trained


def diagram(axes: Axes, feed: SweepFeed, metric: str) -> bool:
    grid = summary.diagram(feed.sweep, summary.rows(feed.outcomes), metric)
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
        "Phase diagram" if metric == "chi" else f"{capitalised(_label(metric))} after training"
    )
    bar = style.colour_bar(axes, colours, _label(metric))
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
    grid = summary.health_grid(feed.sweep, summary.rows(feed.outcomes))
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
    ticks = {float(index): _tick(labels[index]) for index in places}
    if axis.numeric and count > 8:
        values = np.array(axis.values, dtype=np.float64)
        if np.allclose(np.diff(values), np.diff(values).mean(), rtol=1e-3, atol=0):
            rounds = style.round_ticks(values[0], values[-1])
            ticks = {float(np.interp(v, values, range(count))): f"{v:g}" for v in rounds}
    getattr(axes, f"{direction}axis").set_ticks(list(ticks), list(ticks.values()))
    axes.set(**{f"{direction}label": _name(axis.name), f"{direction}lim": (-0.5, count - 0.5)})


def at_the_end(axes: Axes, feed: SweepFeed, metric: str) -> bool:
    curves = summary.over_first_axis(feed.sweep, summary.rows(feed.outcomes), metric)
    if not curves or not _shows(feed, metric):
        return False
    axis = feed.sweep.axes[0]
    _draw(axes, curves, metric)
    axes.set(title=capitalised(_label(metric).partition(",")[0].replace("χ per unit", "expansion")))
    if not axis.numeric:
        _cell_axis(axes, "x", axis)
        return True
    values = np.array(axis.values, dtype=np.float64)
    if 0 < 30 * values.min() <= values.max():
        style.log_scale(axes, positive(values), direction="x")
    elif len(values) <= 8:
        # As with weight_decay=0,0.01,1, whose first ticks would lie on each other.
        if (
            values.min()
            == 0
            < 30 * (least := values[values > 0].min(initial=np.inf))
            <= values.max()
        ):
            axes.set_xscale("symlog", linthresh=least)
            axes.set_xlim(-least / 5, 1.5 * values.max())
            axes.minorticks_off()
        axes.set_xticks(values, map(_tick, axis.values))
    axes.set_xlabel(_name(axis.name))
    return True


def in_training(axes: Axes, feed: SweepFeed, metric: str) -> bool:
    curves = summary.over_training(feed.sweep, feed.outcomes, metric)
    if not any(len(curve.x) > 1 for curve in curves):
        return False
    _draw(axes, curves, metric)
    unit = summary.time_unit(feed.outcomes, metric)
    axes.set(title=f"{capitalised(_label(metric))} in training", xlabel=unit)
    return True


def _draw(axes: Axes, curves: list[summary.Curve], metric: str) -> None:
    curves = [curves[index] for index in spread_out(len(curves), _MOST_CURVES)]
    few = len(curves) <= style.NAMED_CURVES
    named = spread_out(len(curves), style.NAMED_CURVES if few else 5)
    scale = positive if metrics()[metric].scale == "log" else floats
    drawn: list[Floats] = []
    for index, curve in enumerate(curves):
        mean = scale(spread.mean for spread in curve.y)
        low, high = scale(spread.low for spread in curve.y), scale(s.high for s in curve.y)
        colour, dashes = style.series(index, len(curves))
        settings = (f"{_name(name)} = {_tick(value)}" for name, value in curve.settings.items())
        dot = style.marker(len(mean)) if few or len(mean) == 1 else ""
        label = ", ".join(settings) if index in named else ""
        axes.plot(curve.x, mean, dot + dashes, color=colour, label=label, lw=1.1, ms=3)
        axes.fill_between(curve.x, low, high, color=colour, alpha=0.2, lw=0)
        drawn += [mean, low, high]
    longest = max(map(len, axes.get_legend_handles_labels()[1]), default=1)
    style.legend(axes, columns=max(1, min(3, _LEGEND_CHARACTERS // (longest + 4))))
    if metric == "net_gain":
        drawn.append(style.critical_band(axes))
    elif metric == "chi":
        style.unit_line(axes)
        drawn.append(np.ones(1))
    style.scale_for(axes, metrics()[metric], *drawn)
    axes.set_ylabel(_label(metric))
