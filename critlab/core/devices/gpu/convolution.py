"""Convolution, its input gradient and dense layers, as one implicit matrix product.

A *site* is one pixel of one pack. A thread keeps the sums of a few output channels at a few sites
in registers, for its own lane. The lane axis makes its loads of the input coalesced as they are, so
only the weights pass through shared memory. The sum runs over *strips*: consecutive input channels
of one tap. Where a layer has too few outputs to fill the GPU, *slices* of a CTA share the strips.
"""

import functools
from typing import Any, NamedTuple

from numba import cuda

from critlab.core.devices.gpu.kernel import (
    ZERO,
    Floats,
    Kernel,
    ceil_div,
    narrow,
    plan_reader,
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
THREAD_TILES = ((16, 4, 1), (16, 2, 8), (8, 2, 8), (8, 1, 16), (4, 1, 16))
_SLICES = (1, 2, 3, 4, 8, 16)
_BUSY_THREADS = 224  # per multiprocessor
_RESIDENT_THREADS = 384  # leaves each thread 168 registers
# The lengths of a thread's arrays. What a plan leaves unused takes no register.
_MOST_CHANNELS, _MOST_SITES, _MOST_CARRIED = 16, 4, 24
_MOST_SUMS = _MOST_CHANNELS * _MOST_SITES


def _even_share(count: int, most: int) -> int:
    """The size of the fewest equal parts, of at most `most`, that cover `count`."""
    return ceil_div(count, ceil_div(count, most))


def _aligned_share(count: int, most: int) -> int:
    """The same, rounded up so that shared weights can be loaded two or four at a time."""
    share = _even_share(count, most)
    vector = 4 if share > 8 else min(share, 2)
    return vector * ceil_div(share, vector)


@functools.cache
def choose_tiling(
    shape: Geometry,
    many_packs: bool,
    multiprocessors: int,
    tiles: tuple[tuple[int, int, int], ...] = THREAD_TILES,
) -> Tiling:
    """The largest thread tile that fills the GPU with 64 packs if `many_packs`, else with 8."""
    height, width, outputs = shape.target
    all_sites = (64 if many_packs else 8) * height * width
    for most_channels, sites, most_slices in tiles:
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
    staged = 8 if sites == 4 else _MOST_CARRIED  # weights that a thread has registers to carry
    most_turns = max(1, staged * threads_per_slice // (channel_groups * channels * strip))
    turns = _even_share(ceil_div(strips, slices), most_turns)
    return Tiling(channels, sites, channel_groups, site_groups, slices, strip, turns)


def count_ctas(shape: Geometry, tiling: Tiling, packs: int) -> int:
    height, width, outputs = shape.target
    site_tiles = ceil_div(packs * height * width, tiling.sites * tiling.site_groups)
    return site_tiles * ceil_div(outputs, tiling.channels * tiling.channel_groups)


class ConvolutionPlan(NamedTuple):
    in_height: int
    in_width: int
    inputs: int
    height: int
    width: int
    outputs: int
    size: int
    pad: int
    channels: int
    sites: int
    channel_groups: int
    site_groups: int
    slices: int
    strip: int
    back: int
    threads: int
    strips_per_tap: int
    channel_tiles: int
    stage_strips: int
    stages: int
    pitch: int  # of the shared weights
    carried: int  # the weights of a stage that one thread fetches
    shares: int  # the channels that one thread stores


@functools.cache
def convolve(shape: Geometry, tiling: Tiling, back: bool) -> Kernel:
    """With `back`, the weights are read with their channel axes swapped and their taps reversed."""
    channels, sites, channel_groups, _, slices, strip, turns = tiling
    threads, tile_channels = tiling.threads, channels * channel_groups
    strips_per_tap, stage_strips = ceil_div(shape.source[2], strip), slices * turns
    plan = ConvolutionPlan(
        *(*shape.source, *shape.target, shape.size, shape.pad, *tiling[:6]),
        back=back,
        threads=threads,
        strips_per_tap=strips_per_tap,
        channel_tiles=ceil_div(shape.target[2], tile_channels),
        stage_strips=stage_strips,
        stages=ceil_div(shape.size**2 * strips_per_tap, stage_strips),
        # Shared weights keep the order that they have in memory, so that copying them in is
        # coalesced and free of bank conflicts. They are read along rows, four at a time.
        pitch=tile_channels if back else stage_strips * strip,
        carried=ceil_div(tile_channels * stage_strips * strip, threads),
        shares=ceil_div(channels, slices),
    )
    assert max(channels, strip) <= _MOST_CHANNELS and sites <= _MOST_SITES
    assert plan.carried <= _MOST_CARRIED
    shared = threads * max(plan.carried, channels * sites if slices > 1 else 0)
    resident = max(1, _RESIDENT_THREADS // threads)
    return Kernel(_convolve, threads, resident, plan=plan, shared_bytes=4 * shared)


_plan = plan_reader(ConvolutionPlan)


def _multiply(row: int, state: Any) -> None:
    """One row of a strip's shared weights."""
    p = _plan()
    shared, corner, values, sums = state
    if row < (p.strip if p.back else p.channels):
        for column in range(p.channels if p.back else p.strip):
            m, c = (column, row) if p.back else (row, column)
            w = shared[unsigned(corner + row * p.pitch + column)]
            for n in range(p.sites):
                sums[unsigned(m * p.sites + n)] += w * values[unsigned(c * p.sites + n)]


_multiply_all = unrolled(_multiply, _MOST_CHANNELS)


def _convolve(
    x: Floats, weight: Floats, bias: Floats, out: Floats, all_sites: int, biased: int
) -> None:
    p = _plan()
    inputs, outputs, channels, sites, slices = p.inputs, p.outputs, p.channels, p.sites, p.slices
    threads, strip, pitch = p.threads, p.strip, p.pitch
    taps, padded_inputs = p.size * p.size, p.strips_per_tap * strip
    whole_strips, tile_channels = padded_inputs == inputs, channels * p.channel_groups
    slice_threads = LANES * p.channel_groups * p.site_groups
    shared = cuda.shared.array(0, real, alignment=16)
    sums = cuda.local.array(_MOST_SUMS, real)
    values = cuda.local.array(_MOST_SUMS, real)
    fetched = cuda.local.array(_MOST_CARRIED, real)
    place = cuda.local.array((_MOST_SITES, 3), narrow)
    thread = split(cuda.threadIdx.x, threads)[1]
    own_slice, member = split(thread, slice_threads)
    group, lane = split(member, LANES)
    channel_group, site_group = split(group, p.site_groups)
    site_tile, channel_tile = split(cuda.blockIdx.x, p.channel_tiles)
    first_site = site_tile * (sites * p.site_groups) + site_group
    for n in range(sites):
        # Sites past the end repeat the last, and are not stored.
        line, column = split(min(first_site + n * p.site_groups, all_sites - 1), p.width)
        pack, row = split(line, p.height)
        place[n, 0], place[n, 1] = row - p.pad, column - p.pad
        place[n, 2] = (pack * p.in_height + row - p.pad) * p.in_width + column - p.pad
    first_channel = channel_tile * tile_channels + channel_group * channels
    for m in range(channels):
        adds_bias = (biased != 0) & (own_slice == 0) & within(first_channel + m, outputs)
        offset = bias[first_channel + m] if adds_bias else real(0)
        for n in range(sites):
            sums[m * sites + n] = offset

    # Each round fetches one stage of weights while it multiplies by the stage before.
    for stage in range(p.stages + 1):
        if stage < p.stages:
            for i in range(p.carried):
                # Written so that the compiler sees which divisions are the same.
                rows_down, columns_on = split(i * threads, pitch)
                row, column = split(thread + columns_on, pitch)
                m, k = (column, row + rows_down) if p.back else (row + rows_down, column)
                m += channel_tile * tile_channels
                k += stage * p.stage_strips * strip
                tap, c = split(k, padded_inputs)
                fetched[i] = 0
                if (
                    (whole_strips | (c < inputs))
                    & (narrow(k) < taps * padded_inputs)
                    & (narrow(m) < outputs)
                ):
                    if p.back:
                        index = (c * taps + taps - 1 - tap) * outputs + m
                    else:
                        index = m * taps * inputs + k - tap * (padded_inputs - inputs)
                    fetched[i] = weight[narrow(index) if outputs * taps * inputs < 2**31 else index]
        before = (stage - 1) * p.stage_strips
        slots = min(p.stage_strips, taps * p.strips_per_tap - before) if stage else 0
        for slot in range(own_slice, slots, slices):
            tap, part = split(before + slot, p.strips_per_tap)
            down, right = split(tap, p.size)
            for n in range(sites):
                inside = within(place[n, 0] + down, p.in_height)
                inside &= within(place[n, 1] + right, p.in_width)
                pixel = narrow(place[n, 2] + down * p.in_width + right)
                start = (pixel * inputs + part * strip) * LANES + lane
                for c in range(strip):
                    values[c * sites + n] = 0
                    if inside & (whole_strips | (part * strip + c < inputs)):
                        values[c * sites + n] = x[start + c * LANES]
            m, k = channel_group * channels, slot * strip
            _multiply_all(ZERO, (shared, k * pitch + m if p.back else m * pitch + k, values, sums))
        cuda.syncthreads()
        if stage < p.stages:
            for i in range(p.carried):
                shared[unsigned(thread + i * threads)] = fetched[i]
            cuda.syncthreads()

    if slices > 1:
        for i in range(channels * sites):
            shared[unsigned(i * threads + thread)] = sums[i]
        cuda.syncthreads()
    # Slices share out channels, not sums: NVVM miscompiles this test of m if m is a quotient.
    for j in range(p.shares):
        m = j * slices + own_slice if slices > 1 else j
        if (m < channels) & within(first_channel + m, outputs):
            for n in range(sites):
                site = first_site + n * p.site_groups
                if site < all_sites:
                    start = (m * sites + n) * threads + member
                    result = shared[unsigned(start)] if slices > 1 else sums[j * sites + n]
                    for other in range(1, slices):
                        result += shared[unsigned(start + other * slice_threads)]
                    out[(site * outputs + first_channel + m) * LANES + lane] = result
