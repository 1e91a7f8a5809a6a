"""Where the signal passes and its gradient does not: a detach, no_grad, or rounding."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import structs

from critlab.models.tracing.dataflow import (
    DETACHES,
    ROUNDS,
    Key,
    Step,
    Tensor,
    ancestors,
    descendants,
)
from critlab.session.records import Cut, CutKind

_SUBTRACTS = {"sub", "isub", "rsub", "subtract"}
_SUMS = _SUBTRACTS | {"add", "iadd", "radd", "addv2"}
# With one signal going in, these leave it in proportion.
_SCALES = {"mul", "rmul", "div", "truediv", "realdiv", "neg"}
_COPIES = {"", "clone", "to", "cast", *_SUMS, *_SCALES, *DETACHES, *ROUNDS}


@dataclass(frozen=True)
class TracedCut:
    cut: Cut
    behind: list[Tensor]  # the weights whose gradient should pass through it


def described(cuts: Iterable[TracedCut], trains: Callable[[Any], bool]) -> list[Cut]:
    """As things stand now: weights can be frozen and thawed."""
    return [structs.replace(each.cut, frozen=not any(map(trains, each.behind))) for each in cuts]


class CutFinder:
    """`path` holds the steps between the root and the model's output."""

    def __init__(self, steps: Sequence[Step], path: set[int]) -> None:
        self._steps, self._path = steps, path
        self._users: dict[int, list[int]] = defaultdict(list)
        for index in sorted(path):
            for source in steps[index].sources:
                self._users[source].append(index)
        self._kinds: dict[int, CutKind] = {}
        for index in sorted(path):
            if (kind := steps[index].cut) and not self._takes_a_remainder(index):
                self._kinds[index] = kind
        for index in list(self._kinds):
            self._kinds |= dict.fromkeys(self._passed_straight_through(index), "straight_through")

    @property
    def bridged(self) -> set[Key]:
        """The steps to differentiate as if they cut nothing and did not round."""
        return {self._steps[i].key for i, kind in self._kinds.items() if kind != "straight_through"}

    def cuts(self, ends: Sequence[int]) -> list[TracedCut]:
        """One for each pair of layers that has any between them. `ends` are the blocks'."""
        steps, live = self._steps, self._reached_by_the_gradient()
        found: dict[tuple[str, str], TracedCut] = {}
        for index, kind in sorted(self._kinds.items(), reverse=True):
            users = self._users[index]
            if users and all(self._kinds.get(self._past_borders(user)) == kind for user in users):
                continue  # it goes on
            behind = self._weighted(ancestors(steps, index))
            if not behind or (behind[-1] in live and self._is_statistic(index)):
                continue
            after = self._weighted(descendants(steps, index) - {index})
            sides = self._name(behind[-1]), self._name(after[0]) if after else "the output"
            cut = Cut(
                kind=kind,
                layer=sum(end < behind[-1] for end in ends),
                holder=sum(end < index for end in ends),
                before=sides[0],
                after=sides[1],
                whole=min(self._path) not in live and live.isdisjoint(behind),
            )
            weights = [w for i in behind for w in steps[i].weights or ()]
            found.setdefault(sides, TracedCut(cut, weights))
        return list(found.values())[::-1]

    def _weighted(self, indices: set[int]) -> list[int]:
        return [i for i in sorted(indices & self._path) if self._steps[i].weights is not None]

    def _name(self, index: int) -> str:
        return self._steps[index].key[0] or self._steps[index].kind

    def _past_borders(self, index: int) -> int:
        while not self._steps[index].kind and len(self._users[index]) == 1:
            index = self._users[index][0]
        return index

    def _reached_by_the_gradient(self) -> set[int]:
        live: set[int] = set()
        for index in sorted(self._path, reverse=True):
            passes = self._kinds.get(index) in (None, "straight_through")
            if passes and (not self._users[index] or not live.isdisjoint(self._users[index])):
                live.add(index)
        return live

    def _meeting(self, index: int) -> int:
        """The next step at which this signal meets another, forks or is acted on by weights."""
        while len(users := self._users[index]) == 1:
            index = users[0]
            if len(self._steps[index].sources) > 1 or self._steps[index].weights is not None:
                break
        return index

    def _is_statistic(self, index: int) -> bool:
        """Such as the maximum that a softmax takes off, which is rightly held constant."""
        step = self._steps[index]
        met = (self._steps[each] for each in (*self._users[index], self._meeting(index)))
        size = math.prod(step.shape)
        return any(len(each.sources) > 1 and math.prod(each.shape) > size for each in met)

    def _base(self, index: int) -> int:
        """The signal that this one is a scaled, detached or rounded copy of."""
        step = self._steps[index]
        while len(step.sources) == 1 and step.kind in _COPIES:
            index = step.sources[0]
            step = self._steps[index]
        return index

    def _takes_a_remainder(self, index: int) -> bool:
        """In x - floor(x), the rounding's derivative of zero is the one that is meant."""
        if self._steps[index].cut != "rounding":
            return False
        base = self._base(index)
        for each in sorted(descendants(self._steps, index) & self._path):
            step = self._steps[each]
            if step.kind in _SUBTRACTS and list(map(self._base, step.sources)) == [base, base]:
                # Unless it is detached, as in a straight-through estimator.
                later = (self._past_borders(user) for user in self._users[each])
                return not any(
                    self._steps[i].cut
                    for i in (each, *later, *step.sources)
                    if self._steps[i].cut != "rounding"
                )
        return False

    def _passed_straight_through(self, index: int) -> list[int]:
        """The cuts in x + (q(x) - x).detach() and its like, if this step is that detach.

        There the model has itself given q, which has no useful derivative, that of x.
        """
        steps = self._steps
        if steps[index].cut not in ("detach", "no_grad"):
            return []
        sums: list[int] = []
        last = index
        while len(sums) < 3 and (met := self._meeting(last)) != last and steps[met].kind in _SUMS:
            sums.append(last := met)
        detached = self._base(index)
        held = {detached}
        if steps[detached].kind in _SUBTRACTS:
            held = set(map(self._base, steps[detached].sources))
        elif not any(steps[each].kind in _SUBTRACTS for each in sums):
            return []
        own = {index, *sums}
        for position, each in enumerate(sums):
            for source in steps[each].sources:
                if self._base(source) in held and own.isdisjoint(ancestors(steps, source)):
                    region = ancestors(steps, sums[-1]) & descendants(steps, self._base(source))
                    region -= {self._base(source)}
                    if self._weighted(region):
                        region &= ancestors(steps, sums[position])
                    if not self._weighted(region):
                        return [i for i in region if steps[i].cut]
        return []
