"""The top of the spectrum of Jacobians that are too large to hold, from their products."""

from collections.abc import Callable

import numpy as np

from critlab.measure.participation import ratio
from critlab.measure.subject import Floats, Vectors

RANK_PROBES = 3

Product = Callable[[Vectors], Vectors]


class Lanczos:
    """For each input, a Krylov basis Q of A = JᵀJ, where `forward` is J and `back` its transpose.

    The eigenvalues of `projected`, Q·A·Qᵀ, bound the largest s² from below (Lanczos 1950, here with
    full reorthogonalisation).
    """

    def __init__(
        self, forward: Product, back: Product, shape: tuple[int, int, int], seed: int
    ) -> None:
        """`shape` is the basis's: (inputs, steps, values)."""
        self._forward, self._back, self._random = forward, back, np.random.default_rng(seed)
        inputs, steps, size = shape
        self.basis, lower = np.zeros(shape), np.zeros((inputs, steps, steps))
        self._image_squares, image = np.zeros(inputs), np.zeros((inputs, size))
        for step in range(steps):
            # The trace of noise starts the iteration, and starts it again where values repeat.
            vector = _unit(image)[0] + 1e-6 * _unit(self._random.standard_normal(image.shape))[0]
            for _ in range(2):
                vector = _unit(self._outside(vector, step))[0]
            self.basis[:, step], image = vector, self._apply(vector)
            lower[:, step, : step + 1] = (self.basis[:, : step + 1] @ image[..., None])[..., 0]
            self._image_squares += (image**2).sum(axis=1)
        self.projected: Floats = lower + np.tril(lower, -1).mT

    def effective_rank(self) -> Floats:
        """tr(A)² / tr(A²), by Hutch++ (Meyer et al. 2021).

        Both traces are exact on the basis. On the rest, for probes v that are orthogonal to it,
        they are E[vᵀAv] and E‖Av‖².
        """
        trace, squares = np.einsum("nii->n", self.projected).copy(), self._image_squares.copy()
        for _ in range(RANK_PROBES):
            probe = self._random.choice([-1.0, 1.0], self.basis[:, 0].shape)
            probe = self._outside(probe, self.basis.shape[1])
            image = self._apply(probe)
            trace += (probe * image).sum(axis=1) / RANK_PROBES
            squares += (image**2).sum(axis=1) / RANK_PROBES
        return ratio(trace**2, squares)

    def _apply(self, vectors: Floats) -> Floats:
        # Rescaled halfway, since s² may be past float32's range where s is not.
        halfway, length = _unit(self._forward(vectors[None])[0].astype(np.float64))
        image: Floats = self._back(halfway[None])[0] * length
        return image

    def _outside(self, vectors: Floats, steps: int) -> Floats:
        """Their part that is orthogonal to the first so many basis vectors."""
        known = self.basis[:, :steps]
        rest: Floats = vectors - ((known @ vectors[..., None]).mT @ known)[:, 0]
        return rest


def _unit(rows: Floats) -> tuple[Floats, Floats]:
    lengths = np.sqrt(np.einsum("ni,ni->n", rows, rows))[:, None]
    return rows / np.where(lengths > 0, lengths, 1), lengths
