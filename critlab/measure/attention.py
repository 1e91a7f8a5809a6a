"""How sharp attention is. Logits have the keys along their last axis, and any mask added."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_MASKED_BELOW = -5e3  # masks add -1e4 or less


def largest_logit(logits: NDArray[Any]) -> float:
    """Growth of this comes before a transformer diverges (Wortsman et al. 2023)."""
    return float(np.maximum(logits.max(), 0))


def entropy(logits: NDArray[Any]) -> float:
    """-Σ p·ln p over ln of the keys in sight, averaged over the queries that have a choice.

    It is 1 where attention is even, and 0 where it picks one key (Zhai et al. 2023).
    """
    in_sight = (logits > _MASKED_BELOW).sum(axis=-1)
    if not (choosing := in_sight > 1).any():
        return np.nan
    rows = logits[choosing]
    shifted = np.maximum(rows - rows.max(axis=1, keepdims=True), -80)
    weights = np.exp(shifted)
    total = weights.sum(axis=1)
    entropies = np.log(total) - (weights * shifted).sum(axis=1) / total
    return float(np.mean(entropies / np.log(in_sight[choosing])))
