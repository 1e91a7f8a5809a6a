"""Checks a model's derivatives against finite differences of its real forward pass.

A pass is made with the signal at each block's end replaced by its old value plus a small multiple
of the jvp there. So each block is checked alone, and neither a chaotic network can outgrow the
step nor an ordered one lose it in rounding.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from critlab.models.interface import Adapter, Array, Arrays
from critlab.session.records import Mismatch, recorded

_ROWS = 3  # the statistics of only two samples leave derivatives that are mostly rounding
# Relative to the signal. The others are tried only on a block that seems to disagree: the coarse
# one sees past rounding inside it, and the fine one past steep curves.
_STEP, _COARSE_STEP, _FINE_STEP = 3e-4, 3e-2, 1e-5
_TOLERANCE = 0.1
_ROUNDING = 1e-6
_SMALLEST_TANGENT = 1e-30
_LARGEST_NUDGE = 0.3
_DRIFT = 4  # a step is kept while it is within this factor, since a skip may span several blocks
_MOST_SUSPECTS = 2
_STREAM = 7  # tells these random numbers from the others of the same seed


@runtime_checkable
class Replays(Protocol):
    """An adapter that can step into a pass at its input, each block's end and its output.

    The lists have an array for each of these places, shaped (rows, values).
    """

    def derivatives(self, rows: range, tangent: Array) -> tuple[list[Array], list[Array]]:
        """The values, and the jvps as the measurements would find them."""

    def replayed(self, rows: range, values: Sequence[Array], last: int) -> list[Array | None]:
        """What arrives at each place, when the model goes on from each with `values` instead.

        The pass may end at place `last`.
        """


def find_mismatch(adapter: Adapter, seed: int) -> Mismatch | None:
    """The first layer that does not move as its derivative says, but for those known to round."""
    if not isinstance(adapter, Replays):
        return None
    outline = adapter.outline
    rows = range(min(_ROWS, adapter.count) if outline.divisible else adapter.count)
    rounding = {cut.holder for cut in outline.structure.cuts if cut.rounds}
    random = np.random.default_rng([seed, _STREAM])
    tangent = adapter.arrays.send(random.standard_normal((len(rows), outline.n_input), np.float32))
    with np.errstate(all="ignore"):
        check = _Check(adapter, adapter.arrays, rows, tangent)
        found = map(check.confirmed, check.suspects(rounding))
        return next(filter(None, found), None)


class _Slope(NamedTuple):
    """A central difference along the jvp."""

    value: Array
    error: float  # its distance from the jvp
    size: float  # of the larger of the two
    doubt: float  # at a kink or a tie, and in rounding, its two sides differ by more than it errs

    @property
    def agrees(self) -> bool:
        return self.error <= _TOLERANCE * self.size

    @property
    def differs(self) -> bool:
        return self.error > _TOLERANCE * self.size + self.doubt


class _Check:
    """Layer i runs from place i to place i + 1. The last one is the head."""

    def __init__(self, model: Replays, arrays: Arrays, rows: range, tangent: Array) -> None:
        self._model, self._arrays, self._rows = model, arrays, rows
        self._values, self._jvps = model.derivatives(rows, tangent)
        self._sizes = np.array([self._size(each) for each in self._values])
        jvp_sizes = np.array([self._size(each) for each in self._jvps])
        # The multiple of each jvp that is as large as the signal.
        self._reach = self._sizes / jvp_sizes
        # A step must be small at both ends of a layer, and still above rounding at the first.
        self._units = np.minimum(self._reach[:-1], self._reach[1:])
        self._checkable = (
            np.isfinite(self._units * self._sizes[1:])
            & (_STEP * self._units > _FINE_STEP * self._reach[:-1] / _DRIFT)
            & (jvp_sizes[:-1] > _SMALLEST_TANGENT)
        )

    def suspects(self, excused: Collection[int]) -> list[int]:
        """From one pass, with differences on one side only."""
        steps, unit = [], np.nan
        for own, checkable in zip(self._units, self._checkable, strict=True):
            if checkable and not 1 / _DRIFT < unit / own < _DRIFT:
                unit = own
            steps.append(_STEP * unit if checkable else 0.0)
        changes, errors = self._changes(steps), {}
        for layer, (step, change) in enumerate(zip(steps, changes, strict=True)):
            if step and change is not None and layer not in excused:
                error, size = self._compared(layer, step, change)
                if error > _TOLERANCE * size + _ROUNDING * self._sizes[layer + 1]:
                    errors[layer] = error / size
        # Kinks and rounding can make suspects of sound layers, and each costs passes to clear.
        worst = sorted(errors, key=errors.__getitem__)[-_MOST_SUSPECTS:]
        return sorted({*list(errors)[:1], *worst})

    def confirmed(self, layer: int) -> Mismatch | None:
        first = self._slope(layer, _STEP)
        if first.agrees or (not first.differs and first.doubt < first.size):
            return None
        coarse = self._slope(layer, _COARSE_STEP)
        if first.differs:  # unless so small a step was lost in rounding
            found, holds = first, self._size(coarse.value - first.value) < coarse.error
        else:
            found, holds = coarse, coarse.differs
        real = self._size(found.value)
        if not (holds and real) or coarse.agrees or self._slope(layer, _FINE_STEP).agrees:
            return None
        return Mismatch(layer, recorded(np.divide(real, self._size(self._jvps[layer + 1])) ** 2))

    def _slope(self, layer: int, relative: float) -> _Slope:
        step = float(relative * self._units[layer])
        steps = [step * (step < _LARGEST_NUDGE * reach) for reach in self._reach[: layer + 1]]
        up, down = (self._changes([sign * each for each in steps])[layer] for sign in (1, -1))
        if up is None or down is None:
            return _Slope(self._jvps[layer + 1], np.nan, np.nan, np.nan)
        central = (up - down) / 2
        error, size = self._compared(layer, step, central)
        doubt = 2 * self._size(up + down) + _ROUNDING * self._sizes[layer + 1]
        return _Slope(central / step, error / step, size / step, doubt / step)

    def _changes(self, steps: Sequence[float]) -> list[Array | None]:
        """At each layer's end, after a step along the jvp at the first so many places."""
        nudged = list(self._values)
        for place, step in enumerate(steps):
            if step:
                nudged[place] = nudged[place] + self._jvps[place] * float(step)
        pairs = zip(self._model.replayed(self._rows, nudged, len(steps)), self._values, strict=True)
        return [None if now is None else now - then for now, then in pairs][1:]

    def _compared(self, layer: int, step: float, change: Array) -> tuple[float, float]:
        """How far a change is from the expected one, and the size of the larger."""
        expected = self._jvps[layer + 1] * float(step)
        return self._size(change - expected), max(self._size(change), self._size(expected))

    def _size(self, rows: Array) -> float:
        return float(np.sqrt(self._arrays.mean_square(rows).mean()))
