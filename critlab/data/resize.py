"""Area-mean resizing of images."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def area_mean(images: NDArray[Any], side: int, divisor: float) -> NDArray[np.float64]:
    """Each new pixel of (N, side, side, C) is the mean of the area it covers, over `divisor`.

    Whole-number pixels are summed exactly and divided once, so resizing 28 → 14 → 7 from stored
    sums gives the same bits as 28 → 7.
    """
    count, height, width, channels = images.shape
    rows = _overlaps(height, side) @ images.reshape(count, height, -1).astype(np.float64)
    columns_last = rows.reshape(-1, width, channels).transpose(0, 2, 1).reshape(-1, width)
    sums = columns_last @ _overlaps(width, side).T
    sums /= height * width * divisor
    return sums.reshape(count, side, channels, side).transpose(0, 1, 3, 2)


def _overlaps(old: int, new: int) -> NDArray[np.float64]:
    """(new, old): the length that two pixels share, on a line that is old·new long."""
    new_start, old_start = np.arange(new)[:, None] * old, np.arange(old) * new
    shared = np.minimum(new_start + old, old_start + new) - np.maximum(new_start, old_start)
    return np.asarray(np.maximum(shared, 0), np.float64)
