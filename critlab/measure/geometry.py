"""How a batch of inputs lies in a layer's space, from their inner products."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from critlab.measure.participation import ratio
from critlab.measure.subject import Floats


class Geometry(NamedTuple):
    """Gram matrices of the inputs' values, in an arbitrary unit."""

    gram: Floats
    centred: Floats  # of the values less their mean over the inputs

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Geometry":
        """`values` has a row for each input."""
        rows = values.reshape(len(values), -1)
        rows = rows / (max(rows.max(), -rows.min()) or 1)  # so that no square leaves float32
        # Inputs that have all but merged differ in their last digits, which a subtraction keeps.
        first = rows[0].copy()
        rows -= first
        offsets, along = (rows @ rows.T).astype(np.float64), (rows @ first).astype(np.float64)
        means = offsets.mean(axis=0)
        centred = offsets - means - means[:, None] + means.mean()
        return cls(offsets + along + along[:, None] + float(first @ first), centred)

    def cosines(self) -> Floats:
        """Of each pair of different inputs. Two that are both zero count as alike."""
        lengths = np.sqrt(self.gram.diagonal().clip(min=0))
        cosines = ratio(self.gram, np.outer(lengths, lengths)) + np.outer(
            lengths == 0, lengths == 0
        )
        pairs: Floats = cosines[~np.eye(len(cosines), dtype=bool)].clip(-1, 1)
        return pairs

    def variation(self) -> float:
        """The share of the mean square that differs between inputs."""
        return float(np.trace(self.centred) / (np.trace(self.gram) or 1))

    def dimension(self) -> float:
        """(Σλ)² / Σλ² over the eigenvalues of the inputs' covariance (Gao et al. 2017)."""
        return float(np.trace(self.centred) ** 2 / (np.vdot(self.centred, self.centred) or 1))

    def cka(self, other: "Geometry") -> float:
        """Linear centred kernel alignment, HSIC(K, L) / √(HSIC(K, K)·HSIC(L, L)).

        (Kornblith et al. 2019.) HSIC is the unbiased estimator of Song et al. 2012: the usual one
        reads near 1 for any two wide layers, however unrelated.
        """
        if len(self.gram) < 4:
            return np.nan
        own, others = _u_centred(self.centred), _u_centred(other.centred)
        return float(np.vdot(own, others) / (np.linalg.norm(own) * np.linalg.norm(others) or 1))


def _u_centred(gram: Floats) -> Floats:
    """With a zero diagonal, and rows and columns that add up to zero without it."""
    count, off_diagonal = len(gram), gram.copy()
    np.fill_diagonal(off_diagonal, 0)
    sums = off_diagonal.sum(axis=0) / (count - 2)
    off_diagonal += sums.sum() / (count - 1) - sums - sums[:, None]
    np.fill_diagonal(off_diagonal, 0)
    return off_diagonal


def token_cosine(values: NDArray[Any]) -> float:
    """The mean cosine between two tokens of one input. `values` is (inputs, tokens, features)."""
    tokens = values / (abs(values).max() or 1)
    lengths = np.linalg.norm(tokens, axis=2, keepdims=True)
    sums = (tokens / np.where(lengths > 0, lengths, 1)).sum(axis=1, dtype=np.float64)
    count = values.shape[1]
    pairs = (sums**2).sum(axis=1) - (lengths > 0).sum(axis=(1, 2))
    return min(float(pairs.mean() / np.float64(count * (count - 1))), 1.0)
