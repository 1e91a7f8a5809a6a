"""Kernels that make input tensors: batches of samples, and probes of ±1."""

import numpy as np
from numba import cuda

from critlab.core.devices.gpu.kernel import (
    RUN,
    SPAN,
    THREADS,
    Counter,
    Floats,
    Labels,
    Words,
    device_function,
    kernel,
    real,
    split,
)
from critlab.core.devices.interface import LANES
from critlab.core.devices.maths import batch_sample, rademacher_sign


@device_function
def _copy_span(x: Floats, out: Floats, sample: int, pack: int, span: int, features: int) -> None:
    values = cuda.local.array(RUN, real)
    group, lane = split(cuda.threadIdx.x, LANES)
    for i in range(RUN):
        values[i] = x[sample * features + min(span * SPAN + group * RUN + i, features - 1)]
    for i in range(RUN):
        f = span * SPAN + group * RUN + i
        if f < features:
            out[(pack * features + f) * LANES + lane] = values[i]


@kernel()
def take(
    x: Floats, y: Labels, out: Floats, labels: Labels, features: int, count: int, start: int
) -> None:
    group, lane = split(cuda.threadIdx.x, LANES)
    pack, span = split(cuda.blockIdx.x, (features + SPAN - 1) // SPAN)
    slot = pack * LANES + lane
    sample = start + min(slot, count - 1)
    _copy_span(x, out, sample, pack, span, features)
    if (span == 0) & (group == 0):
        labels[slot] = y[sample] if slot < count else -1


@kernel()
def draw(
    x: Floats,
    y: Labels,
    out: Floats,
    labels: Labels,
    features: int,
    count: int,
    step: Counter,
    total: int,
    batch_size: int,
    seed: int,
    epsilon: float,
) -> None:
    """A pack past those that `count` needs is the first again, perturbed."""
    chosen = cuda.shared.array(LANES, np.int64)
    group, lane = split(cuda.threadIdx.x, LANES)
    pack, span = split(cuda.blockIdx.x, (features + SPAN - 1) // SPAN)
    slot = pack * LANES + lane
    perturbed = pack * LANES >= count
    if group == 0:
        drawn = min(lane if perturbed else slot, count - 1)
        chosen[lane] = batch_sample(drawn, step[0], total, batch_size, seed)
        if span == 0:
            labels[slot] = y[chosen[lane]] if slot < count else -1
    cuda.syncthreads()
    _copy_span(x, out, chosen[lane], pack, span, features)
    if perturbed:
        first = span * SPAN + group * RUN
        for f in range(first, min(first + RUN, features)):
            sign = real(rademacher_sign(f * LANES + lane, step[0], seed))
            out[(pack * features + f) * LANES + lane] += epsilon * sign


@kernel()
def rademacher(bits: Words, out: Floats, size: int) -> None:
    index = cuda.blockIdx.x * THREADS + cuda.threadIdx.x
    if index < size:
        out[index] = real(1) if (bits[index // LANES] >> (index % LANES)) & 1 else real(-1)
