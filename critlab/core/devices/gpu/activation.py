"""Activations fused with LayerNorm, and their jvps and gradients.

A norm needs sums over all of a sample's features. Where those are few, one large CTA takes them
*whole*, for half the lanes of a pack, and one launch does everything. Otherwise they are cut into
*parts*: a first launch sums each, and in the second every CTA begins by adding those sums.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from numba import cuda

from critlab.activations import NORM_EPSILON
from critlab.core.devices.gpu.kernel import (
    GROUPS,
    RUN,
    SPAN,
    Floats,
    Kernel,
    ceil_div,
    device_function,
    kernel,
    real,
    split,
    unsigned,
)
from critlab.core.devices.interface import LANES
from critlab.core.devices.maths import COMPILED_ACTIVATIONS

MOST_WHOLE = 5120  # features: 160 KB for a CTA, which its later passes find in an H100's L1
MOST_PARTS = 64


class Layout(NamedTuple):
    """A CTA's threads. Its groups take the features in turn."""

    lanes: int
    groups: int
    run: int  # the features that a thread loads before it stores any

    @property
    def threads(self) -> int:
        return self.lanes * self.groups


# 8 lanes are 32 bytes, the least that memory delivers. So many threads have only 64 registers each.
WHOLE = Layout(8, 128, RUN // 2)
IN_PARTS = Layout(LANES, GROUPS, RUN)


def partition(features: int, normed: bool) -> tuple[Layout, int, int]:
    """The layout, the number of parts, and the features in each but the last."""
    if normed and features <= MOST_WHOLE:
        return WHOLE, 1, features
    length = SPAN * ceil_div(features, SPAN * MOST_PARTS)
    return IN_PARTS, ceil_div(features, length), length


@device_function
def _pair(index: int, lane: int) -> tuple[int, int]:
    """Where a lane's two values are in an array shaped (·, 2, LANES)."""
    return 2 * index * LANES + lane, (2 * index + 1) * LANES + lane


@functools.cache
def _helpers(layout: Layout) -> tuple[Callable[..., Any], ...]:
    lanes, groups, _ = layout
    threads, adders = layout.threads, layout.threads // 16
    scratch_size = threads + adders

    @device_function
    def place(features: int, parts: int, length: int) -> tuple[int, int, int, int, int]:
        """This thread's pack, lane and group, and where its CTA's features start and stop."""
        group, lane = split(cuda.threadIdx.x, lanes)
        piece, half = split(cuda.blockIdx.x, LANES // lanes)
        pack, part = split(piece, parts)
        return pack, half * lanes + lane, group, part * length, min((part + 1) * length, features)

    @device_function
    def lane_total(value: float) -> float:
        """The sum over the threads that share this one's lane. All of the CTA must call it."""
        scratch = cuda.shared.array(scratch_size, real)
        thread = cuda.threadIdx.x
        scratch[unsigned(thread)] = value
        cuda.syncthreads()
        if thread < adders:
            for other in range(1, 16):
                value += scratch[unsigned(thread + other * adders)]
            scratch[unsigned(threads + thread)] = value
        cuda.syncthreads()
        result: float = real(0)
        for other in range(adders // lanes):
            result += scratch[unsigned(threads + other * lanes + split(thread, lanes)[1])]
        return result

    @device_function
    def sum_and_squares(z: Floats, first: int, group: int, count: int) -> tuple[float, float]:
        """Of `count` features from z[first]. The squares are about their own mean."""
        plain, squares = real(0), real(0)
        for f in range(group, count, groups):
            plain += z[first + f * LANES]
        plain = lane_total(plain)
        mean = plain / real(count)
        for f in range(group, count, groups):
            deviation = z[first + f * LANES] - mean
            squares += deviation * deviation
        return plain, lane_total(squares)

    return place, lane_total, sum_and_squares


@functools.cache
def part_moments(layout: Layout) -> Kernel:
    place, _, sum_and_squares = _helpers(layout)

    @kernel(layout, threads=layout.threads)
    def part_moments(z: Floats, sums: Floats, features: int, parts: int, length: int) -> None:
        pack, lane, group, start, stop = place(features, parts, length)
        found = sum_and_squares(z, (pack * features + start) * LANES + lane, group, stop - start)
        if group == 0:
            first, second = _pair(cuda.blockIdx.x, lane)
            sums[first], sums[second] = found

    return part_moments


@functools.cache
def activate(layout: Layout, activation: str, normed: bool) -> Kernel:
    function, whole = COMPILED_ACTIVATIONS[activation], layout == WHOLE
    _, groups, run = layout
    place, lane_total, sum_and_squares = _helpers(layout)

    @kernel(layout, activation, normed, threads=layout.threads)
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
        results = cuda.local.array(run, real)
        pack, lane, group, start, stop = place(features, parts, length)
        origin = pack * features * LANES + lane
        plain, squares = real(0), real(0)
        if whole:
            plain, squares = sum_and_squares(z, origin, group, features)
        elif normed:
            for part in range(group, parts, groups):
                plain += sums[_pair(pack * parts + part, lane)[0]]
            plain = lane_total(plain)
            for part in range(group, parts, groups):
                first, second = _pair(pack * parts + part, lane)
                count = real(min(length, features - part * length))
                offset = sums[first] / count - plain / real(features)
                squares += sums[second] + count * offset * offset
            squares = lane_total(squares)
        mean, variance = plain / real(features), squares / real(features)
        # The second term is NaN where the variance has overflowed, and otherwise 0.
        scale = real(1) / math.sqrt(variance + real(NORM_EPSILON)) + variance * real(0)
        for base in range(start + group, stop, run * groups):
            for i in range(run):
                f = min(base + i * groups, stop - 1)
                value = z[origin + f * LANES]
                results[i] = (value - mean) * scale * gamma[f] + beta[f] if normed else value
            for i in range(run):
                if base + i * groups < stop:
                    h[origin + (base + i * groups) * LANES] = function(results[i], real)[0]
        if normed & (start == 0) & (group == 0):
            first, second = _pair(pack, lane)
            moments[first], moments[second] = mean, scale

    return activate


@functools.cache
def _projections(layout: Layout, activation: str, back: bool) -> tuple[Callable[..., Any], ...]:
    function, groups = COMPILED_ACTIVATIONS[activation], layout.groups
    lane_total = _helpers(layout)[1]

    @device_function
    def terms(given: Any, pack: int, lane: int, f: int) -> tuple[float, float, float]:
        """The change, the normalised z, and the activation's slope after gamma and beta."""
        change, z, gamma, beta, moments, z_packs, features = given
        own = split(pack, z_packs)[1]
        first, second = _pair(own, lane)
        unit = (z[(own * features + f) * LANES + lane] - moments[first]) * moments[second]
        slope = function(unit * gamma[f] + beta[f], real)[1]
        return change[(pack * features + f) * LANES + lane], unit, slope

    @device_function
    def projections(given: Any, pack: int, lane: int, first: int, stop: int) -> tuple[float, float]:
        """The sums of u and of u · normalised z, where u is what enters the norm's Jacobian."""
        gamma = given[2]
        plain, weighted = real(0), real(0)
        for f in range(first, stop, groups):
            u, unit, slope = terms(given, pack, lane, f)
            if back:
                u *= slope * gamma[f]
            plain += u
            weighted += u * unit
        return lane_total(plain), lane_total(weighted)

    return terms, projections


@functools.cache
def part_projections(layout: Layout, activation: str, back: bool) -> Kernel:
    place, projections = _helpers(layout)[0], _projections(layout, activation, back)[1]

    @kernel(layout, activation, back, threads=layout.threads)
    def part_projections(
        change: Floats,
        z: Floats,
        gamma: Floats,
        beta: Floats,
        moments: Floats,
        sums: Floats,
        z_packs: int,
        features: int,
        parts: int,
        length: int,
    ) -> None:
        given = (change, z, gamma, beta, moments, z_packs, features)
        pack, lane, group, start, stop = place(features, parts, length)
        found = projections(given, pack, lane, start + group, stop)
        if group == 0:
            first, second = _pair(cuda.blockIdx.x, lane)
            sums[first], sums[second] = found

    return part_projections


@functools.cache
def differentiate(layout: Layout, activation: str, normed: bool, back: bool) -> Kernel:
    """Push a tangent, or with `back` pull a cotangent through a norm.

    CTAs beyond those of the packs find the gradients of gamma and beta, a feature for each group.
    """
    function, whole = COMPILED_ACTIVATIONS[activation], layout == WHOLE
    (lanes, groups, run), threads = layout, layout.threads
    place, lane_total, _ = _helpers(layout)
    terms, projections = _projections(layout, activation, back)
    scratch_shape = (2, threads)

    @kernel(layout, activation, normed, back, threads=threads)
    def differentiate(
        change: Floats,
        z: Floats,
        gamma: Floats,
        beta: Floats,
        moments: Floats,
        sums: Floats,
        out: Floats,
        d_gamma: Floats,
        d_beta: Floats,
        packs: int,
        z_packs: int,
        features: int,
        parts: int,
        length: int,
    ) -> None:
        given = (change, z, gamma, beta, moments, z_packs, features)
        pack, lane, group, start, stop = place(features, parts, length)
        plain, weighted = real(0), real(0)
        if back & (pack >= packs):
            scratch = cuda.shared.array(scratch_shape, real)
            thread = unsigned(cuda.threadIdx.x)
            f = (cuda.blockIdx.x - packs * parts * (LANES // lanes)) * groups + group
            for sample in range(lane % lanes, packs * LANES if f < features else 0, lanes):
                u, unit, slope = terms(given, sample // LANES, sample % LANES, f)
                plain += u * slope
                weighted += u * slope * unit
            scratch[0, thread], scratch[1, thread] = plain, weighted
            cuda.syncthreads()
            if (lane % lanes == 0) & (f < features):
                for other in range(1, lanes):
                    plain += scratch[0, thread + unsigned(other)]
                    weighted += scratch[1, thread + unsigned(other)]
                d_gamma[f], d_beta[f] = weighted, plain
            return

        results = cuda.local.array(run, real)
        own = split(pack, z_packs)[1]
        if whole:
            plain, weighted = projections(given, pack, lane, group, features)
        elif normed:
            for part in range(group, parts, groups):
                first, second = _pair(pack * parts + part, lane)
                plain += sums[first]
                weighted += sums[second]
            plain, weighted = lane_total(plain), lane_total(weighted)
        plain, weighted = plain / real(features), weighted / real(features)
        origin = pack * features * LANES + lane
        for base in range(start + group, stop, run * groups):
            for i in range(run):
                f = min(base + i * groups, stop - 1)
                if normed:
                    u, unit, slope = terms(given, pack, lane, f)
                    if back:
                        u *= slope * gamma[f]
                    u = (u - plain - unit * weighted) * moments[_pair(own, lane)[1]]
                    results[i] = u if back else u * slope * gamma[f]
                else:
                    slope = function(z[(own * features + f) * LANES + lane], real)[1]
                    results[i] = change[origin + f * LANES] * slope
            for i in range(run):
                if base + i * groups < stop:
                    out[origin + (base + i * groups) * LANES] = results[i]

    return differentiate
