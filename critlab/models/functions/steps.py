"""The step of a central difference, from how the function behaves.

A function that rounds inside is a staircase. Below its stairs a difference reads zero or a jump,
and far above them it crosses kinks and bends. Between the two it gives the staircase's slope.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from critlab.models.interface import Array

# Steps are relative to the activations, and errors to the mean square of a product.
FINEST, _COARSEST = 1e-7, 0.3
LARGEST_ERROR = 0.15
_SURELY_STAIRS = 0.04  # a threshold or a top-k also has a trend, but never so clear a one
_NEGLIGIBLE_ERROR = 1e-5
_DECADES = [FINEST * 10.0**power for power in range(7)]
_HALVINGS = 30


class Step(NamedTuple):
    size: float
    error: float = 0.0
    skips_jumps: bool = False  # it has jumps too large to step over, which this step falls between


def choose_step(along: Callable[[float], Array], direction: Array) -> Step:
    """`along` gives the function's value so far along a random `direction`."""
    line = _Line(along)
    fine = line.best_step(FINEST)
    first_jump = line.jumps_from(fine)
    if first_jump is None or first_jump < fine.size:
        return fine
    coarse = line.best_step(first_jump)
    # Between stairs a fine step seems exact, and sees nothing, or only a skip around them.
    if fine.error > LARGEST_ERROR or _is_multiple(line.slope(fine.size), direction):
        return coarse
    return coarse if coarse.error <= _SURELY_STAIRS else fine._replace(skips_jumps=True)


def _is_multiple(slope: Array, direction: Array) -> bool:
    if slope.shape != direction.shape:
        return not slope.any()
    share = (slope * direction).sum() / _square(direction)
    return _square(slope - share * direction) <= 1e-4 * _square(slope)


class _Line:
    def __init__(self, along: Callable[[float], Array]) -> None:
        self._along = functools.cache(along)
        self._flat = 1e-12 * _square(along(0))  # a slope's energy that counts as none

    def slope(self, step: float) -> Array:
        return (self._along(step) - self._along(-step)) / (2 * step)

    def _energy(self, step: float) -> float:
        return _square(self.slope(step))

    def _error(self, step: float) -> float:
        """By comparison with twice the step. Rounding and kinks both make the two differ."""
        once, twice = self._energy(step), self._energy(2 * step)
        scatter = _square(self.slope(step) - self.slope(2 * step))
        # Flat, or not finite: no other step would mend that, and the diagnosis names it.
        if not self._flat < max(once, twice) < math.inf:
            return 0.0
        return max(scatter, abs(once - twice)) / max(once, twice)

    def best_step(self, size: float) -> Step:
        """At the first good minimum of the error, from `size` up."""
        best = Step(size, math.inf)
        while size <= _COARSEST and best.error > _NEGLIGIBLE_ERROR:
            error = self._error(size)
            if best.error <= LARGEST_ERROR and error > 4 * best.error:
                break
            if error < best.error:
                best = Step(size, error)
            size *= 2
        return best

    def jumps_from(self, fine: Step) -> float | None:
        """The last step at which jumps set in: a longer one sees more than a shorter one did."""
        rise, slope = 1.05 + 4 * fine.error, self.slope(fine.size)
        for shorter, step in reversed(list(itertools.pairwise(_DECADES))):
            if self._energy(step) > rise * self._energy(shorter) and self._has_jump(step, slope):
                return step
        return None

    def _has_jump(self, step: float, slope: Array) -> bool:
        """Bisection closes in on a jump, which stays, while a steep bend's change dwindles."""

        def change(span: tuple[float, float]) -> float:
            start, end = span
            return _square(self._along(end) - self._along(start) - slope * (end - start))

        span = (-step, step)
        least = 1e-4 * change(span)
        for _ in range(_HALVINGS):
            middle = sum(span) / 2
            span = max((span[0], middle), (middle, span[1]), key=change)
            if not change(span) > least:
                return False
        return True


def _square(array: Array) -> float:
    return float((array * array).sum())
