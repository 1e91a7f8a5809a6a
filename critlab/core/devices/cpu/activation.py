"""LayerNorm fused with an activation: forward, jvp and backward.

Each works on one pack at a time, (features, LANES), where a lane is a sample, or on one sample,
(features,), where a lane is a feature. Only the helpers at the end know which.
An empty `gamma` means no norm.
"""

import functools
import math
from typing import NamedTuple

from critlab.activations import NORM_EPSILON
from critlab.core.devices.cpu import elementary  # noqa: F401  (teaches `math` about vectors)
from critlab.core.devices.cpu.kernel import Kernel, Task, share
from critlab.core.devices.cpu.lowering import helper
from critlab.core.devices.cpu.simd import (
    Vector,
    fma,
    load,
    load_before,
    splat,
    splat_at,
    store,
    store_before,
    sum_lanes,
)
from critlab.core.devices.interface import LANES, Array
from critlab.core.devices.maths import COMPILED_ACTIVATIONS

# Long sums go in runs of this many values, which keeps float32's rounding small.
_RUN = 256 * LANES
_LANE_BITS = LANES.bit_length() - 1


class ActivationKernels(NamedTuple):
    forward: Kernel
    jvp: Kernel
    backward: Kernel


@functools.cache
def activation_kernels(name: str) -> ActivationKernels:
    activation = COMPILED_ACTIVATIONS[name]

    def forward(
        task: Task, zs: Array, gamma: Array, beta: Array, moments: Array, hs: Array
    ) -> None:
        for pack in share(task, len(zs)):
            z, h = zs[pack], hs[pack]
            mean, scale = _mean_and_scale(z) if len(gamma) else (splat(0), splat(1))
            store(moments, 2 * pack * LANES, mean)
            store(moments, (2 * pack + 1) * LANES, scale)
            for at in range(0, z.size, LANES):
                y = _read(z, at, mean)
                if len(gamma):
                    y = fma((y - mean) * scale, _of_feature(gamma, z, at), _of_feature(beta, z, at))
                _write(h, at, activation(y, splat)[0])

    @helper
    def times_slope(z: Array, source: Array, target: Array) -> None:
        for at in range(0, z.size, LANES):
            slope = activation(_read(z, at, splat(0)), splat)[1]
            _write(target, at, _read(source, at, splat(0)) * slope)

    def jvp(
        task: Task, zs: Array, gamma: Array, beta: Array, moments: Array, dzs: Array, dhs: Array
    ) -> None:
        for pack in share(task, len(dzs)):
            own = pack % len(zs)
            z, dz, dh = zs[own], dzs[pack], dhs[pack]
            if not len(gamma):
                times_slope(z, dz, dh)
                continue
            mean, scale = load(moments, 2 * own * LANES), load(moments, (2 * own + 1) * LANES)
            along_ones = even = odd = splat(0)  # two sums do not wait for each other
            for at in range(0, z.size, LANES):
                tangent = _read(dz, at, splat(0))
                along_ones += tangent
                even, odd = odd, even + tangent * ((_read(z, at, mean) - mean) * scale)
            along_ones, along_unit = _mean(along_ones, z), _mean(even + odd, z)
            for at in range(0, z.size, LANES):
                unit, weight = (_read(z, at, mean) - mean) * scale, _of_feature(gamma, z, at)
                slope = activation(fma(unit, weight, _of_feature(beta, z, at)), splat)[1]
                projected = (_read(dz, at, splat(0)) - along_ones - unit * along_unit) * scale
                _write(dh, at, projected * weight * slope)

    def backward(
        task: Task,
        zs: Array,
        gamma: Array,
        beta: Array,
        moments: Array,
        dhs: Array,
        d_gammas: Array,
        d_betas: Array,
    ) -> None:
        """In place. The norm's gradients get each pack's share, unless they are empty."""
        for pack in share(task, len(dhs)):
            own = pack % len(zs)
            z, dh = zs[own], dhs[pack]
            if not len(gamma):
                times_slope(z, dh, dh)
                continue
            mean, scale = load(moments, 2 * own * LANES), load(moments, (2 * own + 1) * LANES)
            along_ones = along_unit = splat(0)
            for at in range(0, z.size, LANES):
                unit, weight = (_read(z, at, mean) - mean) * scale, _of_feature(gamma, z, at)
                slope = activation(fma(unit, weight, _of_feature(beta, z, at)), splat)[1]
                d_affine = _read(dh, at, splat(0)) * slope
                if d_gammas.size:
                    _write_for_feature(d_gammas[pack], z, at, d_affine * unit)
                    _write_for_feature(d_betas[pack], z, at, d_affine)
                d_unit = d_affine * weight
                _write(dh, at, d_unit)
                along_ones += d_unit
                along_unit += d_unit * unit
            along_ones, along_unit = _mean(along_ones, z), _mean(along_unit, z)
            for at in range(0, z.size, LANES):
                unit = (_read(z, at, mean) - mean) * scale
                _write(dh, at, (_read(dh, at, splat(0)) - along_ones - unit * along_unit) * scale)

    return ActivationKernels(Kernel(forward, name), Kernel(jvp, name), Kernel(backward, name))


@helper
def _mean_and_scale(z: Array) -> tuple[Vector, Vector]:
    features = len(z)
    # Moments about a first guess at the mean take one pass, and lose nothing to a large offset.
    guess = splat(0)
    for sample in range(16):
        feature = ((2 * sample + 1) * features // 32 + sample) % features
        guess += (splat(z[feature]) if z.ndim == 1 else load(z, feature * LANES)) / 16
    total = squares = splat(0)
    for start in range(0, z.size, _RUN):
        run = run_squares = splat(0)
        for at in range(start, min(start + _RUN, z.size), LANES):
            offset = _read(z, at, guess) - guess
            run += offset
            run_squares += offset * offset
        total += run
        squares += run_squares
    offset = _mean(total, z)
    variance = abs(_mean(squares, z) - offset * offset)
    # The last term turns an overflowed variance into NaN, which would otherwise read as silence.
    return guess + offset, 1 / math.sqrt(variance + NORM_EPSILON) + 0 * variance


@helper
def _read(values: Array, at: int, fill: Vector) -> Vector:
    """Lanes past a sample's last feature get `fill`."""
    return load_before(values, at, len(values), fill) if values.ndim == 1 else load(values, at)


@helper
def _write(values: Array, at: int, vector: Vector) -> None:
    if values.ndim == 1:
        store_before(values, at, len(values), vector)
    else:
        store(values, at, vector)


@helper
def _of_feature(parameter: Array, z: Array, at: int) -> Vector:
    """Each lane's own value of `gamma` or `beta`."""
    return _read(parameter, at, splat(0)) if z.ndim == 1 else splat_at(parameter, at >> _LANE_BITS)


@helper
def _write_for_feature(gradient: Array, z: Array, at: int, vector: Vector) -> None:
    if z.ndim == 1:
        _write(gradient, at, vector)
    else:
        gradient[at // LANES] = sum_lanes(vector)


@helper
def _mean(total: Vector, z: Array) -> Vector:
    """Over the features, from each lane's total."""
    return (splat(sum_lanes(total)) if z.ndim == 1 else total) / len(z)
