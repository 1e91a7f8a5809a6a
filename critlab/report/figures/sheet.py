"""Every plot by name, and the sheet that holds those for which there is something to draw."""

import io
import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, BinaryIO, TypeVar

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from critlab.config.option import did_you_mean
from critlab.errors import InputError
from critlab.formatting import printable
from critlab.report.comparison import Comparison
from critlab.report.figures import check, compare, depth, maps, sweep, traces, training
from critlab.report.figures.style import STYLE
from critlab.report.health import verdict_at
from critlab.report.readout import headline
from critlab.report.sweep import seeds_counted
from critlab.report.tidy import Source
from critlab.report.traces import TITLES, trace_names
from critlab.session.measures import MEASURES, SCORES, in_group
from critlab.session.records import Session
from critlab.session.traces import GRADIENT_NORM, LOSS, RATE
from critlab.sweeps.feed import SweepFeed
from critlab.sweeps.metrics import metrics
from critlab.sweeps.summary import WORST_FIRST, healths

S = TypeVar("S")
Plot = Callable[[Axes, S], bool]  # False if there was nothing to draw

OWN_TRACE = "trace:"
WIDE = ("maps", "singular-vectors")
_WIDTH, _HEIGHT = 3.4, 2.8  # inches: one column of a two-column paper
_TILE = 0.83  # inches for one picture of a wide plot
_COLUMNS = 3
_NOTEBOOK_DPI = 240
# So that the same session gives the same bytes.
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def session_plots(session: Session) -> dict[str, Plot[Session]]:
    general: dict[str, Plot[Session]] = {
        _flag(m.key): partial(depth.by_layer if m.per_layer else training.over_time, measure=m)
        for m in in_group("general")
    }
    return {
        "rates": check.rates,
        "trials": check.trials,
        "chi": depth.chi,
        "product": depth.product,
        "net-gain": partial(
            depth.by_layer, measure=MEASURES["net_gain"], title="Net gain by depth"
        ),
        "directions": depth.directions,
        "q": partial(depth.by_layer, measure=MEASURES["q"], title="Signal size"),
        "fan": depth.fan,
        **general,
        "heat-map": training.heat_map,
        "net-gain-history": partial(training.over_time, measure=MEASURES["net_gain"]),
        "spectrum": training.spectrum,
        "effective-rank": partial(training.over_time, measure=MEASURES["effective_rank"]),
        "loss": traces.loss,
        "accuracy": training.accuracy,
        **_trace_plots(traces.trace, session),
        "maps": maps.sensitivity,
        "singular-vectors": maps.directions,
    }


def sweep_plots() -> dict[str, Plot[SweepFeed]]:
    return {
        "diagram": partial(sweep.diagram, metric="chi"),
        "health-diagram": sweep.health_diagram,
        **{f"{key}-diagram": partial(sweep.diagram, metric=key) for key in SCORES},
        **{_flag(key): partial(sweep.at_the_end, metric=key) for key in metrics()},
        **{
            f"{_flag(key)}-history": partial(sweep.in_training, metric=key)
            for key in ("net_gain", *SCORES, "loss", "train_loss")
        },
    }


def comparison_plots(comparison: Comparison) -> dict[str, Plot[Comparison]]:
    by_layer = {"chi": MEASURES["chi_per_unit"], "net-gain": MEASURES["net_gain"]}
    by_layer |= {"directions": MEASURES["surviving"], "q": MEASURES["q"]}
    by_layer |= {_flag(m.key): m for m in in_group("general") if m.per_layer}
    over_time = {
        "test-loss": "loss",
        **{key: key for key in SCORES},
        "net-gain-history": "net_gain",
    }
    return {
        **{f"final-{key}": partial(compare.at_the_end, key=key) for key in SCORES},
        "final-loss": partial(compare.at_the_end, key="train_loss"),
        "loss": partial(compare.trace, name=LOSS),
        **{
            name: partial(compare.over_time, measure=MEASURES[key])
            for name, key in over_time.items()
        },
        **{name: partial(compare.by_layer, measure=measure) for name, measure in by_layer.items()},
        **_trace_plots(compare.trace, *comparison.sessions),
    }


def _trace_plots(plot: Callable[..., bool], *sessions: Session) -> dict[str, Plot[Any]]:
    own = {f"{OWN_TRACE}{name}": name for name in trace_names(*sessions) if name not in TITLES}
    named = {"grad-norm": GRADIENT_NORM, "lr": RATE} | own
    return {flag: partial(plot, name=name) for flag, name in named.items()}


def plots_of(source: Source) -> Mapping[str, Plot[Any]]:
    if isinstance(source, Session):
        return session_plots(source)
    return comparison_plots(source) if isinstance(source, Comparison) else sweep_plots()


