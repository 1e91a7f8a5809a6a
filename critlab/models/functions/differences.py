"""One function's Jacobian products at a batch, by central differences."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from critlab.models.interface import Array

Function = Callable[[Array], Array]

# Relative to the activations. Rounding errs by epsilon / step, and a ReLU's kink by about step.
_STEP_IN_FLOAT64 = 1e-7
_STEP_IN_FLOAT32 = 1e-3
_VALUES_IN_ONE_CALL = 2**21


class Differences:
    """`function` gets a copy of each batch, so it may work in place."""

    def __init__(self, function: Function, at: Array, xp: Any) -> None:
        self._function, self._xp, self.at = function, xp, at
        result = function(at.copy())
        self._returns_float64 = result.dtype == np.float64
        self.value = xp.array(result, np.float64)
        self.size = float(_root_mean_square(at.reshape(1, -1), xp)[0]) or 1.0

    def __call__(self, batch: Array) -> Array:
        return self._xp.array(self._function(batch.copy()), np.float64)

    def repeats(self) -> bool:
        return self._agrees(self(self.at))

    @functools.cached_property
    def wide(self) -> bool:
        """Whether it works in float64 throughout: then it follows changes too small for float32."""
        if not self._returns_float64:
            return False
        once, twice, coarse = (self.perturbed(self, by) - self.value for by in (1e-9, 2e-9, 1e-3))
        return _doubles(once, twice) or not coarse.any()

    def perturbed(self, function: Function, by: float) -> Array:
        return function(self.at + by * self.size * self._pattern)

    @functools.cached_property
    def _pattern(self) -> Array:
        return self._xp.asarray(np.random.default_rng(0).standard_normal(self.at.shape))

    def jvp(self, tangents: Array) -> Array:
        """(probes, rows, values in) to (probes, rows, values out)."""
        count, rows, _ = tangents.shape
        # One length for all rows of a probe: under batch statistics their products mix.
        lengths = _root_mean_square(tangents, self._xp).max(axis=1)[:, None, None]
        step = self.size * (_STEP_IN_FLOAT64 if self.wide else _STEP_IN_FLOAT32)
        steps = (tangents * (step / (lengths + (lengths == 0)))).reshape(count, *self.at.shape)
        together = _VALUES_IN_ONE_CALL // max(self.at.size, self.value.size) if self._stacks else 1
        products = self._xp.empty((count, rows, self.value[0].size))
        for first in range(0, count, together or 1):
            some = slice(first, first + (together or 1))
            products[some] = self._stacked(self.at + steps[some])
            products[some] -= self._stacked(self.at - steps[some])
        products *= lengths / (2 * step)
        return products

    def _stacked(self, batches: Array) -> Array:
        result = self._function(batches.reshape(-1, *self.at.shape[1:]))
        return result.reshape(*batches.shape[:2], -1)

    @functools.cached_property
    def _stacks(self) -> bool:
        """Whether many batches can go through as one: not with dropout or batch statistics."""
        others = 3 * self.at + self.size * self._pattern
        return self._agrees(self(self._xp.concatenate([others, self.at]))[len(self.at) :])

    def _agrees(self, value: Array) -> bool:
        return not (abs(value - self.value) > 1e-4 * abs(self.value).max()).any()


def normalises(stage: Differences) -> bool:
    """Whether some part of the function ignores the scale of its input.

    Far from the origin, 2f(h) - f(2h) keeps only what is bounded. Saturated activations and biases
    then move by jumps or not at all, and only a norm still follows small changes in h.
    """

    def bounded_part(batch: Array) -> Array:
        return 2 * stage(far * batch) - stage(2 * far * batch)

    far = 1e6 if stage.wide else 300.0
    still, once, twice = (stage.perturbed(bounded_part, by) for by in (0, 0.01, 0.02))
    above_rounding = abs(twice - still).mean() > 1e-3 * abs(stage.value).mean()
    return bool(above_rounding) and _doubles(once - still, twice - still)


def _doubles(once: Array, twice: Array) -> bool:
    """Whether these products to one and two steps are those of a smooth function."""
    return bool(abs(twice - 2 * once).sum() < 0.3 * abs(twice).sum())


def _root_mean_square(array: Array, xp: Any) -> Array:
    return xp.sqrt(xp.einsum("...n,...n->...", array, array) / array.shape[-1])
