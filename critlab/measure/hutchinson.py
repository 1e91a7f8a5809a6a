"""chi and the gain, by Hutchinson's estimator."""

import numpy as np

from critlab.measure.subject import Floats


def squared_frobenius_norm(squares: Floats) -> tuple[Floats, Floats]:
    """‖J‖²_F = tr(JᵀJ) = E‖Jv‖² at each input, and the variance of that estimate.

    `squares` are ‖Jv‖², with the probes along the last axis. With one probe the variance is NaN.
    (Hutchinson 1989.)
    """
    return squares.mean(axis=-1), squares.var(axis=-1) / np.float64(squares.shape[-1] - 1)


def standard_error(estimates: Floats, variances: Floats) -> Floats:
    """Of the mean along the first axis, over inputs that are held fixed.

    Where an input has a single probe, the spread between inputs stands in, and overstates it.
    """
    count = np.float64(len(estimates))
    by_spread = estimates.var(axis=0) / (count - 1)
    variance = variances.sum(axis=0) / count**2
    error: Floats = np.sqrt(np.where(np.isnan(variance), by_spread, variance))
    return error
