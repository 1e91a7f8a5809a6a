"""LayerNorm fused with an activation: forward, jvp and backward.

A lane is a sample, so the norm's sums need no step across lanes. Tensors here are (packs,
features, LANES), and an empty `gamma` means no norm.
"""

import functools
import math
from typing import NamedTuple

from numba import prange

from critlab.activations import NORM_EPSILON, Activation
from critlab.core.devices.cpu import elementary  # noqa: F401  (teaches `math` about vectors)
from critlab.core.devices.cpu.compile import Kernel, helper, kernel, signed
from critlab.core.devices.cpu.simd import Vector, fma, load, splat, store, sum_lanes
from critlab.core.devices.interface import LANES, Array
from critlab.core.devices.maths import COMPILED_ACTIVATIONS

# Long sums go in runs of this many terms, which keeps float32's rounding small.
_RUN = 256


class ActivationKernels(NamedTuple):
    forward: Kernel
    jvp: Kernel
    backward: Kernel


@functools.cache
def activation_kernels(name: str) -> ActivationKernels:
    activation = COMPILED_ACTIVATIONS[name]

    def forward(z: Array, gamma: Array, beta: Array, moments: Array, h: Array) -> None:
        for pack in prange(len(z)):
            _forward(activation, z[pack], gamma, beta, moments[pack], h[pack])

    def jvp(z: Array, gamma: Array, beta: Array, moments: Array, dz: Array, dh: Array) -> None:
        for pack in prange(len(dz)):
            at = signed(pack) % len(z)
            _jvp(activation, z[at], gamma, beta, moments[at], dz[pack], dh[pack])

    def backward(
        z: Array, gamma: Array, beta: Array, moments: Array, dh: Array, dz: Array, d_norm: Array
    ) -> None:
        """`d_norm` gets each pack's share, (2, packs, features), unless it has no features."""
        for pack in prange(len(dh)):
            at = signed(pack) % len(z)
            shares = d_norm[0, pack], d_norm[1, pack]
            _backward(activation, z[at], gamma, beta, moments[at], dh[pack], dz[pack], shares)

    return ActivationKernels(kernel(forward, name), kernel(jvp, name), kernel(backward, name))


@helper
def _forward(
    activation: Activation, z: Array, gamma: Array, beta: Array, moments: Array, h: Array
) -> None:
    if not len(gamma):
        for at in range(0, z.size, LANES):
            store(h, at, activation(load(z, at), splat)[0])
        return
    mean, scale = _mean_and_scale(z)
    store(moments, 0, mean)
    store(moments, LANES, scale)
    for feature in range(len(z)):
        unit = (load(z, feature * LANES) - mean) * scale
        store(h, feature * LANES, activation(fma(unit, gamma[feature], beta[feature]), splat)[0])


@helper
def _mean_and_scale(z: Array) -> tuple[Vector, Vector]:
    features = len(z)
    # Moments about a first guess at the mean take one pass, and lose nothing to a large offset.
    guess = splat(0)
    for sample in range(16):
        guess += load(z, ((2 * sample + 1) * features // 32 + sample) % features * LANES) / 16
    total = squares = splat(0)
    for start in range(0, features, _RUN):
        run = run_squares = splat(0)
        for feature in range(start, min(start + _RUN, features)):
            offset = load(z, feature * LANES) - guess
            run += offset
            run_squares += offset * offset
        total += run
        squares += run_squares
    offset = total / features
    variance = abs(squares / features - offset * offset)
    # The last term turns an overflowed variance into NaN, which would otherwise read as silence.
    return guess + offset, 1 / math.sqrt(variance + NORM_EPSILON) + 0 * variance


@helper
def _jvp(
    activation: Activation,
    z: Array,
    gamma: Array,
    beta: Array,
    moments: Array,
    dz: Array,
    dh: Array,
) -> None:
    if not len(gamma):
        _times_slope(activation, z, dz, dh)
        return
    features, mean, scale = len(z), load(moments, 0), load(moments, LANES)
    along_ones = along_unit = splat(0)
    for at in range(0, z.size, LANES):
        along_ones += load(dz, at)
        along_unit += load(dz, at) * ((load(z, at) - mean) * scale)
    along_ones, along_unit = along_ones / features, along_unit / features
    for feature in range(features):
        unit = (load(z, feature * LANES) - mean) * scale
        slope = activation(fma(unit, gamma[feature], beta[feature]), splat)[1]
        projected = (load(dz, feature * LANES) - along_ones - unit * along_unit) * scale
        store(dh, feature * LANES, projected * gamma[feature] * slope)


@helper
def _backward(
    activation: Activation,
    z: Array,
    gamma: Array,
    beta: Array,
    moments: Array,
    dh: Array,
    dz: Array,
    d_norm: tuple[Array, Array],
) -> None:
    if not len(gamma):
        _times_slope(activation, z, dh, dz)
        return
    features, mean, scale = len(z), load(moments, 0), load(moments, LANES)
    d_gamma, d_beta = d_norm
    along_ones = along_unit = splat(0)
    for feature in range(features):
        unit = (load(z, feature * LANES) - mean) * scale
        slope = activation(fma(unit, gamma[feature], beta[feature]), splat)[1]
        d_affine = load(dh, feature * LANES) * slope
        if len(d_gamma):
            d_gamma[feature], d_beta[feature] = sum_lanes(d_affine * unit), sum_lanes(d_affine)
        d_unit = d_affine * gamma[feature]
        store(dz, feature * LANES, d_unit)
        along_ones += d_unit
        along_unit += d_unit * unit
    along_ones, along_unit = along_ones / features, along_unit / features
    for at in range(0, z.size, LANES):
        unit = (load(z, at) - mean) * scale
        store(dz, at, (load(dz, at) - along_ones - unit * along_unit) * scale)


@helper
def _times_slope(activation: Activation, z: Array, source: Array, target: Array) -> None:
    for at in range(0, z.size, LANES):
        store(target, at, load(source, at) * activation(load(z, at), splat)[1])
