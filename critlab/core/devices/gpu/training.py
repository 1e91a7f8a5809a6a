"""The losses, the gain penalty, the optimisers and the step counter."""

import functools
import math

from numba import cuda

from critlab.core.devices.gpu.kernel import (
    GROUPS,
    SCRATCH,
    THREADS,
    Counter,
    Doubles,
    Floats,
    Kernel,
    Labels,
    double,
    kernel,
    real,
    split,
    total,
)
from critlab.core.devices.interface import LANES
from critlab.core.devices.maths import (
    UPDATE_RULES,
    decayed,
    hold_coefficients,
    squared_error,
    unbias_factors,
)

UPDATE_RUN = 4  # values that a thread updates
HOLD_PARTS = GROUPS


@kernel()
def add_scaled(y: Floats, x: Floats, scale: float, size: int) -> None:
    index = cuda.blockIdx.x * THREADS + cuda.threadIdx.x
    if index < size:
        y[index] += scale * x[index]


@kernel()
def cross_entropy(
    logits: Floats, labels: Labels, scores: Floats, gradient: Floats, classes: int, count: int
) -> None:
    """A CTA takes one pack. Its groups share the classes."""
    scratch = cuda.shared.array(SCRATCH, real)
    group, lane = split(cuda.threadIdx.x, LANES)
    pack = cuda.blockIdx.x
    start = pack * classes * LANES + lane
    label = labels[pack * LANES + lane]
    largest, guess = logits[start], 0
    for c in range(1, classes):
        if logits[start + c * LANES] > largest:
            largest, guess = logits[start + c * LANES], c
    mass = real(0)
    for c in range(group, classes, GROUPS):
        mass += math.exp(logits[start + c * LANES] - largest)
    mass = total(scratch, mass, lane, group)
    for c in range(group, classes, GROUPS):
        share = math.exp(logits[start + c * LANES] - largest) / mass
        error = (share - real(1) if c == label else share) / real(count)
        gradient[start + c * LANES] = error if label >= 0 else real(0)
    if group == 0:
        loss = real(0)
        if label >= 0:
            loss = math.log(mass) + (largest - logits[start + label * LANES])
        scores[2 * pack * LANES + lane] = loss
        scores[(2 * pack + 1) * LANES + lane] = real(1) if guess == label else real(0)


@kernel()
def mean_squared_error(
    outputs: Floats,
    labels: Labels,
    targets: Floats,
    scores: Floats,
    gradient: Floats,
    size: int,
    count: int,
) -> None:
    """A CTA takes one pack. Its groups share the outputs."""
    scratch = cuda.shared.array(SCRATCH, real)
    group, lane = split(cuda.threadIdx.x, LANES)
    pack = cuda.blockIdx.x
    row, own = labels[pack * LANES + lane], real(0)
    for index in range(group, size, GROUPS):
        at, loss, slope = (pack * size + index) * LANES + lane, real(0), real(0)
        if row >= 0:
            target = targets[row * size + index]
            loss, slope = squared_error(outputs[at], target, real(size), real(count))
        gradient[at] = slope
        own += loss
    own = total(scratch, own, lane, group)
    if group < 2:
        scores[(2 * pack + group) * LANES + lane] = own if group == 0 else real(0)


@kernel()
def hold_sums(x: Floats, h: Floats, sums: Doubles, x_size: int, size: int, last: int) -> None:
    """Each of HOLD_PARTS CTAs sums its share of δ², h[0]² and x[0]². h[-1] begins at `last`."""
    scratch = cuda.shared.array(SCRATCH, double)
    squares = cuda.local.array(3, double)
    group, lane = split(cuda.threadIdx.x, LANES)
    first = cuda.blockIdx.x * THREADS + cuda.threadIdx.x
    for i in range(3):
        squares[i] = 0
    for index in range(first, size, HOLD_PARTS * THREADS):
        squares[0] += double(h[last + index] - h[index]) ** 2
        squares[1] += double(h[index]) ** 2
    for index in range(first, x_size, HOLD_PARTS * THREADS):
        squares[2] += double(x[index]) ** 2
    for i in range(3):
        result = total(scratch, total(scratch, squares[i], lane, group), group, lane)
        if cuda.threadIdx.x == 0:
            sums[i * HOLD_PARTS + cuda.blockIdx.x] = result


@kernel()
def hold_gain(
    h: Floats,
    dh: Floats,
    sums: Doubles,
    x_size: int,
    size: int,
    last: int,
    weight: float,
    epsilon: float,
    relative: int,
) -> None:
    coefficients = cuda.shared.array(2, real)
    if cuda.threadIdx.x == 0:
        change, signal, input_q = 0.0, 0.0, 0.0
        for part in range(HOLD_PARTS):
            change += sums[part] / size
            signal += sums[HOLD_PARTS + part] / size
            input_q += sums[2 * HOLD_PARTS + part] / x_size
        coefficients[0], coefficients[1] = hold_coefficients(
            change, signal, input_q, size, double(weight), double(epsilon), relative != 0
        )
    cuda.syncthreads()
    index = cuda.blockIdx.x * THREADS + cuda.threadIdx.x
    if index < size:
        pull = coefficients[0] * (h[last + index] - h[index])
        dh[last + index] += pull
        dh[index] += coefficients[1] * h[index] - pull


@functools.cache
def update(rule: str, has_decay: bool = False) -> Kernel:
    function = UPDATE_RULES[rule]

    @kernel(rule, has_decay)
    def update(
        values: Floats,
        gradient: Floats,
        moments: Floats,
        step: Counter,
        rates: Floats,
        decays: Floats,
        steps: int,
        size: int,
    ) -> None:
        common = cuda.shared.array(3, real)
        old = cuda.local.array((UPDATE_RUN, 5), real)
        start = cuda.blockIdx.x * (UPDATE_RUN * THREADS) + cuda.threadIdx.x
        for i in range(UPDATE_RUN):
            index = start + i * THREADS
            if index < size:
                old[i, 0], old[i, 3] = gradient[index], values[index]
                old[i, 1], old[i, 2] = moments[index], moments[size + index]
                old[i, 4] = decays[index // LANES] if has_decay else real(0)
        if cuda.threadIdx.x == 0:  # these are float64 powers, so one thread finds them for all
            lr = rates[step[0] % steps]
            common[0], common[1] = unbias_factors(step[0], real)
            common[2] = lr
        cuda.syncthreads()
        unbias, lr = (common[0], common[1]), common[2]
        for i in range(UPDATE_RUN):
            index = start + i * THREADS
            if index < size:
                change, moments[index], moments[size + index] = function(
                    old[i, 0], old[i, 1], old[i, 2], lr, unbias, real
                )
                value = decayed(old[i, 3], lr, old[i, 4]) if has_decay else old[i, 3]
                values[index] = value - change

    return update


@kernel()
def finish_step(
    scores: Floats, losses: Floats, step: Counter, packs: int, count: int, kept: int
) -> None:
    """Runs as one CTA."""
    scratch = cuda.shared.array(SCRATCH, real)
    group, lane = split(cuda.threadIdx.x, LANES)
    loss = real(0)
    for pack in range(group, packs, GROUPS):
        loss += scores[2 * pack * LANES + lane] / real(count)
    loss = total(scratch, total(scratch, loss, lane, group), group, lane)
    if cuda.threadIdx.x == 0:
        losses[step[0] % kept] = loss
        step[0] += 1
