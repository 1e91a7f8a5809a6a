"""How a batch of inputs lies in a layer's space, from their inner products."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.measure.participation import ratio
from critlab.measure.subject import Floats


def offset_gram(values: NDArray[Any]) -> NDArray[Any]:
    """The Gram matrix of the first input's values and of the others' differences from them.

    Inputs that have all but merged differ in their last digits, which a subtraction keeps. The unit
    is arbitrary, so that no square leaves float32.
    """
    rows = values.reshape(len(values), -1)
    rows = rows / (max(rows.max(), -rows.min()) or 1)
    rows[1:] -= rows[0]
    gram: NDArray[Any] = rows @ rows.T
    return gram


class Geometry:
    """Of one batch at several layers. Each measure has one value for each."""

    def __init__(self, offset_grams: Sequence[NDArray[Any]]) -> None:
        offsets = np.array(offset_grams, np.float64)
        first, along = offsets[:, :1, :1].copy(), offsets[:, :1].copy()
        along[:, :, 0] = offsets[:, 0] = offsets[:, :, 0] = 0
        self._gram = offsets + along + along.mT + first
        means = offsets.mean(axis=1, keepdims=True)
        self._centred = offsets - means - means.mT + means.mean(axis=2, keepdims=True)
        self._apart = ~np.eye(offsets.shape[1], dtype=bool)

    def cosines(self) -> Floats:
        """Of each pair of different inputs. Two that are both zero count as alike."""
        lengths = np.sqrt(np.einsum("lii->li", self._gram).clip(min=0))[:, None]
        cosines = ratio(self._gram, lengths * lengths.mT) + (lengths + lengths.mT == 0)
        pairs: Floats = cosines[:, self._apart].clip(-1, 1)
        return pairs

    def variation(self) -> Floats:
        """The share of the mean square that differs between inputs."""
        return ratio(_trace(self._centred), _trace(self._gram))

    def dimension(self) -> Floats:
        """(Σλ)² / Σλ² over the eigenvalues of the inputs' covariance."""
        return ratio(_trace(self._centred) ** 2, _inner(self._centred, self._centred))

    def cka(self, other: "Geometry") -> Floats:
        """Linear centred kernel alignment, HSIC(K, L) / √(HSIC(K, K)·HSIC(L, L)).

        (Kornblith et al. 2019.) HSIC is the unbiased estimator of Song et al. 2012: the usual one
        reads near 1 for any two wide layers, however unrelated.
        """
        if len(self._apart) < 4:
            return np.full(len(self._gram), np.nan)
        own, others = self._u_centred(), other._u_centred()
        return ratio(_inner(own, others), np.sqrt(_inner(own, own) * _inner(others, others)))

    def _u_centred(self) -> Floats:
        """With a zero diagonal, and rows and columns that add up to zero without it."""
        count, gram = len(self._apart), self._centred * self._apart
        sums = gram.sum(axis=1, keepdims=True) / (count - 2)
        gram += sums.sum(axis=2, keepdims=True) / (count - 1) - sums - sums.mT
        centred: Floats = gram * self._apart
        return centred


def _trace(matrices: Floats) -> Floats:
    traces: Floats = np.einsum("lii->l", matrices)
    return traces


def _inner(first: Floats, second: Floats) -> Floats:
    products: Floats = np.einsum("...ij,...ij->...", first, second)
    return products


def token_cosine(values: NDArray[Any]) -> float:
    """The mean cosine between two tokens of one input. `values` is (inputs, tokens, features)."""
    tokens = values / (abs(values).max() or 1)
    lengths = np.linalg.norm(tokens, axis=2, keepdims=True)
    sums = (tokens / np.where(lengths > 0, lengths, 1)).sum(axis=1, dtype=np.float64)
    count = values.shape[1]
    pairs = (sums**2).sum(axis=1) - (lengths > 0).sum(axis=(1, 2))
    return min(float(pairs.mean() / np.float64(count * (count - 1))), 1.0)
