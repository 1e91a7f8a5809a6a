"""Activation functions, each written once for the CPU, the GPU and the theory.

Each returns its value and its slope at `x`. `x` may be a SIMD vector, so there are no branches: a
comparison counts as 0 or 1. `real` makes a constant of the working precision, because a bare
literal would turn a GPU kernel's arithmetic into float64.
"""

import math
from collections.abc import Callable

NORM_EPSILON = 1e-5  # of the LayerNorm that may come before an activation
# They give a unit Gaussian a mean of 0 and a variance of 1 (Klambauer et al. 2017).
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772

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


def sigmoid(x: float, real: Real) -> tuple[float, float]:
    # From exp(-|x|), which cannot overflow, and with no 1 - value, which would cancel.
    decay, positive = math.exp(-abs(x)), (x > real(0)) * real(1)
    upper = real(1) / (real(1) + decay)
    lower = decay * upper
    return positive * upper + (real(1) - positive) * lower, upper * lower


def silu(x: float, real: Real) -> tuple[float, float]:
    gate, slope = sigmoid(x, real)
    return x * gate, gate + x * slope


def selu(x: float, real: Real) -> tuple[float, float]:
    positive = (x > real(0)) * real(1)
    right = positive * real(_SELU_SCALE)
    left = (real(1) - positive) * real(_SELU_SCALE * _SELU_ALPHA)
    # -|x| is x on the left, and cannot overflow on the right.
    return right * x + left * math.expm1(-abs(x)), right + left * math.exp(-abs(x))


def linear(x: float, real: Real) -> tuple[float, float]:
    return x, real(1)


ACTIVATIONS: dict[str, Activation] = {
    function.__name__: function
    for function in (relu, leaky_relu, tanh, erf, gelu, sigmoid, silu, selu, linear)
}


# Activations by their names here, in PyTorch and in Keras.
KINKED = {"relu", "relu6", "hardtanh"}  # PyTorch's ReLU6 is a hardtanh
# These give 0, or next to it, for a negative input.
RECTIFIERS = KINKED | {"gelu", "silu", "swish", "mish", "hardswish"}
BOUNDS = {"tanh": (-1, 1), "erf": (-1, 1), "sigmoid": (0, 1), "hardsigmoid": (0, 1)}
