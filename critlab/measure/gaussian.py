"""Averages of an activation over a Gaussian input, by quadrature."""

import functools
import math

import numpy as np

from critlab.activations import ACTIVATIONS
from critlab.measure.subject import Floats

_STEP = 0.01
# ln Q. Beyond these every activation is a power law, which the tables continue.
LOG_VARIANCES = 2 * _STEP * np.arange(-2000, 2001)
_FAR = 1e4  # past the logarithm of any float
_KNOTS = np.array([-_FAR, *LOG_VARIANCES, _FAR])
_HERMITE_TERMS = 96


def _evaluated(activation: str, points: Floats) -> Floats:
    """Rows of values and slopes."""
    function = ACTIVATIONS[activation]
    return np.array([function(point, float) for point in points.tolist()]).T


@functools.cache
def _log_tables(activation: str) -> Floats:
    """ln E[φ²] and ln E[φ′²] at each of `_KNOTS`.

    On a grid even in ln |z|, the trapezoid rule is untroubled by a kink at 0 or by the scale, and
    all variances together are one correlation.
    """
    below, above = 4000, 250  # steps; z runs from e⁻⁴⁰ to 12
    z = np.exp(_STEP * np.arange(-below, above + 1))
    weights = _STEP * z * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    reach = len(LOG_VARIANCES) // 2
    x = np.exp(_STEP * np.arange(-reach - below, reach + above + 1))
    squares = _evaluated(activation, x) ** 2 + _evaluated(activation, -x) ** 2
    tables = np.log([np.correlate(row, weights) for row in squares])
    steps_out = (_FAR - LOG_VARIANCES[-1]) / (2 * _STEP)
    ends = tables[:, [0, -1]] + steps_out * (tables[:, [0, -1]] - tables[:, [1, -2]])
    return np.hstack([ends[:, :1], tables, ends[:, 1:]])


def moments(activation: str, variance: Floats) -> tuple[Floats, Floats]:
    """E[φ(x)²] and E[φ′(x)²] for x ~ N(0, variance)."""
    log_variance = np.log(np.maximum(variance, 1e-300))
    value, slope = (np.exp(np.interp(log_variance, _KNOTS, row)) for row in _log_tables(activation))
    return value, slope


@functools.cache
def _hermite_basis() -> tuple[Floats, Floats]:
    """Nodes z, and for each n the weights that give E[f(z)·Heₙ(z)] / √n!."""
    z = np.linspace(-12, 12, 600)
    rows = [np.zeros_like(z), (z[1] - z[0]) * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)]
    for n in range(1, _HERMITE_TERMS):
        rows.append((z * rows[-1] - np.sqrt(n - 1) * rows[-2]) / np.sqrt(n))
    return z, np.array(rows[1:])


def covariance_series(activation: str, variance: float) -> Floats:
    """Coefficients of E[φ(x)·φ(y)] in powers of the correlation of x and y (Mehler's formula)."""
    z, basis = _hermite_basis()
    series: Floats = (basis @ _evaluated(activation, np.sqrt(variance) * z)[0]) ** 2
    return series


def pair_moments(activation: str, variance: float, correlation: Floats) -> tuple[float, Floats]:
    """E[φ(u)²], and E[φ(u)·φ(v)] over it, for Gaussians of one variance and these correlations."""
    if not 0 < variance < math.inf:
        return math.nan, correlation * math.nan
    # Both change slowly with the variance, so near ones share them.
    log_variance = math.log(variance)
    series = _unit_series(activation, round(min(max(log_variance, -30), 30), 1))
    powers = np.vander(correlation, len(series), increasing=True)
    return variance * _square_per_variance(activation, round(log_variance, 2)), powers @ series


@functools.cache
def _square_per_variance(activation: str, log_variance: float) -> float:
    variance = np.exp([log_variance])
    return float((moments(activation, variance)[0] / variance).item())


@functools.cache
def _unit_series(activation: str, log_variance: float) -> Floats:
    series = covariance_series(activation, math.exp(log_variance))
    unit: Floats = series / series.sum()
    return unit
