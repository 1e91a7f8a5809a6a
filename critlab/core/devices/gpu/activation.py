"""Activations fused with LayerNorm, and their jvps and gradients.

A sum over a sample's features takes two launches. The first sums each of up to MOST_PARTS parts of
them. The second, which every CTA begins by adding the parts, does all the rest.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from numba import cuda

from critlab.activations import NORM_EPSILON
from critlab.core.devices.gpu.kernel import (
    GROUPS,
    RUN,
    SCRATCH,
    SPAN,
    Floats,
    Kernel,
    ceil_div,
    device_function,
    kernel,
    real,
    split,
    total,
)
from critlab.core.devices.interface import LANES
from critlab.core.devices.maths import COMPILED_ACTIVATIONS

MOST_PARTS = 64


def partition(features: int) -> tuple[int, int]:
    """The number of parts, and the features in each but the last."""
    length = SPAN * ceil_div(features, SPAN * MOST_PARTS)
    return ceil_div(features, length), length


@device_function
def _pair(index: int, lane: int) -> tuple[int, int]:
    """Where a lane's two values are in an array shaped (·, 2, LANES)."""
    return 2 * index * LANES + lane, (2 * index + 1) * LANES + lane


@kernel()
def part_moments(z: Floats, sums: Floats, features: int, parts: int, length: int) -> None:
    """Each part's sum, and its sum of squares about its own mean."""
    scratch = cuda.shared.array(SCRATCH, real)
    group, lane = split(cuda.threadIdx.x, LANES)
    pack, part = split(cuda.blockIdx.x, parts)
    count = min(length, features - part * length)
    start = (pack * features + part * length) * LANES + lane
    plain, squares = real(0), real(0)
    for f in range(group, count, GROUPS):
        plain += z[start + f * LANES]
    plain = total(scratch, plain, lane, group)
    mean = plain / real(count)
    for f in range(group, count, GROUPS):
        deviation = z[start + f * LANES] - mean
        squares += deviation * deviation
    squares = total(scratch, squares, lane, group)
    if group == 0:
        first, second = _pair(cuda.blockIdx.x, lane)
        sums[first], sums[second] = plain, squares


@device_function
def _merge_moments(
    scratch: Any, sums: Floats, pack: int, features: int, parts: int, length: int
) -> tuple[float, float]:
    group, lane = split(cuda.threadIdx.x, LANES)
    plain, squares = real(0), real(0)
    for part in range(group, parts, GROUPS):
        plain += sums[_pair(pack * parts + part, lane)[0]]
    mean = total(scratch, plain, lane, group) / real(features)
    for part in range(group, parts, GROUPS):
        first, second = _pair(pack * parts + part, lane)
        count = real(min(length, features - part * length))
        offset = sums[first] / count - mean
        squares += sums[second] + count * offset * offset
    variance = total(scratch, squares, lane, group) / real(features)
    # The second term is NaN where the variance has overflowed, and otherwise 0.
    return mean, real(1) / math.sqrt(variance + real(NORM_EPSILON)) + variance * real(0)


