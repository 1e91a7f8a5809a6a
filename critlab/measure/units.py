"""Units that have stopped responding, told from the values that an activation gives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.activations import BOUNDS, KINKED

_NEAR_A_BOUND = 0.01  # of the range; tanh's slope there is 4% of its largest


def dead_share(values: NDArray[Any], activation: str) -> float:
    """Of a rectifier's units, those that are off for every input. Units are along the last axis."""
    largest = values
    while largest.ndim > 1:  # NumPy is ten times slower over several axes at once
        largest = largest.max(axis=0)
    # A smooth rectifier still has a slope at 0, and far below it gives -0.
    off = largest <= 0 if activation in KINKED else np.signbit(largest)
    return int(np.count_nonzero(off)) / int(off.size)


def saturated_share(values: NDArray[Any], activation: str) -> float:
    """Of a bounded activation's values, those that are at one of its bounds."""
    low, high = BOUNDS[activation]
    flat = abs(values - (low + high) / 2) > (0.5 - _NEAR_A_BOUND) * (high - low)
    return int(np.count_nonzero(flat)) / int(flat.size)
