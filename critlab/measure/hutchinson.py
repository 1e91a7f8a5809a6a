"""chi and the gain, by Hutchinson's estimator."""

import numpy as np

from critlab.measure.subject import Floats


def squared_frobenius_norm(products: Floats) -> tuple[Floats, Floats]:
    """‖J‖²_F = tr(JᵀJ) = E‖Jv‖² at each input, and the variance of that estimate.

    `products` are squared norms or Gram matrices, as in `LayerProducts`. With one probe the
    variance is NaN. (Hutchinson 1989.)
    """
    squares = products if products.ndim == 2 else products.diagonal(axis1=1, axis2=2)
    return squares.mean(axis=1), squares.var(axis=1) / np.float64(squares.shape[1] - 1)


def standard_error(estimates: Floats, variances: Floats, single_probe: bool) -> Floats:
    """Of the mean along the last axis, over inputs that are held fixed.

    Where an input has a single probe, the spread between inputs stands in, and overstates it.
    """
    count = estimates.shape[-1]
    if single_probe:
        variance = estimates.var(axis=-1) / np.float64(count - 1)
    else:
        variance = variances.sum(axis=-1) / count**2
    error: Floats = np.sqrt(variance)
    return error