@functools.cache
def activate(activation: str, normed: bool) -> Kernel:
    """A CTA takes SPAN features of one pack."""
    function = COMPILED_ACTIVATIONS[activation]

    @kernel(activation, normed)
    def activate(
        z: Floats,
        gamma: Floats,
        beta: Floats,
        sums: Floats,
        h: Floats,
        moments: Floats,
        features: int,
        parts: int,
        length: int,
    ) -> None:
        scratch = cuda.shared.array(SCRATCH, real)
        results = cuda.local.array(RUN, real)
        group, lane = split(cuda.threadIdx.x, LANES)
        pack, span = split(cuda.blockIdx.x, (features + SPAN - 1) // SPAN)
        mean, scale = real(0), real(1)
        if normed:
            mean, scale = _merge_moments(scratch, sums, pack, features, parts, length)
        for i in range(RUN):
            f = min(span * SPAN + i * GROUPS + group, features - 1)
            value = z[(pack * features + f) * LANES + lane]
            results[i] = (value - mean) * scale * gamma[f] + beta[f] if normed else value
        for i in range(RUN):
            f = span * SPAN + i * GROUPS + group
            if f < features:
                h[(pack * features + f) * LANES + lane] = function(results[i], real)[0]
        if normed & (span == 0) & (group == 0):
            first, second = _pair(pack, lane)
            moments[first], moments[second] = mean, scale

    return activate


@functools.cache
def _normed_slope(activation: str) -> Callable[..., tuple[float, float]]:
    function = COMPILED_ACTIVATIONS[activation]

    def normed_slope(
        value: float, moments: Floats, pack: int, lane: int, gamma: float, beta: float
    ) -> tuple[float, float]:
        """The normalised value, and the activation's slope after gamma and beta."""
        first, second = _pair(pack, lane)
        unit = (value - moments[first]) * moments[second]
        return unit, function(unit * gamma + beta, real)[1]

    return device_function(normed_slope)


@functools.cache
def part_projections(activation: str, back: bool) -> Kernel:
    """Each part's sums of u and of u · normalised z, where u is what enters the norm's Jacobian.

    CTAs beyond those, if any, each find the gradients of 16 gammas and betas.
    """
    normed_slope = _normed_slope(activation)

    @kernel(activation, back)
    def part_projections(
        change: Floats,
        z: Floats,
        gamma: Floats,
        beta: Floats,
        moments: Floats,
        sums: Floats,
        d_gamma: Floats,
        d_beta: Floats,
        packs: int,
        z_packs: int,
        features: int,
        parts: int,
        length: int,
    ) -> None:
        scratch = cuda.shared.array(SCRATCH, real)
        group, lane = split(cuda.threadIdx.x, LANES)
        pack, part = split(cuda.blockIdx.x, parts)
        plain, weighted = real(0), real(0)
        if pack < packs:
            own = split(pack, z_packs)[1]
            for f in range(part * length + group, min((part + 1) * length, features), GROUPS):
                value = z[(own * features + f) * LANES + lane]
                unit, slope = normed_slope(value, moments, own, lane, gamma[f], beta[f])
                u = change[(pack * features + f) * LANES + lane]
                if back:
                    u *= slope * gamma[f]
                plain += u
                weighted += u * unit
            plain = total(scratch, plain, lane, group)
            weighted = total(scratch, weighted, lane, group)
            if group == 0:
                first, second = _pair(cuda.blockIdx.x, lane)
                sums[first], sums[second] = plain, weighted
        elif back:
            f = (cuda.blockIdx.x - packs * parts) * GROUPS + group
            for pack in range(packs if f < features else 0):
                own = split(pack, z_packs)[1]
                value = z[(own * features + f) * LANES + lane]
                unit, slope = normed_slope(value, moments, own, lane, gamma[f], beta[f])
                u = change[(pack * features + f) * LANES + lane] * slope
                plain += u
                weighted += u * unit
            plain = total(scratch, plain, group, lane)
            weighted = total(scratch, weighted, group, lane)
            if (lane == 0) & (f < features):
                d_gamma[f], d_beta[f] = weighted, plain

    return part_projections


@functools.cache
def differentiate(activation: str, normed: bool, back: bool) -> Kernel:
    """Push a tangent, or with `back` pull a cotangent. A CTA takes SPAN features of one pack."""
    function, normed_slope = COMPILED_ACTIVATIONS[activation], _normed_slope(activation)

    @kernel(activation, normed, back)
    def differentiate(
        change: Floats,
        z: Floats,
        gamma: Floats,
        beta: Floats,
        moments: Floats,
        sums: Floats,
        out: Floats,
        z_packs: int,
        features: int,
        parts: int,
    ) -> None:
        scratch = cuda.shared.array(SCRATCH, real)
        results = cuda.local.array(RUN, real)
        group, lane = split(cuda.threadIdx.x, LANES)
        pack, span = split(cuda.blockIdx.x, (features + SPAN - 1) // SPAN)
        own = split(pack, z_packs)[1]
        plain, weighted = real(0), real(0)
        if normed:
            for part in range(group, parts, GROUPS):
                first, second = _pair(pack * parts + part, lane)
                plain += sums[first]
                weighted += sums[second]
            plain = total(scratch, plain, lane, group) / real(features)
            weighted = total(scratch, weighted, lane, group) / real(features)
        for i in range(RUN):
            f = min(span * SPAN + i * GROUPS + group, features - 1)
            value = z[(own * features + f) * LANES + lane]
            u = change[(pack * features + f) * LANES + lane]
            if normed:
                unit, slope = normed_slope(value, moments, own, lane, gamma[f], beta[f])
                if back:
                    u *= slope * gamma[f]
                u = (u - plain - unit * weighted) * moments[_pair(own, lane)[1]]
                results[i] = u if back else u * slope * gamma[f]
            else:
                results[i] = u * function(value, real)[1]
        for i in range(RUN):
            f = span * SPAN + i * GROUPS + group
            if f < features:
                out[(pack * features + f) * LANES + lane] = results[i]

    return differentiate