def _flag(key: str) -> str:
    return key.replace("_", "-")


class Sheet(Figure):
    """A figure that keeps its style when it is saved, and shows itself in a notebook."""

    def savefig(self, *args: Any, **options: Any) -> None:
        options = {"bbox_inches": "tight", "pad_inches": 0.05, **options}
        with in_style():
            super().savefig(*args, **options)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        self.savefig(drawn := io.BytesIO(), format="png", dpi=_NOTEBOOK_DPI)
        # At half its size in pixels, to be sharp on a dense screen.
        return drawn.getvalue(), {"width": round(self.get_figwidth() * _NOTEBOOK_DPI / 2)}


def in_style() -> AbstractContextManager[None]:
    return matplotlib.style.context(["default", STYLE])


def write_figure(source: Source, name: str, file: BinaryIO, kind: str, only: str | None) -> None:
    """As `kind`: "svg", "png" or "pdf"."""
    draw(source, only, name).savefig(file, format=kind, metadata=_UNDATED.get(kind))


def draw(source: Source, only: str | None = None, name: str = "", on: Axes | None = None) -> Figure:
    """The plot named `only`, perhaps `on` the caller's own axes, or else all on one sheet."""
    if isinstance(source, Session) and not source.snapshots:
        raise InputError("The session has no snapshots yet, so there is nothing to plot.")
    plots = plots_of(source)
    if only is not None and only not in plots:
        hint = did_you_mean(str(only), plots) or f" The plots are {', '.join(plots)}."
        raise InputError(f"There is no plot {only!r}.{hint}")
    if on is not None and only is None:
        raise InputError("Axes hold one plot: name it, as in plot('chi', ax=ax).")
    with in_style():
        drafts = _drafts(source, {only: plots[only]} if only else plots)
        if not drafts:
            if others := ", ".join(_drafts(source, plots) if only else ()):
                raise InputError(f"Nothing was recorded for the plot {only}. Choose from {others}.")
            raise InputError("Nothing has been measured that a figure could show.")
        if on is None:
            figure, places = _layout(drafts)
            for plot, axes in places.items():
                plots[plot](axes, source)
            if not only:
                title = " – ".join(filter(None, [printable(name), *_about(source)]))
                figure.suptitle(title + "\n", x=0.01, ha="left", size=10, linespacing=0.6)
            elif isinstance(source, SweepFeed) and not only.endswith("diagram"):
                places[only].set_title(_about(source)[1], loc="right", size=6, weight="normal")
            return figure
    # In the caller's style, but a dollar in a name is still a dollar.
    with matplotlib.rc_context({"text.parse_math": False}):
        plots[str(only)](on, source)
    return on.figure.figure


def _about(source: Source) -> list[str]:
    if isinstance(source, Session):
        last = depth.ends(source)[1]
        return [headline(source, last, verdict_at(source, last))]
    if isinstance(source, Comparison):
        return [
            source.what_differs().rstrip("."),
            "mean and range over seeds" if source.has_seeds else "",
        ]
    has_range, counts = source.sweep.seed_counts[1] > 1, healths(source.outcomes)
    verdicts = ", ".join(f"{counts[health]:,} {health}" for health in WORST_FIRST if counts[health])
    return [verdicts, f"mean and range over {seeds_counted(source.sweep)}" if has_range else ""]


def _drafts(source: Source, plots: Mapping[str, Plot[Any]]) -> dict[str, Axes]:
    """The plots that have something to show, each drawn alone to see what room it needs."""
    drafts = {name: Figure().add_subplot() for name in plots}
    return {name: axes for name, axes in drafts.items() if plots[name](axes, source)}


def _layout(drafts: dict[str, Axes]) -> tuple[Figure, dict[str, Axes]]:
    narrow = [name for name in drafts if name not in WIDE]
    wide = [name for name in drafts if name in WIDE]
    columns = _COLUMNS if wide else 2 if len(narrow) == 4 else min(len(narrow), _COLUMNS)
    rows = math.ceil(len(narrow) / columns)
    heights = [_HEIGHT * rows] if narrow else []
    heights += [_TILE * np.ptp(drafts[name].get_ylim()) + 0.4 for name in wide]
    figure = Sheet((_WIDTH * columns, sum(heights)), layout="constrained")
    bands = list(figure.subfigures(len(heights), height_ratios=heights, squeeze=False).flat)
    places = {}
    if narrow:
        band = bands.pop(0)
        grid = band.add_gridspec(rows, columns, wspace=0.06, hspace=0.06)
        places = {name: band.add_subplot(grid[index]) for index, name in enumerate(narrow)}
    places |= {name: band.add_subplot() for name, band in zip(wide, bands, strict=True)}
    return figure, places
