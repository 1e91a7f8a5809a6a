"""The look of every figure, and the axes that several share."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import LinearSegmentedColormap, ListedColormap, LogNorm, to_hex
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator
from numpy.typing import NDArray

from critlab.diagnose.verdict import CHAOTIC_ABOVE, ORDERED_BELOW
from critlab.session.measures import Measure

Floats = NDArray[np.float64]

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, RED, GREEN, ORANGE, PURPLE, SKY = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#E69F00",
    "#CC79A7",
    "#56B4E9",
)
INK, GREY = "#222222", "#8A8A8A"
VIOLET = "#7B3294"
# Red and orange belong to health, so curves take them last.
HEALTH = {"healthy": GREEN, "doubtful": ORANGE, "failing": RED}
CATEGORIES = (BLUE, PURPLE, GREEN, SKY, ORANGE, RED)
NAMED_CURVES = 2 * len(CATEGORIES)
DIVERGING = LinearSegmentedColormap.from_list(
    "diverging", ["#01665E", "#5AB4AC", "#F7F7F7", "#B68FCF", "#5B1A80"]
).with_extremes(bad="#BBBBBB")
BELOW, ABOVE = "#1F9189", VIOLET  # 1, on that scale
# Without viridis's yellow end, which is lost on white.
SEQUENTIAL = ListedColormap(colormaps["viridis"](np.linspace(0, 0.88, 256)))

STYLE: dict[str, Any] = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "legend.handlelength": 1.6,
    "legend.columnspacing": 1.0,
    "legend.handletextpad": 0.5,
    "savefig.dpi": 300,
    "pdf.fonttype": 42,  # TrueType: many journals refuse the default, Type 3
    "svg.fonttype": "none",  # text stays text, to be searched and edited
    "svg.hashsalt": "critlab",  # the same session gives the same bytes
    "text.parse_math": False,  # a dollar in a layer's name is a dollar
}

PERCENT = FuncFormatter(lambda share, _: f"{100 * share:.4g}%")
_SUPERSCRIPT = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
# Past this, the margins of a logarithmic axis overflow.
_LARGEST = 1e120


def floats(values: Iterable[float | None]) -> Floats:
    """Missing and absurd values are NaN, which leaves a gap in a line."""
    array = np.array(list(values), dtype=np.float64)
    return np.where(np.abs(array) < _LARGEST, array, np.nan)


def positive(values: Iterable[float | None]) -> Floats:
    """The values that a logarithmic axis can show."""
    array = floats(values)
    return np.where(array > 1 / _LARGEST, array, np.nan)


def has_any(*arrays: Floats) -> bool:
    return any(np.isfinite(array).any() for array in arrays)


def series(index: int, count: int) -> tuple[str, str]:
    """The colour and the dashes of one of `count` curves."""
    if count > NAMED_CURVES:
        return to_hex(SEQUENTIAL(index / (count - 1))), "-"
    dashed, hue = divmod(index, len(CATEGORIES))
    return CATEGORIES[hue], "--" if dashed else "-"


def marker(count: int) -> str:
    return "o" if count <= 24 else ""


def _log_label(value: float, _position: object = None) -> str:
    if 1e-3 <= value < 1e4:
        return f"{value:.4g}"
    mantissa, _, power = f"{value:.2e}".partition("e")
    factor = "" if float(mantissa) == 1 else f"{float(mantissa):g}×"
    return f"{factor}10{str(int(power)).translate(_SUPERSCRIPT)}"


def round_ticks(low: float, high: float, most: int = 6) -> list[float]:
    ticks = MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(low, high)
    slack = 1e-9 * (high - low)
    return [float(tick) for tick in ticks if low - slack <= tick <= high + slack]


def _log_ticks(low: float, high: float) -> list[float]:
    """A few round values, however many or few decades there are."""
    decades = math.log10(high) - math.log10(low)
    if decades < 0.8:
        return round_ticks(low, high, 8)
    factors = (1, 2, 5) if decades < 2.2 else (1, 3) if decades < 3 else (1,)
    stride = next(step for step in (1, 2, 3, 5, 10, 20, 50) if decades <= 6.5 * step)
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    ticks = (f * 10.0**power for power in powers if power % stride == 0 for f in factors)
    return [tick for tick in ticks if low <= tick <= high]


def _label_logarithmically(axis: Any, low: float, high: float) -> None:
    axis.set_major_locator(FixedLocator(_log_ticks(low, high)))
    axis.set_major_formatter(FuncFormatter(_log_label))
    axis.set_minor_locator(NullLocator())


def log_scale(axes: Axes, *values: Floats, direction: str = "y") -> None:
    """A logarithmic axis that holds `values`, and is never so narrow that noise looks large."""
    known = np.concatenate([array.ravel() for array in values])
    known = np.log(known[np.isfinite(known)]) if has_any(known) else np.zeros(1)
    margin = max(0.06 * np.ptp(known), 0.1)
    low, high = math.exp(known.min() - margin), math.exp(known.max() + margin)
    axes.set(**{f"{direction}scale": "log", f"{direction}lim": (low, high)})
    _label_logarithmically(getattr(axes, f"{direction}axis"), low, high)


def scale_for(axes: Axes, measure: Measure, *values: Floats) -> None:
    if measure.scale == "log":
        log_scale(axes, *map(positive, values))
    elif measure.scale == "share":
        axes.yaxis.set_major_formatter(PERCENT)


def around_one(values: Floats) -> LogNorm:
    """A colour scale on which x and 1/x are equally far from white."""
    reach = np.abs(np.log(values[np.isfinite(values)])).max(initial=math.log(1.1))
    return LogNorm(math.exp(-reach), math.exp(reach))


def colour_bar(axes: Axes, mappable: ScalarMappable, label: str) -> Colorbar:
    bar = axes.figure.colorbar(mappable, ax=axes, label=label, pad=0.02, aspect=22, fraction=0.06)
    bar.ax.spines["outline"].set_linewidth(0.4)
    if isinstance(mappable.norm, LogNorm):
        _label_logarithmically(bar.ax.yaxis, *mappable.get_clim())
    return bar


def critical_band(axes: Axes) -> Floats:
    """Shade the net gains that count as critical, and return the band's ends."""
    axes.axhspan(ORDERED_BELOW, CHAOTIC_ABOVE, color=GREY, alpha=0.13, lw=0, label="critical")
    unit_line(axes)
    return floats([ORDERED_BELOW, CHAOTIC_ABOVE])


def unit_line(axes: Axes) -> None:
    axes.axhline(1, color=INK, linewidth=0.6, zorder=1.5)


def legend(axes: Axes, columns: int = 3) -> None:
    """Under the axes, where it can hide no data."""
    if set(axes.get_legend_handles_labels()[1]) - {"measured"}:
        axes.legend(
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            borderaxespad=4.2,
            borderpad=0,
            ncols=columns,
        )
