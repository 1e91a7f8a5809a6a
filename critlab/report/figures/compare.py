"""Plots of a comparison: a line for each session, or for each setting the mean of its seeds."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from critlab.formatting import capitalised, shortened
from critlab.report.comparison import Comparison
from critlab.report.figures import style, traces
from critlab.report.figures.style import Floats, floats, has_any, positive
from critlab.report.health import final_snapshot
from critlab.report.layout import spread_out
from critlab.report.traces import final_loss, merged, middle
from critlab.session.measures import MEASURES, Measure
from critlab.session.records import Session
from critlab.sweeps.summary import is_geometric, spread

Points = tuple[Floats, Floats]

_MOST_POINTS = 300
_LABEL_WIDTH = 44
_TITLES = {"chi_per_unit": "Expansion", "q": "Signal size"}


def by_layer(axes: Axes, comparison: Comparison, measure: Measure) -> bool:
    def points(session: Session) -> Points:
        values = _scaled(measure)(measure.values(session, final_snapshot(session)))
        return floats(range(1, len(values) + 1)), values

    drawn = _curves(axes, comparison, points, measure, least=1)
    axes.set(title=f"{_name(measure)} by layer", xlabel="layer")
    return _finish(axes, measure, drawn)


def over_time(axes: Axes, comparison: Comparison, measure: Measure) -> bool:
    def points(session: Session) -> Points:
        picks = [session.snapshots[i] for i in spread_out(len(session.snapshots), _MOST_POINTS)]
        times = floats(each.step / _unit(comparison, session) for each in picks)
        return times, _scaled(measure)(measure.value(session, each) for each in picks)

    drawn = _curves(axes, comparison, points, measure)
    title = "Test loss" if measure.key == "loss" else f"{_name(measure)} in training"
    axes.set(title=title, xlabel=_time(comparison))
    return _finish(axes, measure, drawn)


def trace(axes: Axes, comparison: Comparison, name: str) -> bool:
    """Of every seed, since a NaN or a spike in one is what a trace is there to show."""
    having = [session for session in comparison.sessions if session.traces.get(name)]
    if not having:
        return False
    columns = {
        id(session): traces.to_columns(session, name, _MOST_POINTS // 3) for session in having
    }

    def points(session: Session) -> Points:
        bins, unit = columns.get(id(session), []), _unit(comparison, session)
        return floats(middle(each) / unit for each in bins), floats(each.mean for each in bins)

    drawn = _curves(axes, comparison, points, None)
    for session, place in zip(comparison.sessions, comparison.places, strict=True):
        colour, _ = style.series(place, len(comparison.groups))
        bins = columns.get(id(session), [])
        traces.mark_not_finite(axes, bins, _unit(comparison, session), colour, label="")
    whole = merged([each for bins in columns.values() for each in bins])
    traces.finish(axes, name, whole, drawn or [np.ones(0)], _time(comparison))
    _legend(axes)
    return bool(drawn)


def at_the_end(axes: Axes, comparison: Comparison, key: str) -> bool:
    """A dot for each seed, and a bar at their mean."""
    measure, groups, drawn = MEASURES[key], comparison.groups, []

    def final(session: Session) -> float | None:
        if key == "train_loss":
            return final_loss(session)
        return measure.value(session, final_snapshot(session))

    for place, group in enumerate(groups):
        values, (colour, _) = [*map(final, group.counted)], style.series(place, len(groups))
        drawn.append(floats(values))
        axes.plot(drawn[-1], [place] * len(values), "o", color=colour, ms=4, alpha=0.8, mew=0)
        if (found := spread(values, key.removeprefix("train_"))) and found.count > 1:
            axes.plot([found.mean], [place], "|", color=style.INK, ms=9)
    named = spread_out(len(groups), 2 * style.NAMED_CURVES)
    labels = [shortened(groups[place].label, _LABEL_WIDTH) for place in named]
    # Inside the axes, so that a long label takes no room from the plot.
    for place, label in zip(named, labels, strict=True):
        axes.text(0.02, place - 0.2, label, size=6.5, transform=axes.get_yaxis_transform())
    axes.set(title=f"{_name(measure)} at the end", yticks=[], ylim=(len(groups) - 0.5, -0.8))
    known = np.concatenate(drawn)
    if measure.scale == "share":
        axes.xaxis.set_major_formatter(style.PERCENT)
    elif has_any(known) and 0 < 30 * np.nanmin(known) < np.nanmax(known):
        style.log_scale(axes, known, direction="x")
    axes.set_xlabel(measure.label)
    return has_any(known)


def _name(measure: Measure) -> str:
    return _TITLES.get(measure.key) or capitalised(measure.name)


def _scaled(measure: Measure) -> Callable[..., Floats]:
    return positive if measure.scale == "log" else floats


def _time(comparison: Comparison) -> str:
    return "epoch" if all(session.steps_per_epoch for session in comparison.sessions) else "step"


def _unit(comparison: Comparison, session: Session) -> int:
    return (session.steps_per_epoch or 1) if _time(comparison) == "epoch" else 1


def _curves(
    axes: Axes,
    comparison: Comparison,
    points: Callable[[Session], Points],
    measure: Measure | None,
    least: int = 2,
) -> list[Floats]:
    """Gives the edges of the bands that have at `least` so many points."""
    groups, drawn = comparison.groups, []
    named = spread_out(len(groups), style.NAMED_CURVES if len(groups) <= style.NAMED_CURVES else 5)
    for place, group in enumerate(groups):
        x, seeds = aligned([*map(points, group.counted if measure else group.sessions)])
        if len(x) < least:
            continue
        is_log = measure is not None and is_geometric(measure)
        mean = np.exp(np.nanmean(np.log(seeds), 0)) if is_log else np.nanmean(seeds, 0)
        drawn += [np.nanmin(seeds, 0), np.nanmax(seeds, 0)]
        colour, dashes = style.series(place, len(groups))
        (line,) = axes.plot(x, mean, style.marker(len(x)) + dashes, color=colour, lw=1.1, ms=2.5)
        # matplotlib hides a label that starts with an underscore.
        line.set_label(f"\u200b{shortened(group.label, _LABEL_WIDTH)}" if place in named else "")
        if len(seeds) > 1 and len(groups) <= style.NAMED_CURVES:  # more bands would be a blur
            axes.fill_between(x, *drawn[-2:], color=colour, alpha=0.18, lw=0)
    return drawn


def aligned(curves: list[Points]) -> Points:
    """On one grid, since seeds need not be measured at the same steps. NaN past their ends."""
    known = [(x[np.isfinite(y)], y[np.isfinite(y)]) for x, y in curves if has_any(y)]
    grid = np.unique(np.concatenate([np.ones(0), *(x for x, _ in known)]))
    return grid, np.array([np.interp(grid, x, y, np.nan, np.nan) for x, y in known])


def _finish(axes: Axes, measure: Measure, drawn: list[Floats]) -> bool:
    if not drawn:
        return False
    if measure.neutral:
        style.unit_line(axes)
        drawn = [*drawn, np.ones(1)]
    style.scale_for(axes, measure, *drawn)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.set_ylabel(measure.label.replace("chi", "χ"))
    _legend(axes)
    return True


def _legend(axes: Axes) -> None:
    longest = max(map(len, axes.get_legend_handles_labels()[1]), default=1)
    style.legend(axes, columns=max(1, min(4, 54 // (longest + 6))))
