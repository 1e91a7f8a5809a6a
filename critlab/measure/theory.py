"""Mean-field theory of a built-in network at initialisation.

One recursion covers every block. With Q the variance that enters an activation (or its norm),
μ the skip, and E taken over that Gaussian (over a unit one after a norm, which divides χ's second
term by Q):

    Q′ = μ²·Q + σw²·E[φ²] + σb²        χ = μ² + σw²·E[φ′²]

(Poole et al. 2016; Schoenholz et al. 2017.)
"""

import dataclasses
import math

import numpy as np

from critlab.activations import NORM_EPSILON
from critlab.config import Config
from critlab.measure.gaussian import LOG_VARIANCES, covariance_series, moments, pair_moments
from critlab.measure.subject import Floats
from critlab.session.records import Theory, recorded, recorded_list

_VARIANCES = np.exp(LOG_VARIANCES)
_DEPTH_SCALES_THAT_TRAIN = 6
_NARROW = 64


def predict(config: Config, size: tuple[int, int], input_q: Floats, cosines: Floats) -> Theory:
    """For inputs of this height and width, with these mean squares and cosines between pairs."""
    if reason := _why_not(config):
        return Theory(note=f"Mean-field theory does not apply: {reason}.")
    windows = _windows(config, size)
    with np.errstate(all="ignore"):
        chi, q = _layer_by_layer(config, windows, input_q)
        dense = _as_dense(config, size)
        variance, chi_star = _fixed_point(dense, config.sigma_w2 * input_q.mean() + config.sigma_b2)
        cosine = _correlation_map(dense, float(input_q.mean()), cosines) if len(cosines) else []
        depth = _correlation_depth(dense, variance, chi_star)
    return Theory(
        note=_assumptions(config, variance, chi_star),
        chi=recorded_list(chi),
        q=recorded_list(q),
        cosine=recorded_list(cosine),
        chi_star=recorded(chi_star),
        q_star=recorded(variance),
        correlation_depth=recorded(depth),
        trainable_depth=recorded(_DEPTH_SCALES_THAT_TRAIN * depth),
    )


def critical_sigma_w2(config: Config) -> float | None:
    """Where χ crosses 1 far from the input, if it does and the image size is known."""
    if not _has_fixed_point(config):
        return None
    size = (config.grid or 1, config.grid or 1)

    def is_chaotic(sigma_w2: float) -> bool:
        trial = _as_dense(dataclasses.replace(config, sigma_w2=sigma_w2), size)
        return _fixed_point(trial, 1.0)[1] > 1 + 1e-9

    low, high = 1e-2, 1e3
    if is_chaotic(low) or not is_chaotic(high):
        return None
    while high / low > 1 + 1e-6:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if is_chaotic(middle) else (middle, high)
    return low


def trainable_depth(config: Config) -> float | None:
    """Six correlation depths (Schoenholz et al. 2017), which may be infinite."""
    if not _has_fixed_point(config):
        return None
    dense = _as_dense(config, (config.grid or 1, config.grid or 1))
    with np.errstate(all="ignore"):
        return _DEPTH_SCALES_THAT_TRAIN * _correlation_depth(dense, *_fixed_point(dense, 1.0))


def _has_fixed_point(config: Config) -> bool:
    """One that can be found from the options alone."""
    sized = config.arch != "conv" or config.grid
    return bool(sized and not _why_not(config) and config.residual < 1)


def _why_not(config: Config) -> str:
    if config.weights:
        return "the weights come from a file, not from a known distribution"
    if config.arch == "lenet":
        return "it has no account of max-pooling, and LeNet is too narrow and too short for it"
    if config.init == "critical":
        return "a critical start fits each layer's scale to the data"
    if config.init == "isometric":
        return "an isometric start is built to pass the signal unchanged, not drawn independently"
    return ""


def _windows(config: Config, size: tuple[int, int]) -> tuple[Floats, Floats]:
    """For each image axis, the share of each input position in each output position's kernel."""
    if config.arch != "conv" or config.init == "orthogonal":  # those use the centre tap alone
        return np.ones((1, 1)), np.ones((1, 1))

    def window(length: int) -> Floats:
        tap = np.arange(length) - np.arange(length)[:, None] + (config.kernel - 1) // 2
        return ((tap >= 0) & (tap < config.kernel)) / config.kernel

    return window(size[0]), window(size[1])


def _as_dense(config: Config, size: tuple[int, int]) -> Config:
    """Taps on the zero padding count as a smaller σw²."""
    inside = math.prod(float(window.sum(axis=1).mean()) for window in _windows(config, size))
    return dataclasses.replace(config, sigma_w2=config.sigma_w2 * inside)


def _activated(config: Config, variance: Floats, sample_mean: Floats) -> tuple[Floats, Floats]:
    """E[φ²], and the mean squared slope of the norm and the activation together."""
    scale = sample_mean + NORM_EPSILON if config.norm == "layer" else 1.0
    value, slope = moments(config.activation, variance / scale)
    return value, slope / scale


