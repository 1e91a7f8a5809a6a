"""The losses and the gain penalty."""

import math

import numpy as np

from critlab.core.devices import maths
from critlab.core.devices.cpu import elementary  # noqa: F401  (teaches `math` about vectors)
from critlab.core.devices.cpu.kernel import Kernel, Task, parts_of, share
from critlab.core.devices.cpu.simd import load, splat, store, where
from critlab.core.devices.interface import LANES, Array


@Kernel
def cross_entropy(
    task: Task, logits: Array, labels: Array, count: int, scores: Array, d_logits: Array
) -> None:
    packs, classes, _ = logits.shape
    for pack in share(task, packs):
        row, d_row, score = logits[pack], d_logits[pack], scores[pack]
        top, predicted, total = load(row, 0), splat(0), splat(0)
        for index in range(1, classes):
            logit = load(row, index * LANES)
            top, predicted = where(logit > top, logit, top), where(logit > top, index, predicted)
        for at in range(0, row.size, LANES):
            store(d_row, at, math.exp(load(row, at) - top))
            total += load(d_row, at)
        for lane in range(LANES):
            score[0, lane] = labels[pack, lane] >= 0
        weight = load(score, 0) / (total * count)
        for at in range(0, row.size, LANES):
            store(d_row, at, load(d_row, at) * weight)
        store(score, 0, total)
        store(score, LANES, predicted)
        for lane in range(LANES):
            label, best = labels[pack, lane], int(score[1, lane])
            if label < 0:
                score[0, lane] = score[1, lane] = 0
                continue
            d_row[label, lane] -= 1 / count
            score[0, lane] = math.log(score[0, lane]) + (row[best, lane] - row[label, lane])
            score[1, lane] = best == label


@Kernel
def squared_error(
    task: Task,
    outputs: Array,
    labels: Array,
    targets: Array,
    count: int,
    scores: Array,
    d_outputs: Array,
) -> None:
    packs, size, _ = outputs.shape
    for pack in share(task, packs):
        for lane in range(LANES):
            row, total = labels[pack, lane], 0.0
            for index in range(size):
                loss = slope = 0.0
                if row >= 0:
                    output, target = outputs[pack, index, lane], targets[row, index]
                    loss, slope = maths.squared_error(output, target, size, count)
                d_outputs[pack, index, lane] = slope
                total += loss
            scores[pack, 0, lane] = total
            scores[pack, 1, lane] = 0


@Kernel
def finish_step(_: Task, scores: Array, count: int, losses: Array, step: Array) -> None:
    total = 0.0
    for pack in range(len(scores)):
        for lane in range(LANES):
            total += scores[pack, 0, lane]
    losses[step[0] % len(losses)] = total / count
    step[0] += 1


@Kernel
def hold_gain(
    _: Task, x: Array, h: Array, dh: Array, weight: float, epsilon: float, relative: int
) -> None:
    """Tensors are (packs, values)."""
    size = h.shape[1]
    change = signal = input_q = 0.0
    for index in range(size):
        change += np.float64(h[-1, index] - h[0, index]) ** 2
        signal += np.float64(h[0, index]) ** 2
    for value in x[0]:
        input_q += np.float64(value) ** 2
    on_change, on_signal = maths.hold_coefficients(
        change / size, signal / size, input_q / x.shape[1], size, weight, epsilon, relative > 0
    )
    perturbed = (len(h) - 1) * size
    for at in range(0, size, LANES):
        pull = (load(h, perturbed + at) - load(h, at)) * on_change
        store(dh, perturbed + at, load(dh, perturbed + at) + pull)
        store(dh, at, load(dh, at) + load(h, at) * on_signal - pull)


@Kernel
def add_scaled(task: Task, y: Array, scale: float, x: Array) -> None:
    for vector in share(task, parts_of(len(y), LANES)):
        at = vector * LANES
        store(y, at, load(y, at) + scale * load(x, at))
