"""Activation functions, each written once for the CPU, the GPU and the theory.

Each returns its value and its slope at `x`. `x` may be a SIMD vector, so there are no branches: a
comparison counts as 0 or 1. `real` makes a constant of the working precision, because a bare
literal would turn a GPU kernel's arithmetic into float64.
"""

import math
from collections.abc import Callable

NORM_EPSILON = 1e-5  # of the LayerNorm that may come before an activation

Real = Callable[[float], float]
Activation = Callable[[float, Real], tuple[float, float]]


def relu(x: float, real: Real) -> tuple[float, float]:
    slope = (x > real(0)) * real(1)
    return x * slope, slope  # unlike max(x, 0), this passes NaN on, so an overflow is seen


def leaky_relu(x: float, real: Real) -> tuple[float, float]:
    slope = (x > real(0)) * real(0.99) + real(0.01)
    return x * slope, slope


def tanh(x: float, real: Real) -> tuple[float, float]:
    value = math.tanh(x)
    return value, real(1) - value * value


def erf(x: float, real: Real) -> tuple[float, float]:
    return math.erf(x), real(1.1283791670955126) * math.exp(-x * x)


def gelu(x: float, real: Real) -> tuple[float, float]:
    below = real(0.5) + real(0.5) * math.erf(x * real(0.7071067811865476))
    density = real(0.3989422804014327) * math.exp(real(-0.5) * x * x)
    return x * below, below + x * density


def linear(x: float, real: Real) -> tuple[float, float]:
    return x, real(1)


ACTIVATIONS: dict[str, Activation] = {
    function.__name__: function for function in (relu, leaky_relu, tanh, erf, gelu, linear)
}
