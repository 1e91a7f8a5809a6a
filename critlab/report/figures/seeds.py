"""A sweep's curves: the mean over seeds with their range, in looks that survive a grey print."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import ScaledTranslation

from critlab.formatting import option_value, shortened
from critlab.report.figures import style
from critlab.report.figures.style import INK, Floats, floats, positive
from critlab.report.layout import spread_out
from critlab.session.sweep import Axis, Value
from critlab.sweeps.metrics import metrics
from critlab.sweeps.summary import Curve

MOST_CURVES = 30
_SYMBOLS = {"sigma_w2": "σw²", "sigma_b2": "σb²", "alpha": "α"}
_MARKERS, _DASHES = "osD^vP", ("-", "--", ":", "-.")
_DODGE = 4.0  # points between the bars of two curves
_LEGEND_LETTERS = 62  # that fit under one plot


def option_name(option: str) -> str:
    return _SYMBOLS.get(option) or shortened(option, 24)


def tick(value: Value) -> str:
    return f"{value:.3g}" if isinstance(value, float) else shortened(option_value(value), 14)


def metric_name(metric: str) -> str:
    return metrics()[metric].name.replace("chi", "χ")


def draw(axes: Axes, curves: list[Curve], by: list[Axis], metric: str, bars: str | None) -> None:
    """`by` tells the curves apart. The range is a band, or `bars` that are "joined" or "apart"."""
    curves = [curves[index] for index in spread_out(len(curves), MOST_CURVES)]
    looks, keys = _looks(curves, by)
    few = len(curves) <= style.NAMED_CURVES
    scale = positive if metrics()[metric].scale == "log" else floats
    has_range = any(y.count > 1 for curve in curves for y in curve.y)
    drawn: list[Floats] = []
    for index, (curve, (colour, dashes, marker)) in enumerate(zip(curves, looks, strict=True)):
        mean, low, high = (
            scale(getattr(y, end) for y in curve.y) for end in ("mean", "low", "high")
        )
        drawn += [mean, low, high]
        line = "none" if bars == "apart" else dashes
        dot = marker if len(mean) == 1 or (bars and few) else ""
        look = {"color": colour, "marker": dot, "ms": 3.4, "mew": 0.7}
        made = axes.plot(curve.x, mean, ls=line, lw=1.1, **look)  # type: ignore[arg-type]
        if short := [at for at, is_short in enumerate(curve.short) if is_short and dot]:
            hollow = np.take(curve.x, short), mean[short]
            made += axes.plot(*hollow, ls="none", mfc="white", **look)  # type: ignore[arg-type]
        if not (bars and few):
            axes.fill_between(curve.x, low, high, color=colour, alpha=0.2, lw=0)
            continue
        ranges = np.repeat(curve.x, 3), np.column_stack([low, high, np.nan * low]).ravel()
        if has_range:
            made += axes.plot(*ranges, color=colour, lw=0.7, marker="_", ms=3, mew=0.7, zorder=1.9)
            inches = _DODGE / 72 * (index - (len(curves) - 1) / 2) * min(1, 5 / len(curves))
            shift = ScaledTranslation(inches, 0, axes.figure.dpi_scale_trans)
            for each in made:
                each.set_transform(axes.transData + shift)
    for label, (colour, dashes, marker) in keys:
        dot = marker if bars and few else ""
        line = "none" if bars == "apart" else dashes
        axes.plot([], color=colour, ls=line, marker=dot, ms=3.4, mew=0.7, lw=1.1, label=label)
    if bars and few and any(any(curve.short) for curve in curves):
        axes.plot([], "o", color=INK, mfc="white", ms=3.4, mew=0.7, label="not every seed")
    labels = axes.get_legend_handles_labels()[1]
    widest = max(map(len, labels), default=0) + 5
    is_crossed = len(by) == 2 and len(keys) == sum(len(axis.values) for axis in by)
    style.legend(axes, columns=2 if is_crossed else max(1, min(4, _LEGEND_LETTERS // widest)))
    if metric == "net_gain":
        drawn.append(style.critical_band(axes))
    elif metric == "chi":
        style.unit_line(axes)
        drawn.append(np.ones(1))
    style.scale_for(axes, metrics()[metric], *drawn)
    axes.set_ylabel(metric_name(metric))


Look = tuple[str, str, str]  # colour, dashes and marker


def _looks(curves: list[Curve], by: list[Axis]) -> tuple[list[Look], list[tuple[str, Look]]]:
    """For each curve, and for each line of the legend. A value has one colour in every plot."""
    if 0 < len(by) <= 2 and len(by[-1].values) <= len(style.CATEGORIES):
        *first, last = by
        hues = dict(zip(last.values, zip(style.CATEGORIES, _MARKERS, strict=True), strict=False))
        if not first or len(first[0].values) <= len(_DASHES):
            lines = {(a.name, v): d for a in first for v, d in zip(a.values, _DASHES, strict=False)}
            keys = [(_key(dict([pair])), (INK, dashes, "")) for pair, dashes in lines.items()]
            for value, (colour, marker) in hues.items():
                is_word = isinstance(value, str) and value[:1].isalpha()
                label = tick(value) if is_word else _key({last.name: value})
                keys.append((label, (colour, "-", marker)))
            looks = []
            for curve in curves:
                colour, marker = hues[curve.settings[last.name]]
                looks.append((colour, lines.get(next(iter(curve.settings.items())), "-"), marker))
            return looks, keys
    count = len(curves)
    looks = [(*style.series(at, count), _MARKERS[at % len(_MARKERS)]) for at in range(count)]
    named = spread_out(count, style.NAMED_CURVES if count <= style.NAMED_CURVES else 5)
    return looks, [(_key(curves[at].settings), looks[at]) for at in named if by]


def _key(settings: dict[str, Value]) -> str:
    return ", ".join(f"{option_name(name)} = {tick(value)}" for name, value in settings.items())
