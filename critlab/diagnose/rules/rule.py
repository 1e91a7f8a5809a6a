"""What a rule is, and what it looks at."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from critlab.diagnose import progress
from critlab.diagnose.alerts import standing
from critlab.diagnose.limits import ByRate, Limits
from critlab.diagnose.rates import Rates, rates_at
from critlab.diagnose.remedies import Remedy
from critlab.formatting import printable
from critlab.session.derived import gain_per_unit, input_size, net_gains
from critlab.session.measures import last_known
from critlab.session.records import Session, Severity, Snapshot, Values

_FEWEST_INPUTS = 32
_SLACK = 2
_MOST_HEAD_GAIN, _LEAST_SIDE_GAIN = 1e3, 1e-4


@dataclass
class Reading:
    """One snapshot of a session. A measure that it lacks is an empty list or None."""

    session: Session
    now: Snapshot
    limits: Limits

    @functools.cached_property
    def start(self) -> "Reading":
        first = next(iter(self.session.snapshots), self.now)
        return self if first is self.now else Reading(self.session, first, self.limits)

    @functools.cached_property
    def in_full(self) -> "Reading | None":
        """Itself, or for a light reading the snapshot before it."""
        if self.now.chi:
            return self
        last = self.session.snapshots[-1]
        usable = last.chi and last.step <= self.now.step
        return Reading(self.session, last, self.limits) if usable else None

    def limit(self, limit: ByRate) -> float:
        return limit.in_warm_up if self.is_warming_up else limit.usually

    def is_set_back(self, limit: ByRate) -> bool:
        return (progress.setback(self.session, self.now) or 0) >= self.limit(limit)

    @property
    def is_warming_up(self) -> bool:
        return self.rates is not None and self.rates.is_rising

    @functools.cached_property
    def rates(self) -> Rates | None:
        return rates_at(self.session, self.now.step)

    def slack(self, code: str) -> float:
        """The factor by which a finding that was said must be back within its limit to pass."""
        so_far = [alert for alert in self.session.alerts if alert.step < self.now.step]
        return _SLACK if code in standing(so_far) else 1

    @functools.cached_property
    def depth(self) -> int:
        """The hidden layers. Where there is no head, the last ones may narrow to the output."""
        sizes = [layer.n_out for layer in self.session.layers]
        if self.session.structure.has_head:
            return len(sizes)
        first = last_run(sizes, lambda size: size == sizes[-1])
        return first if self.session.layers[first].n_in > sizes[-1] else len(sizes)

    def hidden(self, values: Values) -> list[float]:
        """The hidden layers' values, as far as they were measured."""
        return leading(values[: self.depth])

    @functools.cached_property
    def net_gains(self) -> list[float]:
        return leading(net_gains(self.session, self.now)[: max(1, self.depth)])

    @functools.cached_property
    def gains(self) -> list[float]:
        return leading(gain_per_unit(self.session, self.now)[: max(1, self.depth)])

    @functools.cached_property
    def has_side_path(self) -> bool:
        """Whether the output follows the input by weights, though the measured layers do not."""
        if self.session.structure.has_global_skip:
            return False
        top = next(iter(self.now.singular_values), None) or 0
        hidden = self.now.gain[: max(1, self.depth)]  # the last rows may be that other path
        through_layers = (last_known(hidden) or 0) * input_size(self.session)
        return top**2 > max(_MOST_HEAD_GAIN * through_layers, _LEAST_SIDE_GAIN)

    @functools.cached_property
    def trunk(self) -> list[int]:
        """The layers that the whole signal must pass through."""
        skips = set(self.session.structure.skips)
        return [index for index in range(len(self.session.layers)) if index not in skips]

    @property
    def has_few_inputs(self) -> bool:
        """Then CKA is mostly noise, and a sparse layer passes for a dead one."""
        return (self.now.observed_inputs or 0) < _FEWEST_INPUTS

    @property
    def attention_layers(self) -> int:
        return sum(logit is not None for logit in self.now.attention_logit)

    def name(self, layer: int) -> str:
        return printable(self.session.layers[layer].name)


class Hit(NamedTuple):
    severity: Severity
    layer: int | None
    evidence: str
    remedy: Callable[[], Remedy]  # put off, since a command takes time to make
    hides: tuple[str, ...] = ()  # codes that it explains, and that would only mislead beside it
    is_final: bool = False  # its severity already allows for what it hides
    in_training: bool = False  # it rests on a change since the start, and its remedy allows for it


Check = Callable[[Reading], Hit | None]


@dataclass(frozen=True)
class Rule:
    code: str
    title: str
    meaning: str
    limits: str  # in words, for the manual
    check: Check
    # Codes that this one accounts for. It takes on their severity, and comes before them.
    explains: tuple[str, ...] = ()
    forecast: bool = True  # it only says that training will go badly, which learning refutes
    light: bool = False  # a light reading can tell. Otherwise the latest snapshot's word stands

    def hit(self, reading: Reading) -> Hit | None:
        usable = reading if self.light else reading.in_full
        return self.check(usable) if usable else None


def rule(
    title: str, *, explains: tuple[str, ...] = (), forecast: bool = True, light: bool = False
) -> Callable[[Check], Rule]:
    """The function's name is the code, and its docstring has the meaning and the limits."""

    def made(check: Check) -> Rule:
        meaning, _, limits = " ".join((check.__doc__ or "").split()).partition(" Limits: ")
        return Rule(check.__name__, title, meaning, limits, check, explains, forecast, light)

    return made


# What a rule says when the signal, or its dependence on the input, has been lost.
NO_SIGNAL = ("vanishing", "inputs_merge", "inputs_scatter")
NO_PROGRESS = ("rate_too_low", "relapse", "stalled")


def leading(values: Values) -> list[float]:
    """The values before the first missing one."""
    end = values.index(None) if None in values else len(values)
    return [value for value in values[:end] if value is not None]


def first_where(values: Values | list[float], holds: Callable[[float], object]) -> int | None:
    return next((i for i, value in enumerate(values) if value is not None and holds(value)), None)


def last_run(values: Sequence[float], holds: Callable[[float], object]) -> int:
    """Where the values start to be so for good."""
    start = len(values) - 1
    while start and holds(values[start - 1]):
        start -= 1
    return start


def worst(*hits: Hit | None) -> Hit | None:
    """The first fault, or else the first of them."""
    return min(filter(None, hits), key=lambda hit: hit.severity != "fault", default=None)
