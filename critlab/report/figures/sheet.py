"""Every plot by name, and the sheet that holds those for which there is something to draw."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import BinaryIO, TypeVar

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from critlab.config.option import did_you_mean
from critlab.errors import InputError
from critlab.formatting import printable
from critlab.report.figures import check, depth, maps, sweep, traces, training
from critlab.report.figures.style import STYLE
from critlab.report.health import verdict_at
from critlab.report.readout import headline
from critlab.report.sweep import seeds_counted
from critlab.report.traces import TITLES, trace_names
from critlab.session.measures import MEASURES, in_group
from critlab.session.records import Session
from critlab.session.traces import GRADIENT_NORM, RATE
from critlab.sweeps.feed import SweepFeed
from critlab.sweeps.metrics import metrics
from critlab.sweeps.summary import WORST_FIRST, healths

Source = TypeVar("Source", Session, SweepFeed)
Plot = Callable[[Axes, Source], bool]  # False if there was nothing to draw

_WIDE = ("maps", "singular-vectors")
_WIDTH, _HEIGHT = 3.4, 2.8  # inches: one column of a two-column paper
_TILE = 0.83  # inches for one picture of a wide plot
_COLUMNS = 3
# So that the same session gives the same bytes.
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def session_plots(session: Session) -> dict[str, Plot[Session]]:
    general: dict[str, Plot[Session]] = {
        _flag(m.key): partial(depth.by_layer if m.per_layer else training.over_time, measure=m)
        for m in in_group("general")
    }
    own = [name for name in trace_names(session) if name not in TITLES]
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
        "grad-norm": partial(traces.trace, name=GRADIENT_NORM),
        "lr": partial(traces.trace, name=RATE),
        **{f"trace:{name}": partial(traces.trace, name=name) for name in own},
        "maps": maps.sensitivity,
        "singular-vectors": maps.directions,
    }


def sweep_plots() -> dict[str, Plot[SweepFeed]]:
    return {
        "diagram": partial(sweep.diagram, metric="chi"),
        "health-diagram": sweep.health_diagram,
        "accuracy-diagram": partial(sweep.diagram, metric="accuracy"),
        **{_flag(key): partial(sweep.at_the_end, metric=key) for key in metrics()},
        **{
            f"{_flag(key)}-history": partial(sweep.in_training, metric=key)
            for key in ("net_gain", "accuracy", "loss", "train_loss")
        },
    }


def _flag(key: str) -> str:
    return key.replace("_", "-")


def write_session_figure(
    session: Session, name: str, file: BinaryIO, kind: str, only: str | None = None
) -> None:
    """Draw the plot named `only`, or all on one sheet, as `kind`: "svg", "png" or "pdf"."""
    last = depth.ends(session)[1]
    title = f"{printable(name)} – {headline(session, last, verdict_at(session, last))}"
    _write(session, session_plots(session), title, file, kind, only)


def write_sweep_figure(feed: SweepFeed, file: BinaryIO, kind: str, only: str | None = None) -> None:
    has_range = feed.sweep.seed_counts[1] > 1
    spread = f"mean and range over {seeds_counted(feed.sweep)}" if has_range else ""
    counts = healths(feed.outcomes)
    verdicts = ", ".join(f"{counts[health]:,} {health}" for health in WORST_FIRST if counts[health])
    title = " – ".join(filter(None, [printable(feed.name), verdicts, spread]))
    _write(feed, sweep_plots(), title, file, kind, only)


def _write(
    source: Source,
    plots: Mapping[str, Plot[Source]],
    title: str,
    file: BinaryIO,
    kind: str,
    only: str | None,
) -> None:
    if only is not None and only not in plots:
        hint = did_you_mean(only, plots) or f" The plots are {', '.join(plots)}."
        raise InputError(f"There is no plot {only!r}.{hint}")
    with matplotlib.style.context(["default", STYLE]):
        drafts = _drafts(source, {only: plots[only]} if only else plots)
        if not drafts:
            if others := ", ".join(_drafts(source, plots) if only else ()):
                raise InputError(f"Nothing was recorded for --plot {only}. Choose from {others}.")
            raise InputError("Nothing has been measured that a figure could show.")
        figure, places = _layout(drafts)
        for name, axes in places.items():
            plots[name](axes, source)
        if not only:
            figure.suptitle(title + "\n", x=0.01, ha="left", size=10, linespacing=0.6)
        metadata = _UNDATED.get(kind)
        figure.savefig(file, format=kind, metadata=metadata, bbox_inches="tight", pad_inches=0.05)


def _drafts(source: Source, plots: Mapping[str, Plot[Source]]) -> dict[str, Axes]:
    """The plots that have something to show, each drawn alone to see what room it needs."""
    drafts = {name: Figure().add_subplot() for name in plots}
    return {name: axes for name, axes in drafts.items() if plots[name](axes, source)}


def _layout(drafts: dict[str, Axes]) -> tuple[Figure, dict[str, Axes]]:
    narrow = [name for name in drafts if name not in _WIDE]
    wide = [name for name in drafts if name in _WIDE]
    columns = _COLUMNS if wide else 2 if len(narrow) == 4 else min(len(narrow), _COLUMNS)
    rows = math.ceil(len(narrow) / columns)
    heights = [_HEIGHT * rows] if narrow else []
    heights += [_TILE * np.ptp(drafts[name].get_ylim()) + 0.4 for name in wide]
    figure = Figure((_WIDTH * columns, sum(heights)), layout="constrained")
    bands = list(figure.subfigures(len(heights), height_ratios=heights, squeeze=False).flat)
    places = {}
    if narrow:
        band = bands.pop(0)
        grid = band.add_gridspec(rows, columns, wspace=0.06, hspace=0.06)
        places = {name: band.add_subplot(grid[index]) for index, name in enumerate(narrow)}
    places |= {name: band.add_subplot() for name, band in zip(wide, bands, strict=True)}
    return figure, places
