"""A sweep's results over seeds: one row for each point, curves, and the phase diagram."""

import functools
import itertools
import math
import statistics
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from critlab.diagnose.verdict import phase_of
from critlab.session.measures import SCORES, Measure
from critlab.session.records import Health, Phase, Values
from critlab.session.sweep import Axis, Point, Sweep, Value
from critlab.sweeps.metrics import metrics
from critlab.sweeps.outcome import Outcome

WORST_FIRST: tuple[Health, ...] = ("failing", "doubtful", "healthy")
# Seeds spread the other logarithmic metrics over orders of magnitude: their mean is geometric.
_MOST_PLACES = 200  # of a curve whose seeds were measured at different steps
_ARITHMETIC = ("chi", "loss", "train_loss", "surviving")


@dataclass(frozen=True)
class Spread:
    """One metric over the seeds that have it."""

    mean: float
    low: float
    high: float
    count: int


@dataclass(frozen=True)
class Row:
    point: Point
    states: Counter[str]
    metrics: dict[str, Spread | None]  # over the finished runs
    healths: Counter[Health]  # of the runs that have their result, diverged ones too
    findings: Counter[str]  # in how many of those runs each code was found
    start: Health | None  # the worst over the seeds, before any training

    @property
    def health(self) -> Health | None:
        """The worst over the seeds."""
        return next((health for health in WORST_FIRST if self.healths[health]), None)

    def mean(self, metric: str) -> float | None:
        spread = self.metrics.get(metric)
        return spread.mean if spread else None

    @property
    def phase(self) -> Phase | None:
        net_gain = self.mean("net_gain")
        return None if net_gain is None else phase_of(net_gain)


@dataclass(frozen=True)
class Curve:
    settings: dict[str, Value]  # what is fixed along it
    x: list[float]
    y: list[Spread]
    short: list[bool] = field(default_factory=list)  # where some of the point's runs are not in it


@dataclass(frozen=True)
class Diagram:
    """Lines are in cell coordinates: (0, 0) is the middle of `cells[0][0]`."""

    x: Axis
    y: Axis
    cells: list[Values]  # cells[y][x]
    theory: list[tuple[float, float]]  # the critical line, which may run off the edge
    measured: list[tuple[float, float]]  # where the later layers' chi crosses 1
    # For the accuracy, what was foretold: theory's deepest network that trains, and the cells whose
    # start was not healthy.
    trainable: list[tuple[float, float]] = field(default_factory=list)
    warned: dict[tuple[int, int], Health] = field(default_factory=dict)


def is_geometric(measure: Measure) -> bool:
    return measure.scale == "log" and measure.key not in _ARITHMETIC


@functools.cache
def _is_geometric(metric: str) -> bool:
    return is_geometric(metrics()[metric])


def spread(values: Iterable[float | None], metric: str) -> Spread | None:
    known = [value for value in values if value is not None]
    if not known:
        return None
    low, high = min(known), max(known)
    if low == high:
        mean = low
    elif _is_geometric(metric):
        mean = statistics.geometric_mean(known) if low > 0 else 0.0
    else:
        mean = sum(value / len(known) for value in known)
    return Spread(mean, low, high, len(known))


def _by_point(outcomes: Iterable[Outcome]) -> dict[Point, list[Outcome]]:
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[outcome.run.point].append(outcome)
    return groups


def metrics_in(outcomes: Sequence[Outcome]) -> list[str]:
    """The standard metrics, and the others that some run has. R² takes the accuracy's place."""
    replaced = "accuracy" if score(outcomes) == "r2" else None
    return [
        key
        for key, measure in metrics().items()
        if (measure.is_standard and key != replaced)
        or any(outcome.latest(key) is not None for outcome in outcomes)
    ]


def healths(outcomes: Iterable[Outcome]) -> Counter[Health]:
    return Counter(o.verdict.health for o in outcomes if o.complete and o.verdict.health)


def _codes(outcome: Outcome) -> Iterable[str]:
    return dict.fromkeys(finding.code for finding in outcome.verdict.findings)


