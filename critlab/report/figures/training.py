"""Plots against training time."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator, PercentFormatter

from critlab.formatting import capitalised
from critlab.report.figures import style
from critlab.report.figures.depth import drawable
from critlab.report.figures.style import BLUE, PURPLE, Floats, floats, has_any, positive
from critlab.report.health import final_snapshot, index_by
from critlab.session.measures import MEASURES, Measure
from critlab.session.records import Session, Snapshot

_MOST_SNAPSHOTS = 2000  # more than a printed plot can resolve
_MOST_SINGULAR_VALUES = 20


def _timeline(axes: Axes, session: Session) -> tuple[Floats, list[Snapshot]]:
    """Up to the last snapshot that measured anything."""
    count = index_by(session, final_snapshot(session).step) + 1
    picks = np.linspace(0, count - 1, min(count, _MOST_SNAPSHOTS)).round().astype(int)
    snapshots = [session.snapshots[index] for index in picks]
    by_epoch = snapshots[-1].epoch > 0
    axes.set_xlabel("epoch" if by_epoch else "step")
    times = floats(s.epoch if by_epoch else s.step for s in snapshots)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    return times, snapshots


def _line(axes: Axes, times: Floats, values: Floats, label: str = "", colour: str = BLUE) -> bool:
    """False unless there is a course to see. Values taken now and then are joined up."""
    known = np.isfinite(values)
    if known.any():
        dot = style.marker(known.sum())
        axes.plot(times[known], values[known], marker=dot, color=colour, label=label)
    return bool(known.sum() > 1)


def over_time(axes: Axes, session: Session, measure: Measure) -> bool:
    """The one value that stands for the whole network, of any measure."""
    times, snapshots = _timeline(axes, session)
    scale = positive if measure.scale == "log" else floats
    drawn = [scale(measure.value(session, snapshot) for snapshot in snapshots)]
    shown = _line(axes, times, drawn[0], "measured")
    if measure.key == "net_gain":
        drawn.append(style.critical_band(axes))
    style.scale_for(axes, measure, *drawn)
    axes.set(title=f"{capitalised(measure.name)} in training", ylabel=measure.label)
    style.legend(axes)
    return shown


def heat_map(axes: Axes, session: Session) -> bool:
    times, snapshots = _timeline(axes, session)
    values = np.stack(
        [drawable(MEASURES["chi_per_unit"], session, snapshot) for snapshot in snapshots], axis=1
    )
    if len(times) < 2 or not has_any(values):
        return False
    edges = np.concatenate([times[:1], (times[1:] + times[:-1]) / 2, times[-1:]])
    layers = np.arange(len(values) + 1) + 0.5
    norm = style.around_one(values)
    mesh = axes.pcolormesh(edges, layers, values, cmap=style.DIVERGING, norm=norm, rasterized=True)
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.set(title="Expansion in training", ylabel="layer")
    style.colour_bar(axes, mesh, "χ per unit")
    return True


def spectrum(axes: Axes, session: Session) -> bool:
    times, snapshots = _timeline(axes, session)
    count = max(len(snapshot.singular_values) for snapshot in snapshots)
    if len(snapshots) == 1:
        values = positive(snapshots[0].singular_values)
        axes.plot(np.arange(1, count + 1), values, marker=style.marker(count), color=BLUE)
        axes.set_xlabel("index")
    else:
        count = min(count, _MOST_SINGULAR_VALUES)
        values = np.stack(
            [positive([*s.singular_values, *[None] * count][:count]) for s in snapshots]
        )
        colours = ScalarMappable(
            Normalize(0.5, count + 0.5), style.SEQUENTIAL.resampled(count or 1)
        )
        for index, course in enumerate(values.T):
            axes.plot(times, course, color=colours.cmap(index), linewidth=1)
        bar = style.colour_bar(axes, colours, "index")
        bar.set_ticks(sorted({1, (count + 1) // 2, count}))
        bar.ax.invert_yaxis()
    style.log_scale(axes, values)
    axes.set(title="Singular values", ylabel="of ∂outputs / ∂input")
    return has_any(values)


def loss(axes: Axes, session: Session) -> bool:
    times, snapshots = _timeline(axes, session)
    test, train = floats(s.loss for s in snapshots), floats(s.train_loss for s in snapshots)
    shown = _line(axes, times, test, "test") | _line(axes, times, train, "training", PURPLE)
    # A user's own loss may be negative.
    if not (np.concatenate([test, train]) <= 0).any():
        style.log_scale(axes, positive(test), positive(train))
    axes.set(title="Loss", ylabel="loss")
    style.legend(axes)
    return shown


def accuracy(axes: Axes, session: Session) -> bool:
    times, snapshots = _timeline(axes, session)
    axes.set(title="Accuracy", ylabel="test accuracy", ylim=(0, 1.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(axis="y", linewidth=0.4, alpha=0.4)
    return _line(axes, times, floats(snapshot.accuracy for snapshot in snapshots))
