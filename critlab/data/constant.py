"""What the best prediction that ignores the input scores on the test set."""

import numpy as np

from critlab.data.dataset import Dataset


def constant_scores(data: Dataset) -> tuple[float, float]:
    """Its loss and its accuracy, which for a regression is NaN."""
    if not data.classes:
        return float(data.y_test.var(0, np.float64).mean()), np.nan
    shares = np.bincount(data.y_test) / len(data.y_test)
    shares = shares[shares > 0]
    return -float(shares @ np.log(shares)), float(shares.max())
