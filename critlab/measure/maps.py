"""Jacobian maps: what each class is sensitive to at one input, as small quantised pictures."""

import math

import numpy as np
from numpy.typing import NDArray

from critlab.session.records import Maps, Pictures, recorded_list

_MOST_CLASSES = 10
_MOST_DIRECTIONS = 6
_LONGEST_SIDE = 64  # of an image; a terminal shows no more


def maps_of(
    image: NDArray[np.float32],
    label: int,
    logits: NDArray[np.float32],
    jacobian: NDArray[np.float32],
) -> Maps:
    """`image` is (height, width, channels), and `jacobian` (classes, its values); all finite."""
    # With many classes: the true one and the likeliest.
    likeliest = [label, *(int(index) for index in np.argsort(-logits) if index != label)]
    classes = sorted(likeliest[:_MOST_CLASSES])
    _, singular_values, directions = np.linalg.svd(jacobian.astype(np.float64), full_matrices=False)
    directions = directions[:_MOST_DIRECTIONS]
    # A singular vector's sign is arbitrary; this fixes it, so that pictures do not flicker.
    peaks = np.take_along_axis(directions, abs(directions).argmax(axis=1)[:, None], axis=1)
    return Maps(
        label=label,
        predicted=int(logits.argmax()),
        image=_pictures(image[None]),
        classes=classes,
        sensitivity=_pictures(jacobian[classes].reshape(-1, *image.shape)),
        singular_values=recorded_list(singular_values[: len(directions)]),
        directions=_pictures((directions * np.sign(peaks)).reshape(-1, *image.shape)),
    )


def _pictures(stack: NDArray[np.floating]) -> Pictures:
    """Colour channels are averaged; a table's features make one row."""
    count, height, width, _ = stack.shape
    stack = stack.astype(np.float64)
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
