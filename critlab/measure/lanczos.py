"""The top of the spectrum of Jacobians that are too large to hold, from their products."""

from collections.abc import Callable

import numpy as np

from critlab.measure.subject import Floats, Vectors

STEPS = 48

Product = Callable[[Vectors], Vectors]


def lanczos(
    forward: Product, back: Product, inputs: int, size: int, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """The Krylov basis Q of each input's JᵀJ, shaped (inputs, steps, size), and Q·JᵀJ·Qᵀ.

    `forward` is J and `back` its transpose. The projection's eigenvalues bound the largest s²
    from below. (Lanczos 1950, with full reorthogonalisation.)
    """
    steps = min(STEPS, size)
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
        halfway, length = _unit(forward(vector[None])[0].astype(np.float64))
        image = back(halfway[None])[0] * length
        projected[:, step, : step + 1] = (known @ image[..., None])[..., 0]
    return basis, projected + np.tril(projected, -1).mT


def _unit(rows: Floats) -> tuple[Floats, Floats]:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1), lengths
