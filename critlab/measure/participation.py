"""Participation ratios (Σs²)² / Σs⁴, from Gram matrices shaped (..., probes, probes)."""

import numpy as np

from critlab.measure.subject import Floats


def probe_participation(gram: Floats) -> Floats:
    """The ratio of the Gram matrix's own eigenvalues, which cannot exceed the number of probes."""
    trace, _, squares = _moments(gram)
    return ratio(trace**2, squares)


def participation(gram: Floats, largest: Floats | int) -> tuple[Floats, Floats]:
    """The Jacobian's true ratio, which is at most `largest`, and the variance of that estimate.

    For independent probes i ≠ j, E[G_ii·G_jj] = (Σs²)² and E[G_ij²] = Σs⁴.
    """
    if gram.shape[-1] < 2:
        return np.full(gram.shape[:-2], np.nan), np.full(gram.shape[:-2], np.nan)
    trace, diagonal_squares, squares = _moments(gram)
    pairs = gram.shape[-1] * (gram.shape[-1] - 1) / 2
    # Each G_ij is about Gaussian, so the mean of their squares has this relative variance.
    # Dividing by that mean overstates the ratio by as much, unless one direction has it all.
    spread = 2 / pairs
    estimates = ratio(trace**2 - diagonal_squares, squares - diagonal_squares)
    unbiased = np.where(estimates > 1, 1 + (estimates - 1) / (1 + spread), estimates)
    bounded = np.minimum(unbiased, largest)
    return bounded, spread * bounded**2


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    """Where 0/0 is 0: a dead Jacobian keeps no direction."""
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=numerator != 0)


def _moments(gram: Floats) -> tuple[Floats, Floats, Floats]:
    diagonal = np.einsum("...ii->...i", gram)
    return (
        diagonal.sum(axis=-1),
        (diagonal**2).sum(axis=-1),
        np.einsum("...ij,...ij->...", gram, gram),
    )
