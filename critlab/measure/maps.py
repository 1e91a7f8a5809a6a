"""Jacobian maps: what each class is sensitive to at one input, as small quantised pictures."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from critlab.measure.spectrum import Spectrum
from critlab.measure.subject import Image, Linearization
from critlab.session.records import Maps, Pictures, recorded_list

MAPPED_INPUTS = 4
_MOST_CLASSES = 10
_MOST_DIRECTIONS = 6
_LONGEST_SIDE = 64  # of an image; a terminal shows no more


def maps_at(
    linear: Linearization, spectrum: Spectrum, image: Image, labels: Sequence[int | None]
) -> list[Maps]:
    """Rows of ∂logits/∂input and its top right singular vectors, at one input for each label.

    With many classes, the rows are those of the label and of the likeliest others.
    """
    logits, factors = linear.outputs(), spectrum.factor()
    # Without the whole Jacobian each row costs a pass, as each singular vector does.
    count = _MOST_CLASSES if spectrum.is_dense else factors.shape[1]
    chosen = [_classes(own, label, count) for own, label in zip(logits, labels, strict=False)]
    if spectrum.is_dense:
        rows = np.stack([factors[index, classes] for index, classes in enumerate(chosen)], axis=1)
    else:
        one_hot = np.zeros((len(chosen[0]), *logits.shape), np.int8)
        for index, classes in enumerate(chosen):
            one_hot[range(len(classes)), index, classes] = 1
        rows = linear.vjp(one_hot)

    maps = []
    for index, classes in enumerate(chosen):
        factor = factors[index].astype(np.float64)
        _, values, directions = np.linalg.svd(factor, full_matrices=False)
        directions = directions[:_MOST_DIRECTIONS]
        # A singular vector's sign is arbitrary; this fixes it, so that pictures do not flicker.
        peaks = np.take_along_axis(directions, abs(directions).argmax(axis=1)[:, None], axis=1)
        maps.append(
            Maps(
                label=labels[index],
                predicted=int(logits[index].argmax()),
                image=None,
                classes=classes,
                sensitivity=pictures(rows[:, index], image),
                singular_values=recorded_list(values[: len(directions)]),
                directions=pictures(directions * np.sign(peaks), image),
            )
        )
    return maps


def _classes(logits: NDArray[np.floating], label: int | None, count: int) -> list[int]:
    likeliest = sorted(np.argsort(-logits).tolist(), key=lambda index: index != label)
    return sorted(likeliest[:count])


def pictures(rows: NDArray[np.floating], image: Image) -> Pictures:
    """One for each row. Colour channels are averaged; a table's features make one line."""
    stack = np.moveaxis(
        rows.reshape(-1, *image.shape).astype(np.float64), 1 + image.channel_axis, -1
    )
    count, height, width, _ = stack.shape
    planes = stack.reshape(count, 1, -1) if height == width == 1 else stack.mean(axis=3)
    longest = _LONGEST_SIDE**2 if planes.shape[1] == 1 else _LONGEST_SIDE
    step = math.ceil(max(planes.shape[1:]) / longest)
    for axis in (1, 2):
        starts = np.arange(0, planes.shape[axis], step)
        lengths = np.diff(starts, append=planes.shape[axis])
        planes = np.add.reduceat(planes, starts, axis) / np.expand_dims(lengths, (0, 3 - axis))
    scale = float(abs(planes).max())
    levels = np.rint(planes / (scale or 1) * 127).astype(np.int8)
    return Pictures((count, *levels.shape[1:]), float(f"{scale:.7g}"), levels.tobytes())
