"""Scalar maths that both devices compile: activations, updates, losses and the batches' order.

As in `critlab.activations`, values may be SIMD vectors and `real` makes a float32 constant.
"""

import math

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from critlab.activations import ACTIVATIONS, Real

_BETA1, _BETA2 = 0.9, 0.999
_ADAM_EPSILON = 1e-8
_WORD = 0xFFFFFFFF

Update = tuple[float, float, float]  # what to subtract, and the two new moments


def adam(
    gradient: float, first: float, second: float, lr: float, unbias: tuple[float, float], real: Real
) -> Update:
    first = real(_BETA1) * first + real(1 - _BETA1) * gradient
    second = real(_BETA2) * second + real(1 - _BETA2) * gradient * gradient
    return (
        lr * (unbias[0] * first / (math.sqrt(unbias[1] * second) + real(_ADAM_EPSILON))),
        first,
        second,
    )


def momentum(
    gradient: float, first: float, second: float, lr: float, unbias: tuple[float, float], real: Real
) -> Update:
    first = real(0.9) * first + gradient
    return lr * first, first, second


def sgd(
    gradient: float, first: float, second: float, lr: float, unbias: tuple[float, float], real: Real
) -> Update:
    return lr * gradient, gradient, second  # kept, so that `last_direction` can tell the step


UPDATE_RULES = {rule.__name__: rule for rule in (adam, momentum, sgd)}


def decayed(value: float, lr: float, decay: float) -> float:
    """Decoupled weight decay. In float32, a factor 1 - lr·decay would lose most of its digits."""
    return value - lr * decay * value


def squared_error(output: float, target: float, size: float, count: float) -> tuple[float, float]:
    """One of a sample's `size` outputs: its part of that sample's loss, and its batch's slope."""
    error = output - target
    return error * error / size, (error + error) / (size * count)


def unbias_factors(step: int, real: Real) -> tuple[float, float]:
    """Adam's corrections for moments that started at zero."""
    return real(1 / (1 - _BETA1 ** (step + 1.0))), real(1 / (1 - _BETA2 ** (step + 1.0)))


def last_direction(rule: str, moments: NDArray[np.float32], steps: int) -> NDArray[np.float32]:
    """What the last of so many steps subtracted, over the rate. On the host."""
    first: NDArray[np.float32] = moments[0]
    if rule != "adam":
        return first
    unbias = unbias_factors(steps - 1, float)
    direction: NDArray[np.float32] = (
        unbias[0] * first / (np.sqrt(unbias[1] * moments[1]) + _ADAM_EPSILON)
    )
    return direction


def scramble(word: int) -> int:
    """A 32-bit hash. Its multipliers are below 2³¹, so that no product overflows int64."""
    word &= _WORD
    word = ((word ^ (word >> 16)) * 0x21F0AAAD) & _WORD
    word = ((word ^ (word >> 15)) * 0x735A2D97) & _WORD
    return word ^ (word >> 15)


def batch_sample(slot: int, step: int, total: int, batch_size: int, seed: int) -> int:
    """The sample in a slot of a step's batch. Each epoch visits all `total` once, in a new order.

    The order is a keyed Feistel permutation, so it needs no stored state: every device finds the
    same one, and a run can resume at any step.
    """
    steps_per_epoch = (total + batch_size - 1) // batch_size
    key = scramble(scramble(seed) + step // steps_per_epoch)
    half_bits = 3
    while 1 << (2 * half_bits) < total:
        half_bits += 1
    mask = (1 << half_bits) - 1
    index = (step % steps_per_epoch) * batch_size + slot
    while True:
        left, right = index >> half_bits, index & mask
        for turn in range(8):
            left, right = right, left ^ (scramble(key ^ (right * 8 + turn)) & mask)
        index = (left << half_bits) | right
        if index < total:  # otherwise walk the cycle until it is back in range
            return index


def rademacher_sign(position: int, step: int, seed: int) -> int:
    return (scramble(scramble(scramble(seed + 1) + step) ^ position) & 2) - 1


def hold_coefficients(
    change: float,
    signal: float,
    input_q: float,
    size: int,
    weight: float,
    epsilon: float,
    relative: bool,
) -> tuple[float, float]:
    """(a, b) such that the gain penalty's gradient is a·δ at h[-1] and b·h[0] - a·δ at h[0].

    `change` and `signal` are the mean squares of δ = h[-1] - h[0] and of h[0], over `size` values.
    """
    if not (change > 0 and signal > 0 and input_q > 0):
        return 0.0, 0.0
    gain = change / (epsilon * epsilon) * (input_q / signal if relative else 1.0)
    pull = 4 * weight * math.log(gain) / size
    return pull / change, -pull / signal if relative else 0.0


COMPILED_ACTIVATIONS = {name: register_jitable(f) for name, f in ACTIVATIONS.items()}

for _function in (
    *UPDATE_RULES.values(),
    decayed,
    squared_error,
    unbias_factors,
    scramble,
    batch_sample,
    rademacher_sign,
    hold_coefficients,
):
    register_jitable(_function)