def rows(outcomes: Sequence[Outcome]) -> list[Row]:
    """A run that is half trained or has diverged is counted, but enters no mean."""
    keys = metrics_in(outcomes)
    return [
        Row(
            point,
            Counter(outcome.state for outcome in group),
            {
                metric: spread((o.latest(metric) for o in group if o.state == "finished"), metric)
                for metric in keys
            },
            healths(group),
            Counter(code for o in group if o.complete for code in _codes(o)),
            next((health for health in WORST_FIRST if any(o.start == health for o in group)), None),
        )
        for point, group in _by_point(outcomes).items()
    ]


def score(outcomes: Sequence[Outcome]) -> str:
    """The metric that says best how trained runs came out. A user's loop may log few."""
    for metric in (*SCORES, "loss", "train_loss"):
        if any(len(o.history) > 1 and o.latest(metric) is not None for o in outcomes):
            return metric
    return "chi"


def time_unit(outcomes: Iterable[Outcome], metric: str) -> str:
    """A user's loop need not have epochs."""
    has_epochs = all(o.history[-1].epoch or not o.history[-1].step for o in outcomes if o.history)
    return "epoch" if has_epochs and metric != "train_loss" else "step"


def over_training(sweep: Sweep, outcomes: Sequence[Outcome], metric: str) -> list[Curve]:
    """`metric` against its `time_unit`: a curve for each point, from every seed that got so far."""
    curves, unit = [], time_unit(outcomes, metric)
    for point, group in _by_point(outcomes).items():
        series = [_series(outcome, metric, unit) for outcome in group]
        places = sorted({x for xs, _ in series for x in xs})
        if len(places) > max(_MOST_PLACES, *(len(xs) for xs, _ in series)):
            places = places[:: -(len(places) // _MOST_PLACES)][::-1]
        spreads = {x: spread((_at(x, *each, metric) for each in series), metric) for x in places}
        curves.append(_curve(sweep.settings(point), spreads))
    return [curve for curve in curves if curve.x]


def _series(outcome: Outcome, metric: str, unit: str) -> tuple[list[float], Values]:
    if metric == "train_loss":
        return [step for step, _ in outcome.losses], [loss for _, loss in outcome.losses]
    history = outcome.history
    return [getattr(at, unit) for at in history], [at.metrics[metric] for at in history]


def _at(x: float, xs: list[float], ys: Values, metric: str) -> float | None:
    """Between a run's own snapshots, since `watch` paces each run's by the clock."""
    index = bisect_left(xs, x)
    if index < len(xs) and xs[index] == x:
        return ys[index]
    before, after = ys[index - 1 : index + 1] if 0 < index < len(xs) else (None, None)
    if before is None or after is None:
        return None
    share = (x - xs[index - 1]) / (xs[index] - xs[index - 1])
    if _is_geometric(metric) and min(before, after) > 0:
        return float(before ** (1 - share) * after**share)
    return before + (after - before) * share


def over_first_axis(sweep: Sweep, table: Iterable[Row], metric: str) -> list[Curve]:
    """`metric` at the end against the first axis, or against positions on it if it has words:
    a curve for each setting of the other axes."""
    if not sweep.axes:
        return []
    first, *others = sweep.axes
    place = dict(zip(first.values, first.places, strict=True))
    groups: dict[Point, dict[float, Spread | None]] = defaultdict(dict)
    runs: dict[tuple[Point, float], int] = {}
    for row in table:
        groups[row.point[1:]][place[row.point[0]]] = row.metrics.get(metric)
        runs[row.point[1:], place[row.point[0]]] = row.states.total()
    curves = []
    for rest, spreads in groups.items():
        curve = _curve({axis.name: v for axis, v in zip(others, rest, strict=True)}, spreads)
        curve.short.extend(y.count < runs[rest, x] for x, y in zip(curve.x, curve.y, strict=True))
        curves.append(curve)
    return [curve for curve in curves if curve.x]


def _curve(settings: dict[str, Value], spreads: dict[float, Spread | None]) -> Curve:
    known = {x: y for x, y in spreads.items() if y}
    return Curve(settings, list(known), list(known.values()))


def crossings(sweep: Sweep, table: Sequence[Row]) -> Values:
    """The measured counterpart of `Sweep.critical`: where the later layers' chi crosses 1."""
    scale = sweep.scale_axis
    if scale is None or len(sweep.axes) > 2 or not sweep.axes[scale].numeric:
        return []
    place = dict(zip(sweep.axes[scale].values, sweep.axes[scale].places, strict=True))
    lines: dict[Point, list[tuple[float, float]]] = defaultdict(list)
    for row in table:
        line = lines[row.point[:scale] + row.point[scale + 1 :]]
        if chi := row.mean("chi"):
            line.append((place[row.point[scale]], chi))
    return [_crossing(line) for line in lines.values()]


def _crossing(line: list[tuple[float, float]]) -> float | None:
    """Noise can make chi cross 1 several times: the mean of those places is taken."""
    places = [
        x0 + (x1 - x0) * (1 - chi0) / (chi1 - chi0)
        for (x0, chi0), (x1, chi1) in itertools.pairwise(line)
        if (chi0 < 1) != (chi1 < 1)
    ]
    return statistics.fmean(places) if places else None


def is_grid(sweep: Sweep) -> bool:
    """Whether it is over two options, and fills enough of their plane. A random search does not."""
    cells = math.prod(len(axis.values) for axis in sweep.axes)
    return len(sweep.axes) == 2 and (not sweep.members or cells <= 4 * len(sweep.points()))


def diagram(sweep: Sweep, table: Sequence[Row], metric: str = "chi") -> Diagram | None:
    """The first axis across and the second up. None unless the sweep `is_grid`."""
    if not is_grid(sweep):
        return None
    x, y = sweep.axes
    means = {row.point: row.mean(metric) for row in table}
    cells = [[means.get((across, up)) for across in x.values] for up in y.values]
    if metric not in SCORES:
        measured = _line(sweep, crossings(sweep, table))
        return Diagram(x, y, cells, _line(sweep, sweep.critical), measured)
    warned: dict[tuple[int, int], Health] = {
        (x.values.index(row.point[0]), y.values.index(row.point[1])): row.start
        for row in table
        if row.start in ("failing", "doubtful")
    }
    critical = [] if sweep.trainable else _line(sweep, sweep.critical)
    return Diagram(x, y, cells, critical, [], _trainable_line(sweep), warned)


def _trainable_line(sweep: Sweep) -> list[tuple[float, float]]:
    """It goes by the depth's logarithm, and leaves the grid where there is no limit."""
    scale = sweep.scale_axis
    if scale is None or not sweep.trainable or len(sweep.axes[1 - scale].values) < 2:
        return []
    scales = sweep.axes[scale].places
    depths = [math.log(max(depth, 1)) for depth in sweep.axes[1 - scale].places]
    line = [
        (
            _cell(scales, at),
            len(depths) if depth is None else _cell(depths, math.log(max(depth, 1))),
        )
        for at, depth in sweep.trainable
    ]
    return [(b, a) if scale else (a, b) for a, b in line if math.isfinite(a)]


def health_grid(sweep: Sweep, table: Sequence[Row]) -> list[list[Health | None]]:
    """For a sweep over two options, laid out as `Diagram.cells` is."""
    x, y = sweep.axes
    worst = {row.point: row.health for row in table}
    return [[worst.get((across, up)) for across in x.values] for up in y.values]


def _line(sweep: Sweep, scales: Values) -> list[tuple[float, float]]:
    scale = sweep.scale_axis
    if scale is None or not sweep.axes[scale].numeric:
        return []
    values = sweep.axes[scale].places
    line = [(_cell(values, at), float(i)) for i, at in enumerate(scales) if at is not None]
    return [(b, a) if scale else (a, b) for a, b in line if math.isfinite(a)]


def _cell(values: list[float], at: float) -> float:
    """Where `at` falls among ascending `values`, as a fractional index."""
    index = min(max(sum(value <= at for value in values) - 1, 0), len(values) - 2)
    step = values[index + 1] - values[index] if index >= 0 else 0
    return index + (at - values[index]) / step if step else math.nan