def _layer_by_layer(
    config: Config, windows: tuple[Floats, Floats], input_q: Floats
) -> tuple[list[float], list[float]]:
    """Follows every position, since padding starves the border, for a spread of input sizes."""
    rows, columns = windows

    def weighted(values: Floats) -> Floats:
        return config.sigma_w2 * (rows @ values @ columns.T)

    def activated(variance: Floats) -> tuple[Floats, Floats]:
        return _activated(config, variance, variance.sum((1, 2), keepdims=True) / variance[0].size)

    groups = np.array_split(np.sort(input_q), min(16, len(input_q)))
    q = np.array([np.full((len(rows), len(columns)), group.mean()) for group in groups])
    reach = weighted(np.ones_like(q))
    chis, qs = [], []
    for index in range(config.depth):
        if index and config.residual:
            value, slope = activated(q)
            chi = config.residual**2 + weighted(slope)
            q = config.residual**2 * q + weighted(value) + config.sigma_b2
        else:
            q, slope = activated(weighted(q) + config.sigma_b2)
            chi = reach * slope
        chis.append(float(chi.sum()) / chi.size)
        qs.append(float(q.sum()) / q.size)
    return chis, qs


def _correlation_map(config: Config, q: float, cosines: Floats) -> list[float]:
    """The mean cosine between two inputs after each layer, following a spread of pairs.

    Their covariance goes as K′ = μ²·K + σw²·E[φ(u)·φ(v)] + σb² (Poole et al. 2016). A
    convolution is taken as dense, which is rough.
    """
    count = min(16, len(cosines))
    cosine, means = np.sort(cosines)[(2 * np.arange(count) + 1) * len(cosines) // (2 * count)], []

    offset = 0.0  # the squared mean over the units, which a later norm takes out

    def weighted(q: float, cosine: Floats) -> tuple[float, Floats]:
        return config.sigma_w2 * q + config.sigma_b2, config.sigma_w2 * q * cosine + config.sigma_b2

    def activated(variance: float, correlation: Floats) -> tuple[float, Floats]:
        if config.norm == "layer":
            variance /= variance + NORM_EPSILON
        return pair_moments(config.activation, variance, correlation)

    for index in range(config.depth):
        if index and config.residual:
            skip = config.residual**2 * q
            centred = q - offset
            branch = activated(centred, (q * cosine - offset) / centred)
            variance, covariance = weighted(*branch)
            offset *= config.residual**2
            q, cosine = skip + variance, (skip * cosine + covariance) / (skip + variance)
        else:
            variance, covariance = weighted(q, cosine)
            q, cosine = activated(variance, covariance / variance)
            if config.residual and config.norm == "layer":
                offset = q * activated(variance, np.zeros(1))[1].item()
        means.append(float(cosine.sum()) / count)
    return means


def _fixed_point(config: Config, start: float) -> tuple[float, float]:
    """The Q that depth leads to from `start`, which may be 0 or infinite, and χ there."""
    value, _ = _activated(config, _VARIANCES, _VARIANCES)
    growth = config.residual**2 + (config.sigma_w2 * value + config.sigma_b2) / _VARIANCES
    drift = np.log(np.maximum(growth, 1e-300))
    here = min(int(np.searchsorted(_VARIANCES, start)), len(drift) - 1)
    direction = 1 if drift[here] > 0 else -1
    turns = np.flatnonzero(direction * drift[here::direction] < -1e-9)
    if len(turns):
        pair = sorted(here + direction * (turns[0] - step) for step in (0, 1))[::-1]
        variance = math.exp(np.interp(0, drift[pair], LOG_VARIANCES[pair]))
    elif abs(drift[here]) < 1e-9:  # a critical ReLU net keeps whatever it is given
        variance = float(start)
    else:
        variance = math.inf if direction > 0 else 0.0
    at = np.clip([variance], _VARIANCES[0], _VARIANCES[-1])
    return variance, config.residual**2 + config.sigma_w2 * _activated(config, at, at)[1].item()


def _correlation_depth(config: Config, variance: float, chi: float) -> float:
    """-1 / ln of the correlation map's slope at its stable fixed point."""
    if variance == math.inf or abs(chi - 1) < 1e-4:
        return math.inf
    slope = chi
    if chi > 1:  # two inputs then settle at a correlation below 1
        series = covariance_series(config.activation, 1.0 if config.norm == "layer" else variance)
        series *= config.sigma_w2 / variance
        series[:2] += config.sigma_b2 / variance, config.residual**2
        powers, correlation = np.arange(len(series)), 0.0
        for _ in range(30):  # Newton's method climbs to the root of a convex map from below
            terms = correlation**powers
            slope = float((powers * series)[1:] @ terms[:-1])
            correlation += (float(series @ terms) - correlation) / (1 - slope)
    return -1 / math.log(slope) if 0 < slope < 1 else 0.0 if slope == 0 else math.inf


def _assumptions(config: Config, variance: float, chi: float) -> str:
    conv = config.arch == "conv"
    sentences = ["Mean-field theory assumes wide layers and random weights."]
    if (width := config.channels if conv else config.width) < _NARROW:
        units = "channels" if conv else "units"
        sentences.append(f"With {width} {units}, single layers scatter widely around it.")
    if config.residual:
        sentences.append("It is rough for the first residual blocks, whose input is not Gaussian.")
    if variance == math.inf:
        sentences.append("The signal grows without limit, so there is no q* or correlation depth.")
    elif abs(chi - 1) < 1e-4:
        sentences.append("At chi = 1 the correlation depth is infinite.")
    return " ".join(sentences)
