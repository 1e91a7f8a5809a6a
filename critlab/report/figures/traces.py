"""Plots of every step: a trace's mean in the band of its extremes, with NaNs and alerts."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from critlab.formatting import shortened
from critlab.report.figures import style, training
from critlab.report.figures.style import BLUE, INK, PURPLE, Floats, floats, has_any, positive
from critlab.report.health import alert_health
from critlab.report.traces import TITLES, coarsened, merged, middle, suits_log
from critlab.session.records import Bin, Session
from critlab.session.traces import LOSS, last_step

_COLUMNS = 300  # about what a printed plot can resolve
_ALERTS = {"failing": ("fault", "-"), "doubtful": ("warning", "--"), "healthy": ("passed", ":")}


def loss(axes: Axes, session: Session) -> bool:
    """At each step, or in a session with no trace at each snapshot."""
    return trace(axes, session, LOSS) if session.traces.get(LOSS) else training.loss(axes, session)


def trace(axes: Axes, session: Session, name: str) -> bool:
    if not session.traces.get(name):
        return False
    unit = session.steps_per_epoch or 1
    tested = [s for s in session.snapshots if s.loss is not None and name == LOSS]
    bins = to_columns(session, name)
    drawn = _band(axes, bins, unit, PURPLE if tested else BLUE, "training" if tested else "")
    if tested:
        drawn.append(floats(each.loss for each in tested))
        times = [each.step / unit for each in tested]
        axes.plot(times, drawn[-1], color=BLUE, marker=style.marker(len(times)), label="test")
    lost = mark_not_finite(axes, bins, unit, style.RED if name == LOSS else INK)
    _mark_alerts(axes, session, unit)
    finish(axes, name, merged(bins), drawn, "epoch" if session.steps_per_epoch else "step")
    return lost or has_any(*drawn)


def to_columns(session: Session, name: str, count: int = _COLUMNS) -> list[Bin]:
    edges = np.linspace(session.snapshots[0].step, last_step(session), count)
    return coarsened(session.traces[name], edges.tolist())


def _band(axes: Axes, bins: list[Bin], unit: int, colour: str, label: str) -> list[Floats]:
    times = floats(middle(each) / unit for each in bins)
    mean, low, high = (floats(getattr(b, key) for b in bins) for key in ("mean", "low", "high"))
    axes.fill_between(times, low, high, color=colour, alpha=0.25, lw=0)
    # A spike is narrower than a pixel, and only an outline shows it.
    for edge in (low, high):
        axes.plot(times, edge, color=colour, lw=0.5, alpha=0.45)
    dot = style.marker(int(np.isfinite(mean).sum()))
    axes.plot(times, mean, color=colour, lw=0.9, marker=dot, ms=2, label=label)
    return [low, high]


def mark_not_finite(
    axes: Axes, bins: list[Bin], unit: int, colour: str, label: str = "not finite"
) -> bool:
    """Along the top. False if there are none."""
    if times := [middle(each) / unit for each in bins if each.not_finite]:
        top = axes.get_xaxis_transform()
        marks = {"ms": 3, "mew": 0.6, "clip_on": False, "label": label}
        axes.plot(times, [1] * len(times), "x", color=colour, transform=top, **marks)  # type: ignore[arg-type]
    return bool(times)


def _mark_alerts(axes: Axes, session: Session, unit: int) -> None:
    for health, (label, dashes) in reversed(_ALERTS.items()):
        if steps := {a.step / unit for a in session.alerts if alert_health(a) == health}:
            lines = axes.vlines(sorted(steps), 0, 1, transform=axes.get_xaxis_transform())
            lines.set(color=style.HEALTH[health], ls=dashes, lw=0.8, label=label, zorder=1)


def finish(axes: Axes, name: str, whole: Bin, drawn: list[Floats], time: str) -> None:
    if suits_log(name, whole):
        style.log_scale(axes, *map(positive, drawn))
    else:  # a common factor would be written where the title is
        axes.yaxis.set_major_formatter("{x:.6g}")
    if whole.low is not None and whole.low == whole.high and name != LOSS:
        axes.set_yticks([whole.low])  # a constant, such as most rates: other ticks would be noise
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if axes.get_xlim()[1] > 1e4 else "{x:g}")
    axes.set(title=TITLES.get(name) or shortened(name, 36), xlabel=time)
    style.legend(axes)
