"""Participation ratios (Σs²)² / Σs⁴, from Gram matrices shaped (inputs, probes, probes)."""

import numpy as np

from critlab.measure.subject import Floats


def probe_participation(gram: Floats) -> Floats:
    """The ratio of the Gram matrix's own eigenvalues, which cannot exceed the number of probes."""
    trace, _, squares = _moments(gram)
    return ratio(trace**2, squares)


def participation(gram: Floats, largest: int) -> Floats:
    """The Jacobian's true ratio, which is at most `largest`.

    For independent probes i ≠ j, E[G_ii·G_jj] = (Σs²)² and E[G_ij²] = Σs⁴.
    """
    if gram.shape[1] < 2:
        return np.full(len(gram), np.nan)
    trace, diagonal_squares, squares = _moments(gram)
    return np.minimum(ratio(trace**2 - diagonal_squares, squares - diagonal_squares), largest)


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    """Where 0/0 is 0: a dead Jacobian keeps no direction."""
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=numerator != 0)


def _moments(gram: Floats) -> tuple[Floats, Floats, Floats]:
    diagonal = np.einsum("nii->ni", gram)
    return diagonal.sum(axis=1), (diagonal**2).sum(axis=1), np.einsum("nij,nij->n", gram, gram)
