"""Participation ratios (Σs²)² / Σs⁴, from Gram matrices shaped (inputs, probes, probes)."""

import numpy as np

from critlab.measure.spectrum import ratio
from critlab.measure.subject import Floats


def probe_participation(gram: Floats) -> float:
    """The ratio of the Gram matrix's own eigenvalues, which cannot exceed the number of probes."""
    trace, _, squares = _moments(gram)
    return float(ratio(trace**2, squares).mean())


def participation(gram: Floats, largest: int) -> float:
    """The Jacobian's true ratio, which is at most `largest`.

    For independent probes i ≠ j, E[G_ii·G_jj] = (Σs²)² and E[G_ij²] = Σs⁴.
    """
    if gram.shape[1] < 2:
        return np.nan
    trace, diagonal_squares, squares = _moments(gram)
    estimates = ratio(trace**2 - diagonal_squares, squares - diagonal_squares)
    return float(np.minimum(estimates, largest).mean())


def _moments(gram: Floats) -> tuple[Floats, Floats, Floats]:
    diagonal = np.einsum("nii->ni", gram)
    return diagonal.sum(axis=1), (diagonal**2).sum(axis=1), np.einsum("nij,nij->n", gram, gram)
