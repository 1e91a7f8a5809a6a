"""Convolution, its input gradient and dense layers, as one implicit matrix product.

A *site* is one pixel of one pack. A thread keeps the sums of a few output channels at a few sites
in registers, for its own lane. The lane axis makes its loads of the input coalesced as they are, so
only the weights pass through shared memory. The sum runs over *strips*: consecutive input channels
of one tap. Where a layer has too few outputs to fill the GPU, *slices* of a CTA share the strips.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from critlab.core.devices.gpu.kernel import (
    ZERO,
    Floats,
    Kernel,
    ceil_div,
    kernel,
    narrow,
    real,
    split,
    unrolled,
    unsigned,
    within,
)
from critlab.core.devices.interface import LANES


class Geometry(NamedTuple):
    """A convolution from its source image to its target, each as height, width and channels."""

    source: tuple[int, int, int]
    target: tuple[int, int, int]
    size: int
    pad: int


class Tiling(NamedTuple):
    channels: int  # of a thread
    sites: int  # of a thread
    channel_groups: int
    site_groups: int
    slices: int
    strip: int  # channels in a strip
    turns: int  # strips that a slice takes from one stage of weights

    @property
    def threads(self) -> int:
        return LANES * self.channel_groups * self.site_groups * self.slices


# A thread's channels and sites, and the most slices whose sums fit in shared memory. The first
# needs the fewest loads per multiplication, the last gives the most threads.
_THREAD_TILES = ((16, 4, 1), (16, 2, 8), (8, 2, 8), (8, 1, 16), (4, 1, 16))
_SLICES = (1, 2, 3, 4, 8, 16)
_BUSY_THREADS = 224  # per multiprocessor
_RESIDENT_THREADS = 384  # leaves each thread 168 registers


def _even_share(count: int, most: int) -> int:
    """The size of the fewest equal parts, of at most `most`, that cover `count`."""
    return ceil_div(count, ceil_div(count, most))


def _aligned_share(count: int, most: int) -> int:
    """The same, rounded up so that shared weights can be loaded two or four at a time."""
    share = _even_share(count, most)
    vector = 4 if share > 8 else min(share, 2)
    return vector * ceil_div(share, vector)


@functools.cache
def choose_tiling(shape: Geometry, many_packs: bool, multiprocessors: int) -> Tiling:
    """The largest thread tile that fills the GPU with 64 packs if `many_packs`, else with 8."""
    height, width, outputs = shape.target
    all_sites = (64 if many_packs else 8) * height * width
    for most_channels, sites, most_slices in _THREAD_TILES:
        channels = _aligned_share(outputs, most_channels)
        strip = _aligned_share(shape.source[2], 8 if sites == 4 else 16)
        strips = shape.size**2 * ceil_div(shape.source[2], strip)
        threads = ceil_div(outputs, channels) * ceil_div(all_sites, sites) * LANES
        wanted = ceil_div(_BUSY_THREADS * multiprocessors, threads)
        allowed = [count for count in _SLICES if count <= min(most_slices, max(1, strips // 2))]
        slices = next((count for count in allowed if count >= wanted), allowed[-1])
        if slices >= wanted:
            break
    channel_groups = 2 if outputs > channels and slices <= 8 else 1
    site_groups = max(1, 8 // (channel_groups * slices))
    threads_per_slice = LANES * channel_groups * site_groups
    staged = 8 if sites == 4 else 24  # weights that a thread has registers to carry
    most_turns = max(1, staged * threads_per_slice // (channel_groups * channels * strip))
    turns = _even_share(ceil_div(strips, slices), most_turns)
    return Tiling(channels, sites, channel_groups, site_groups, slices, strip, turns)


def count_ctas(shape: Geometry, tiling: Tiling, packs: int) -> int:
    height, width, outputs = shape.target
    site_tiles = ceil_div(packs * height * width, tiling.sites * tiling.site_groups)
    return site_tiles * ceil_div(outputs, tiling.channels * tiling.channel_groups)


@functools.cache
def convolve(shape: Geometry, tiling: Tiling, back: bool) -> Kernel:
    """With `back`, the weights are read with their channel axes swapped and their taps reversed."""
    (in_height, in_width, inputs), (height, width, outputs), size, pad = shape
    channels, sites, channel_groups, site_groups, slices, strip, turns = tiling
    taps = size * size
    strips_per_tap = ceil_div(inputs, strip)
    strips = taps * strips_per_tap
    tile_channels = channels * channel_groups
    channel_tiles = ceil_div(outputs, tile_channels)
    stage_strips = slices * turns
    stages = ceil_div(strips, stage_strips)
    depth = stage_strips * strip
    threads = tiling.threads
    slice_threads = threads // slices
    carried = ceil_div(tile_channels * depth, threads)
    thread_sums = channels * sites
    shared_size = max(carried * threads, thread_sums * threads if slices > 1 else 0)
    padded_inputs = strips_per_tap * strip
    shares = ceil_div(thread_sums, slices)
    whole_strips = padded_inputs == inputs
    # Shared weights keep the order that they have in memory, so that copying them in is coalesced
    # and free of bank conflicts. They are read along rows, four at a time.
    rows, row_length = (strip, channels) if back else (channels, strip)
    pitch = tile_channels if back else depth
    index = narrow if outputs * taps * inputs < 2**31 else np.int64

    def multiply(row: int, state: Any) -> None:
        shared, corner, values, sums = state
        for column in range(row_length):
            m, c = (column, row) if back else (row, column)
            w = shared[unsigned(corner + row * pitch + column)]
            for n in range(sites):
                sums[m * sites + n] += w * values[c, n]

    multiply_all = unrolled(multiply, rows)

    @kernel(shape, tiling, back, threads=threads, resident=max(1, _RESIDENT_THREADS // threads))
    def convolve(
        x: Floats, weight: Floats, bias: Floats, out: Floats, all_sites: int, biased: int
    ) -> None:
        shared = cuda.shared.array(shared_size, real, alignment=16)
        sums = cuda.local.array(thread_sums, real)
        values = cuda.local.array((strip, sites), real)
        fetched = cuda.local.array(carried, real)
        place = cuda.local.array((sites, 3), narrow)
        thread = split(cuda.threadIdx.x, threads)[1]
        own_slice, member = split(thread, slice_threads)
        group, lane = split(member, LANES)
        channel_group, site_group = split(group, site_groups)
        site_tile, channel_tile = split(cuda.blockIdx.x, channel_tiles)
        first_site = site_tile * (sites * site_groups) + site_group
        for n in range(sites):
            # Sites past the end repeat the last, and are not stored.
            line, column = split(min(first_site + n * site_groups, all_sites - 1), width)
            pack, row = split(line, height)
            place[n, 0], place[n, 1] = row - pad, column - pad
            place[n, 2] = (pack * in_height + row - pad) * in_width + column - pad
        first_channel = channel_tile * tile_channels + channel_group * channels
        for m in range(channels):
            adds_bias = (biased != 0) & (own_slice == 0) & within(first_channel + m, outputs)
            offset = bias[first_channel + m] if adds_bias else real(0)
            for n in range(sites):
                sums[m * sites + n] = offset

        # Each round fetches one stage of weights while it multiplies by the stage before.
        for stage in range(stages + 1):
            if stage < stages:
                for i in range(carried):
                    # Written so that the compiler sees which divisions are the same.
                    row, column = split(thread + i * threads % pitch, pitch)
                    row += i * threads // pitch
                    m, k = (column, row) if back else (row, column)
                    m += channel_tile * tile_channels
                    k += stage * depth
                    tap, c = split(k, padded_inputs)
                    fetched[i] = 0
                    if (
                        (whole_strips | (c < inputs))
                        & (narrow(k) < taps * padded_inputs)
                        & (narrow(m) < outputs)
                    ):
                        if back:
                            fetched[i] = weight[index((c * taps + taps - 1 - tap) * outputs + m)]
                        else:
                            fetched[i] = weight[
                                index(m * taps * inputs + k - tap * (padded_inputs - inputs))
                            ]
            before = (stage - 1) * stage_strips
            for slot in range(
                own_slice, min(stage_strips, strips - before) if stage else 0, slices
            ):
                tap, part = split(before + slot, strips_per_tap)
                down, right = split(tap, size)
                for n in range(sites):
                    inside = within(place[n, 0] + down, in_height)
                    inside &= within(place[n, 1] + right, in_width)
                    pixel = narrow(place[n, 2] + down * in_width + right)
                    start = (pixel * inputs + part * strip) * LANES + lane
                    for c in range(strip):
                        values[c, n] = 0
                        if inside & (whole_strips | (part * strip + c < inputs)):
                            values[c, n] = x[start + c * LANES]
                m, k = channel_group * channels, slot * strip
                multiply_all(ZERO, (shared, k * pitch + m if back else m * pitch + k, values, sums))
            cuda.syncthreads()
            if stage < stages:
                for i in range(carried):
                    shared[unsigned(thread + i * threads)] = fetched[i]
                cuda.syncthreads()

        if slices > 1:
            for i in range(thread_sums):
                shared[unsigned(i * threads + thread)] = sums[i]
            cuda.syncthreads()
        for j in range(shares):
            m, n = split(j * slices + own_slice if slices > 1 else j, sites)
            site = first_site + n * site_groups
            if (m < channels) & within(first_channel + m, outputs) & (site < all_sites):
                start = (m * sites + n) * threads + member
                result = shared[unsigned(start)] if slices > 1 else sums[j]
                for other in range(1, slices):
                    result += shared[unsigned(start + other * slice_threads)]
                out[(site * outputs + first_channel + m) * LANES + lane] = result

    return convolve
