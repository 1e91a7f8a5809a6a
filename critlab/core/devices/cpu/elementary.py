"""`exp`, `expm1`, `tanh` and `erf` of `math` for vectors, to a few ulps of float32.

Numba has only scalar versions, which would make a smooth activation cost more than its convolution.
"""

import math
from collections.abc import Callable

from numba.extending import overload, register_jitable

from critlab.core.devices.cpu.lowering import Function
from critlab.core.devices.cpu.simd import (
    Vector,
    VectorType,
    fma,
    nearest_whole,
    polynomial,
    power_of_two,
    where,
)

_LN2_HIGH = 0.693359375  # few enough bits that its product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_EXPM1_OVER_X = tuple(1 / math.factorial(power) for power in range(7, 0, -1))
# A minimax fit of atanh(erf x) / x in powers of x², on |x| <= 4.2; highest power first.
_ERF_AS_TANH = (
    1.4188347e-7, -5.6688788e-6, 8.76391196e-5, -6.19787997e-4, -1.91828274e-4, 0.102769055,
    1.12837927,
)  # fmt: skip

# The activations are compiled by Numba itself, for the GPU too, and so is what they call.
_shared: Callable[[Function], Function] = register_jitable


def _for_vectors(function: Callable[[float], float]) -> Callable[[Callable[..., Vector]], None]:
    def register(body: Callable[..., Vector]) -> None:
        def choose(x: Vector) -> Callable[..., Vector] | None:
            return body if isinstance(x, VectorType) else None

        overload(function)(choose)

    return register


@_shared
def _clamped(x: Vector, limit: float) -> Vector:
    return where(x > limit, limit, where(x < -limit, -limit, x))


@_shared
def _split_exp(x: Vector) -> tuple[Vector, Vector]:
    """(p, r) with exp x = p · (1 + r), where p is a power of two."""
    exponent = nearest_whole(x * (1 / math.log(2)))
    rest = fma(exponent, -_LN2_LOW, fma(exponent, -_LN2_HIGH, x))
    return power_of_two(exponent), rest * polynomial(_EXPM1_OVER_X, rest)


@_for_vectors(math.exp)
def _exp(x: Vector) -> Vector:
    power, rest = _split_exp(_clamped(x, 87.0))
    return where(x < -87.0, 0.0, fma(power, rest, power))


@_for_vectors(math.expm1)
def _expm1(x: Vector) -> Vector:
    power, rest = _split_exp(_clamped(x, 87.0))
    return fma(power, rest, power - 1)


@_for_vectors(math.tanh)
def _tanh(x: Vector) -> Vector:
    # By way of expm1, so that a signal dying in an ordered net keeps its relative accuracy.
    expm1 = math.expm1(2 * _clamped(x, 10.0))
    return expm1 / (expm1 + 2)


@_for_vectors(math.erf)
def _erf(x: Vector) -> Vector:
    near = _clamped(x, 4.2)
    return math.tanh(near * polynomial(_ERF_AS_TANH, near * near))
