"""One function's Jacobian products at a batch, by central differences."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from critlab.models.functions.steps import FINEST, Step, choose_step
from critlab.models.interface import Array

Function = Callable[[Array], Array]

_VALUES_IN_ONE_CALL = 2**21


class Differences:
    """`function` gets a copy of each batch, so it may work in place."""

    def __init__(self, function: Function, at: Array, xp: Any) -> None:
        self._function, self._xp, self.at = function, xp, at
        self.value = self(at)
        self._random = np.random.default_rng(0)
        self.size = float(_root_mean_square(at.reshape(1, -1), xp)[0]) or 1.0

    def __call__(self, batch: Array) -> Array:
        return self._xp.array(self._function(batch.copy()), np.float64)

    def repeats(self) -> bool:
        return self._agrees(self(self.at))

    def find_step(self) -> Step:
        return choose_step(functools.partial(self.perturbed, self), self._pattern)

    def perturbed(self, function: Function, by: float) -> Array:
        return function(self.at + by * self.size * self._pattern)

    @functools.cached_property
    def _pattern(self) -> Array:
        return self._xp.asarray(np.random.default_rng(0).standard_normal(self.at.shape))

    def jvp(self, tangents: Array, step: Step) -> Array:
        """(probes, rows, values in) to (probes, rows, values out)."""
        count, rows, _ = tangents.shape
        lengths = _root_mean_square(tangents, self._xp)[:, :, None]
        if not self._stacks:  # under batch statistics the products of a probe's rows mix
            lengths = lengths.max(axis=1, keepdims=True)
        # Steps vary, or from rounded activations they would all be rounded the same way.
        varied = self._xp.asarray(self._random.uniform(0.6, 1.4, lengths.shape))
        sizes = step.size * self.size * varied
        steps = (tangents * (sizes / (lengths + (lengths == 0)))).reshape(count, *self.at.shape)
        together = _VALUES_IN_ONE_CALL // max(self.at.size, self.value.size) if self._stacks else 1
        products = self._xp.empty((count, rows, self.value[0].size))
        for first in range(0, count, together or 1):
            some = slice(first, first + (together or 1))
            products[some] = self._stacked(self.at + steps[some])
            behind = self._stacked(self.at - steps[some])
            if step.skips_jumps:
                products[some] = self._past_jumps(products[some], behind)
            else:
                products[some] -= behind
        products *= lengths / (2 * sizes)
        return products

    def _past_jumps(self, ahead: Array, behind: Array) -> Array:
        """One jump within a step would outweigh every other product: take the calmer side."""
        value = self.value.reshape(len(self.value), -1)
        ahead, behind = ahead - value, value - behind
        is_calmer = _root_mean_square(ahead, self._xp) < _root_mean_square(behind, self._xp)
        return 2 * self._xp.where(is_calmer[:, :, None], ahead, behind)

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


def normalises(stage: Differences, step: Step) -> bool:
    """Whether some part of the function ignores the scale of its input.

    Far from the origin, 2f(h) - f(2h) keeps only what is bounded. Saturated activations and biases
    then move by jumps or not at all, and only a norm still follows small changes in h, in the same
    way however far.
    """

    def changes(far: float) -> list[Array]:
        def bounded_part(batch: Array) -> Array:
            return 2 * stage(far * batch) - stage(2 * far * batch)

        still, *moved = (stage.perturbed(bounded_part, by) for by in (0, near, 2 * near))
        return [each - still for each in moved]

    far, near = 2**20 if step.size == FINEST else 256, max(0.01, 2 * step.size)
    once, twice = changes(far)
    many_follow = (abs(twice) > 1e-3 * abs(stage.value).mean()).mean() > 0.15
    return bool(many_follow) and _close(2 * once, twice) and _close(changes(far / 4)[1], twice)


def _close(found: Array, wanted: Array) -> bool:
    return bool(abs(found - wanted).sum() < 0.3 * abs(wanted).sum())


def _root_mean_square(array: Array, xp: Any) -> Array:
    return xp.sqrt(xp.einsum("...n,...n->...", array, array) / array.shape[-1])
