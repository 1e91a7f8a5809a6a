"""Singular values of dense Jacobians."""

import numpy as np
from numpy.typing import NDArray

from critlab.measure.subject import Floats, Spectrum


def spectrum_of(jacobians: NDArray[np.floating]) -> Spectrum:
    """Of Jacobians shaped (inputs, outputs, input values). One that is not finite gives NaN."""
    rows = jacobians.astype(np.float64)
    if rows.shape[1] > rows.shape[2]:
        rows = rows.transpose(0, 2, 1)
    # A float64 Gram matrix resolves s down to 1e-8 of the largest, past float32's own accuracy.
    gram = rows @ rows.transpose(0, 2, 1)
    finite = np.isfinite(gram).all(axis=(1, 2))
    squares = np.full(gram.shape[:2], np.nan)
    squares[finite] = np.linalg.eigvalsh(gram[finite])[:, ::-1].clip(min=0)
    return Spectrum(np.sqrt(squares), ratio(squares.sum(axis=1) ** 2, (squares**2).sum(axis=1)))


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    """A participation ratio, where 0/0 is 0: a dead Jacobian keeps no direction."""
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=numerator != 0)
