"""The largest singular values of Jacobians that are too large to hold, from their products."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.measure.participation import participation
from critlab.measure.subject import Floats, Spectrum

TOP = 10
_STEPS = 48
_RANK_PROBES = 32
PASSES = 2 * _STEPS + _RANK_PROBES  # the products that one input takes

# From vectors shaped (count, inputs, values) to their products with each input's Jacobian.
Product = Callable[[NDArray[Any]], NDArray[Any]]


def top_spectrum(push: Product, pull: Product, shape: tuple[int, int, int], seed: int) -> Spectrum:
    """Of Jacobians shaped (inputs, outputs, input values), by Lanczos iteration on JᵀJ.

    Each value is a lower bound. The effective rank is the whole spectrum's, from sign probes.
    """
    inputs, n_output, n_input = shape
    if n_output < n_input:  # the vectors that are kept are those of the smaller side
        return top_spectrum(pull, push, (inputs, n_input, n_output), seed)
    random = np.random.default_rng(seed)
    squares = _ritz_values(push, pull, inputs, n_input, random)

    def probe() -> NDArray[Any]:
        signs = random.integers(0, 2, (1, inputs, n_output), dtype=np.int8) * 2 - 1
        return pull(signs)[0]  # type: ignore[no-any-return]

    responses = np.stack([probe() for _ in range(_RANK_PROBES)], axis=1, dtype=np.float64)
    ranks = [participation((rows @ rows.T)[None], n_input) for rows in responses]
    return Spectrum(np.sqrt(squares[:, :TOP]), np.array(ranks))


def _ritz_values(
    push: Product, pull: Product, inputs: int, size: int, random: np.random.Generator
) -> Floats:
    steps = min(_STEPS, size)
    basis = np.zeros((inputs, steps, size))
    projected = np.zeros((inputs, steps, steps))
    image = np.zeros((inputs, size))
    for step in range(steps):
        known = basis[:, : step + 1]
        # The trace of noise starts the iteration, and starts it again where values repeat.
        vector = _unit(image)[0] + 1e-6 * _unit(random.standard_normal(image.shape))[0]
        for _ in range(2):
            vector = _unit(vector - ((known @ vector[..., None]).mT @ known)[:, 0])[0]
        basis[:, step] = vector
        # Rescaled halfway, since s² may be past float32's range where s is not.
        halfway, length = _unit(push(vector[None])[0].astype(np.float64))
        image = pull(halfway[None])[0] * length
        projected[:, step, : step + 1] = (known @ image[..., None])[..., 0]
    finite = np.isfinite(projected).all(axis=(1, 2))
    squares = np.full((inputs, steps), np.nan)
    squares[finite] = np.linalg.eigvalsh(projected[finite], UPLO="L")[:, ::-1].clip(min=0)
    return squares


def _unit(rows: Floats) -> tuple[Floats, Floats]:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1), lengths
