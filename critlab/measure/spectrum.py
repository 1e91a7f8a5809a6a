"""Singular values of J = ∂output/∂input: all of them where J is small, and else the top."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from critlab.measure import lanczos
from critlab.measure.participation import participation, ratio
from critlab.measure.subject import Floats, Linearization, Outline, Vectors

TOP = 10
_RANK_PROBES = 32
LANCZOS_PASSES = 2 * lanczos.STEPS + _RANK_PROBES  # the products that one input takes
_MOST_JVPS = 4096  # for a dense Jacobian, where there is no vjp and so no other way
_LARGEST_DENSE = 2**25


class Spectrum(NamedTuple):
    """At each of some inputs."""

    values: Floats  # (inputs, count), largest first
    effective_rank: Floats  # (inputs,): (Σs²)² / Σs⁴ of the whole spectrum
    # For each input, a matrix with J's top singular values and right singular vectors.
    factor: Callable[[], Vectors]


def dense_passes(outline: Outline) -> int | None:
    """The products that give one whole Jacobian; None if they are too many or too large."""
    if outline.has_vjp:
        passes, most = min(outline.n_input, outline.n_output), LANCZOS_PASSES
    else:
        passes, most = outline.n_input, _MOST_JVPS
    fits = outline.n_input * outline.n_output <= _LARGEST_DENSE
    return passes if passes <= most and fits else None


def spectrum_notes(outline: Outline, inputs: int, of: int) -> list[str]:
    """What was left out, if the spectrum is taken at `inputs` of so many."""
    rank = min(outline.n_input, outline.n_output)
    if not inputs:
        return ["The Jacobian is too large for singular values by finite differences."]
    if rank > LANCZOS_PASSES or dense_passes(outline) is None:
        return [
            f"The singular values are the top {min(TOP, rank)} of {rank:,}, at {inputs} of the"
            " inputs; the effective rank is that of them all."
        ]
    return [f"The singular values are those at {inputs} of the inputs."] if inputs < of else []


def spectrum_at(linear: Linearization, outline: Outline, seed: int) -> Spectrum:
    """A Jacobian that is not finite gives NaN."""
    inputs, passes = len(linear.q_input), dense_passes(outline)
    if passes is None:
        return _top_spectrum(linear, outline, np.random.default_rng(seed))
    basis = np.broadcast_to(np.eye(passes, dtype=np.int8)[:, None], (passes, inputs, passes))
    if outline.has_vjp and passes == outline.n_output:
        jacobians = linear.vjp(basis).transpose(1, 0, 2)
    else:
        jacobians = linear.jvp(basis).transpose(1, 2, 0)
    rows = jacobians.astype(np.float64, order="C")
    # A float64 Gram matrix resolves s down to 1e-8 of the largest, past float32's own accuracy.
    squares = _eigenvalues(
        rows @ rows.mT if outline.n_output <= outline.n_input else rows.mT @ rows
    )
    rank = ratio(squares.sum(axis=1) ** 2, (squares**2).sum(axis=1))
    shown = TOP if squares.shape[1] > LANCZOS_PASSES else LANCZOS_PASSES
    return Spectrum(np.sqrt(squares[:, :shown]), rank, lambda: rows)


def _top_spectrum(linear: Linearization, outline: Outline, random: np.random.Generator) -> Spectrum:
    """The vectors that are kept are those of J's smaller side."""
    inputs, on_outputs = len(linear.q_input), outline.n_output < outline.n_input
    forward, back = (linear.vjp, linear.jvp) if on_outputs else (linear.jvp, linear.vjp)
    smaller, larger = sorted((outline.n_input, outline.n_output))
    basis, projected = lanczos.lanczos(forward, back, inputs, smaller, random)

    def probe() -> Vectors:
        return random.integers(0, 2, (1, inputs, larger), dtype=np.int8) * np.int8(2) - np.int8(1)

    products = np.stack([back(probe())[0] for _ in range(_RANK_PROBES)], axis=1, dtype=np.float64)

    def factor() -> Vectors:
        squares, rotation = np.linalg.eigh(projected)
        vectors = rotation[:, :, -TOP:].mT @ basis
        if on_outputs:
            return linear.vjp(vectors.swapaxes(0, 1)).swapaxes(0, 1)
        scaled: Vectors = np.sqrt(squares[:, -TOP:, None].clip(min=0)) * vectors
        return scaled

    values = np.sqrt(_eigenvalues(projected)[:, :TOP])
    return Spectrum(values, participation(products @ products.mT, smaller), factor)


def _eigenvalues(symmetric: Floats) -> Floats:
    finite = np.isfinite(symmetric).all(axis=(1, 2))
    values = np.full(symmetric.shape[:2], np.nan)
    values[finite] = np.linalg.eigvalsh(symmetric[finite])[:, ::-1].clip(min=0)
    return values
