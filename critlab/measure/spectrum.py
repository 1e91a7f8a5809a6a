"""Singular values of J = ∂output/∂input: all of them where J is small, and else the top."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from critlab.measure.lanczos import RANK_PROBES, Lanczos
from critlab.measure.participation import ratio
from critlab.measure.subject import Budget, Floats, Linearization, Outline, Vectors

TOP = 10
FEWEST_PASSES, MOST_PASSES = 18, 128  # products at one input
_MOST_STEPS, _STEPS_PER_VALUE = 48, 3
_MOST_JVPS = 4096  # for a dense Jacobian, where there is no vjp and so no other way
_LARGEST_DENSE = 2**25


class Spectrum(NamedTuple):
    """At each of some inputs."""

    values: Floats  # (inputs, count), largest first
    effective_rank: Floats  # (inputs,): (Σs²)² / Σs⁴ of the whole spectrum
    # For each input, a matrix with J's top singular values and right singular vectors.
    factor: Callable[[], Vectors]
    is_dense: bool  # then that matrix is J itself


def dense_passes(outline: Outline, most: int) -> int | None:
    """The products that give one whole Jacobian; None if they are too many or too large."""
    passes = min(outline.n_input, outline.n_output)
    if not outline.has_vjp:
        passes, most = outline.n_input, _MOST_JVPS
    fits = outline.n_input * outline.n_output <= _LARGEST_DENSE
    return passes if passes <= most and fits else None


def _lanczos_steps(outline: Outline, passes: int) -> int:
    return min(passes // 2 - RANK_PROBES, _MOST_STEPS, outline.n_input, outline.n_output)


def _values_kept(outline: Outline, passes: int) -> int:
    rank = min(outline.n_input, outline.n_output)
    if dense_passes(outline, passes):
        return rank if rank <= MOST_PASSES else TOP
    return min(TOP, max(1, _lanczos_steps(outline, passes) // _STEPS_PER_VALUE))


def spectrum_notes(outline: Outline, budget: Budget) -> list[str]:
    """What was left out."""
    rank, inputs = min(outline.n_input, outline.n_output), budget.spectrum_inputs
    if not inputs:
        return ["The Jacobian is too large for singular values by finite differences."]
    if (kept := _values_kept(outline, budget.spectrum_passes)) < rank:
        return [
            f"The singular values are the top {kept} of {rank:,}, at {inputs} of the inputs; the"
            " effective rank is that of them all."
        ]
    if inputs < budget.inputs:
        return [f"The singular values are those at {inputs} of the inputs."]
    return []


def spectrum_at(linear: Linearization, outline: Outline, most: int, seed: int) -> Spectrum:
    """From at `most` so many products. A Jacobian that is not finite gives NaN."""
    inputs, passes = len(linear.q_input), dense_passes(outline, most)
    if passes is None:
        return _top_spectrum(linear, outline, most, seed)
    basis = np.broadcast_to(np.eye(passes, dtype=np.int8)[:, None], (passes, inputs, passes))
    if outline.has_vjp and passes == outline.n_output:
        jacobians = linear.vjp(basis).transpose(1, 0, 2)
    else:
        jacobians = linear.jvp(basis).transpose(1, 2, 0)
    rows = jacobians.astype(np.float64, order="C")
    # A float64 Gram matrix resolves s down to 1e-8 of the largest, past float32's own accuracy.
    wide = outline.n_output <= outline.n_input
    squares = _eigenvalues(rows @ rows.mT if wide else rows.mT @ rows)
    rank = ratio(squares.sum(axis=1) ** 2, (squares**2).sum(axis=1))
    values = np.sqrt(squares[:, : _values_kept(outline, most)])
    return Spectrum(values, rank, lambda: rows, is_dense=True)


def _top_spectrum(linear: Linearization, outline: Outline, passes: int, seed: int) -> Spectrum:
    """The vectors that are kept are those of J's smaller side."""
    on_outputs, kept = outline.n_output < outline.n_input, _values_kept(outline, passes)
    forward, back = (linear.vjp, linear.jvp) if on_outputs else (linear.jvp, linear.vjp)
    size = min(outline.n_input, outline.n_output)
    lanczos = Lanczos(
        forward, back, (len(linear.q_input), _lanczos_steps(outline, passes), size), seed
    )

    def factor() -> Vectors:
        squares, rotation = np.linalg.eigh(lanczos.projected)
        vectors = rotation[:, :, -kept:].mT @ lanczos.basis
        if on_outputs:
            return linear.vjp(vectors.swapaxes(0, 1)).swapaxes(0, 1)
        scaled: Vectors = np.sqrt(squares[:, -kept:, None].clip(min=0)) * vectors
        return scaled

    values = np.sqrt(_eigenvalues(lanczos.projected)[:, :kept])
    return Spectrum(values, lanczos.effective_rank(), factor, is_dense=False)


def _eigenvalues(symmetric: Floats) -> Floats:
    finite = np.isfinite(symmetric).all(axis=(1, 2))
    values = np.full(symmetric.shape[:2], np.nan)
    values[finite] = np.linalg.eigvalsh(symmetric[finite])[:, ::-1].clip(min=0)
    return values
