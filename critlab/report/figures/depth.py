"""Plots against depth, of a session's last usable snapshot beside its first."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import CenteredNorm
from matplotlib.ticker import MaxNLocator

from critlab.diagnose.verdict import last_usable
from critlab.formatting import capitalised, shortened
from critlab.report.figures import style
from critlab.report.figures.style import BLUE, GREY, INK, PURPLE, Floats, has_any, positive
from critlab.report.health import layer_index, problems
from critlab.report.readout import range_fault
from critlab.session.measures import MEASURES, Measure
from critlab.session.records import Session, Snapshot

_NAMED_LAYERS = 12


def ends(session: Session) -> tuple[Snapshot | None, Snapshot]:
    """The first snapshot, unless it is also the last usable one, and that one."""
    first = session.snapshots[0]
    last = last_usable(session) or first
    return (None if last is first else first), last


def drawable(measure: Measure, session: Session, snapshot: Snapshot) -> Floats:
    values = measure.values(session, snapshot)
    return positive(values) if measure.scale == "log" else style.floats(values)


def _line(axes: Axes, values: Floats, label: str, colour: str, dashes: str = "-") -> Floats:
    known = np.flatnonzero(np.isfinite(values))  # only some layers have attention
    if known.size:
        dot = style.marker(known.size) if dashes == "-" or known.size == 1 else ""
        axes.plot(known + 1, values[known], dot + dashes, color=colour, label=label)
    return values


def _depth_axis(axes: Axes, session: Session, snapshot: Snapshot) -> None:
    depth = len(session.layers)
    axes.set(xlabel="layer", xlim=(0.4, depth + 0.6))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    names = [shortened(layer.name, 12) for layer in session.layers]
    if depth <= _NAMED_LAYERS:
        fits = depth * max(map(len, names)) <= 36
        axes.set_xticks(range(1, depth + 1), names if fits else map(str, range(1, depth + 1)))
    for finding in problems(session.verdict)[:1]:
        if (index := layer_index(session, finding)) is not None:
            colour = style.RED if finding.severity == "fault" else style.ORANGE
            axes.axvline(index + 1, color=colour, linewidth=3, alpha=0.3, zorder=0)
    if fault := snapshot.range_fault:
        label = range_fault(session, snapshot)
        axes.axvspan(fault.layer + 0.5, depth + 0.6, color=GREY, alpha=0.2, lw=0, label=label)


def _finish(axes: Axes, session: Session, title: str, label: str) -> None:
    last = ends(session)[1]
    _depth_axis(axes, session, last)
    axes.set(title=title, ylabel=label)
    style.legend(axes, columns=2 if last.range_fault else 3)


def chi(axes: Axes, session: Session) -> bool:
    first, last = ends(session)
    values = drawable(MEASURES["chi_per_unit"], session, last)
    layers, few = np.arange(1, len(values) + 1), len(values) <= 60
    with np.errstate(invalid="ignore"):
        raw, error = (drawable(MEASURES[key], session, last) for key in ("chi", "chi_error"))
        errors = values * error / raw
    if few:
        colours = np.where(values > 1, style.ABOVE, style.BELOW)
        axes.bar(layers, values - 1, 0.7, bottom=1, color=colours, alpha=0.85, lw=0)
    else:  # a thousand bars would take longer to draw than all the other plots
        edges = np.arange(len(values) + 1) + 0.5
        for side, colour in ((np.fmax, style.ABOVE), (np.fmin, style.BELOW)):
            axes.stairs(
                side(values, 1), edges, baseline=1, fill=True, color=colour, alpha=0.85, lw=0
            )
    if few and has_any(errors):
        axes.errorbar(layers, values, errors, fmt="none", ecolor=INK, elinewidth=0.7)
    style.unit_line(axes)
    drawn = [values, np.ones(1)]
    size = 4 if len(values) <= 24 else 2
    if first:
        drawn.append(drawable(MEASURES["chi_per_unit"], session, first))
        axes.plot(layers, drawn[-1], "o", color=INK, mfc="white", mew=0.8, ms=size, label="start")
    if session.theory and session.theory.chi:
        drawn.append(positive(session.theory.chi))
        label = "theory, start" if first else "theory"
        axes.stairs(
            drawn[-1],
            np.arange(len(values) + 1) + 0.5,
            baseline=None,
            color=INK,
            ls="--",
            lw=0.9,
            label=label,
        )
    _finish(axes, session, "Expansion by layer", "χ per unit")
    style.log_scale(axes, *drawn)
    return has_any(values)


def product(axes: Axes, session: Session) -> bool:
    first, last = ends(session)
    curves = (
        (MEASURES["net_product"], "product of χ", PURPLE),
        (MEASURES["net_gain"], "measured", BLUE),
    )
    drawn = [_line(axes, drawable(m, session, last), label, ink) for m, label, ink in curves]
    shown = has_any(*drawn)
    for line in axes.lines[:1]:  # the two often coincide: let the first show from behind
        line.set(linewidth=2.4, markersize=5)
    if first:
        drawn += [_line(axes, drawable(m, session, first), "", ink, ":") for m, _, ink in curves]
        axes.plot([], ":", color=INK, label="start")
    _finish(axes, session, "Cumulative product", "net gain")
    style.log_scale(axes, *drawn)
    return shown


def by_layer(axes: Axes, session: Session, measure: Measure, title: str = "") -> bool:
    """Any measure of each layer, beside the theory where that has a prediction for it."""
    first, last = ends(session)
    drawn = [_line(axes, drawable(measure, session, last), "end" if first else "measured", BLUE)]
    if first:
        drawn.append(_line(axes, drawable(measure, session, first), "start", BLUE, ":"))
    shown = has_any(*drawn)
    if predicted := measure.predicted(session):
        label = "theory, start" if first else "theory"
        drawn.append(_line(axes, style.floats(predicted), label, INK, "--"))
    if measure.key == "net_gain":
        drawn.append(style.critical_band(axes))
    _finish(axes, session, title or capitalised(measure.name), measure.label)
    style.scale_for(axes, measure, *drawn)
    return shown


def directions(axes: Axes, session: Session) -> bool:
    first, last = ends(session)
    drawn = []
    for field, label, colour in (
        ("participation", "kept by the layer", PURPLE),
        ("surviving", "surviving", BLUE),
        ("probe_participation", "seen by the probes", GREY),
    ):
        drawn.append(_line(axes, positive(getattr(last, field)), label, colour))
        if first:
            drawn.append(_line(axes, positive(getattr(first, field)), "", colour, ":"))
    if first:
        axes.plot([], ":", color=INK, label="start")
    _finish(axes, session, "Participation ratio", "directions")
    style.log_scale(axes, *drawn)
    style.legend(axes, columns=2)
    return has_any(*drawn)


def fan(axes: Axes, session: Session) -> bool:
    if not session.fan or not session.fan.alphas:
        return False
    colours = ScalarMappable(CenteredNorm(1), style.DIVERGING)
    colours.set_array(session.fan.alphas)
    colours.autoscale()
    drawn = [positive(q) for q in session.fan.q]
    for alpha, q in zip(session.fan.alphas, drawn, strict=True):
        colour = INK if alpha == 1 else colours.to_rgba(np.array([alpha]))[0]
        axes.plot(np.arange(1, len(q) + 1), q, marker=style.marker(len(q)), color=colour)
    _finish(axes, session, "Signal size by weight scale", "q")
    style.log_scale(axes, *drawn)
    style.colour_bar(axes, colours, "α = σw² / 2").ax.axhline(1, color=INK)
    return has_any(*drawn)
