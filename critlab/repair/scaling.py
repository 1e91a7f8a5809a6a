"""A critical start: each layer's weight scale in turn, so that the measured gain stays 1.

Setting each layer's own chi to 1 is not enough, because layers are not independent: the gain of a
padded convolutional stack would still grow. So every layer is tuned to the gain from the input.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from critlab.diagnose.verdict import phase_of
from critlab.formatting import listed
from critlab.measure.rademacher import PACK, Rademacher
from critlab.measure.subject import Rescalable, Trial

_INPUTS, _PAIRS = 128, 512  # fixed, so that the probing options never change the start
_PROBE_STREAM = 4
_TOLERANCE = 0.002  # on ln(gain)
_LONGEST_STEP, _FURTHEST = 3.0, 15.0  # on ln(scale)
_MOST_TRIALS = 30
# With full skips the gain can only grow; the branches share this much growth between them.
_GROWTH_OVER_SKIPS = 2.0


class Tuning(NamedTuple):
    scales: list[float]  # for each layer
    notes: list[str]  # what was done, and where scale could not help


def start_critically(subject: Rescalable, seed: int) -> Tuning:
    """Rescale the weights in place."""
    layers, q_input = subject.outline.layers, subject.q_input(_inputs(subject))
    measured = functools.partial(_trial, subject, seed)

    def net_gain(layer: int, trial: Trial) -> float:
        q = trial.q if layer < (subject.outline.structure.normalised_layers or 0) else 1.0
        return trial.gain * q_input / q if subject.outline.normalised and q else trial.gain

    scales = [1.0] * len(layers)
    shrunk, immune, short, dead = (list[str]() for _ in range(4))
    depth, reached = len(subject.rescalable), Trial(1.0, q_input)
    for index in subject.rescalable:
        trial = functools.cache(functools.partial(measured, index))
        skip_alone = trial(0.0).gain
        if skip_alone >= 0.99 * reached.gain > 0:
            scales[index] = _branch_scale(trial, _GROWTH_OVER_SKIPS ** (1 / depth))
            shrunk.append(layers[index].name)
        elif _same(trial(1.0), trial(4.0)):
            (immune if trial(1.0).gain else dead).append(layers[index].name)
        else:
            scales[index], solved = _solve(trial, functools.partial(net_gain, index))
            if not solved:
                short.append(layers[index].name)
        reached = trial(scales[index])
        subject.rescale(index, scales[index])

    notes = _notes(net_gain(subject.rescalable[-1], reached), depth, shrunk, immune, short)
    if dead:
        notes.insert(0, f"Nothing passes {dead[0]}, at any scale of its weights.")
    if fixed := [layer.name for i, layer in enumerate(layers) if i not in subject.rescalable]:
        notes.insert(0, f"Not tuned, having no stored weights of their own: {listed(fixed)}.")
    return Tuning([float(f"{scale:.5g}") for scale in scales], notes)


def is_critical_past_input_stage(subject: Rescalable, seed: int) -> bool:
    """Whether the gain is large only by a first layer that is meant so, as a SIREN's is."""
    first, last = (_trial(subject, seed, subject.rescalable[end], 1.0) for end in (0, -1))
    staged = subject.outline.structure.input_stage and len(subject.rescalable) > 1
    steep = first.q < 1 and phase_of(first.gain) == "chaotic"
    return staged and steep and phase_of(last.gain / first.gain) == "critical"


def _inputs(subject: Rescalable) -> range:
    return range(min(subject.budget.inputs, _INPUTS))


def _trial(subject: Rescalable, seed: int, layer: int, scale: float) -> Trial:
    inputs = _inputs(subject)
    count = _PAIRS // (PACK * math.ceil(len(inputs) / PACK))
    probes = Rademacher(lambda pack: [seed, _PROBE_STREAM, pack], inputs, count)
    subject.rescale(layer, scale)
    with np.errstate(all="ignore"):
        return subject.trial(layer, probes)


def _branch_scale(trial: Callable[[float], Trial], growth: float) -> float:
    """Solved on the branch's own share of the gain, which follows a power law."""
    skip_alone = trial(0.0).gain
    return _solve(trial, lambda found: (found.gain / skip_alone - 1) / (growth - 1))[0]


def _same(first: Trial, second: Trial) -> bool:
    return all(math.isclose(a, b, rel_tol=0.01) for a, b in zip(first, second, strict=True))


def _solve(trial: Callable[[float], Trial], ratio: Callable[[Trial], float]) -> tuple[float, bool]:
    """The scale at which a rising `ratio` is 1, or the mildest that gets closest."""
    misses: dict[float, float] = {}  # ln(ratio) by ln(scale)
    at = 0.0
    while abs(at) <= _FURTHEST and len(misses) < _MOST_TRIALS and at not in misses:
        value = ratio(trial(math.exp(at)))
        # NaN comes from an overflow, so it counts as too large.
        misses[at] = -math.inf if value <= 0 else math.log(value) if value < math.inf else math.inf
        if abs(misses[at]) < _TOLERANCE:
            return math.exp(at), True
        at = _next_guess(misses)
    best = min(map(abs, misses.values()))
    good = (at for at, miss in misses.items() if abs(miss) <= best + 5 * _TOLERANCE)
    return math.exp(min(good, key=abs)), best < 5 * _TOLERANCE


def _next_guess(misses: dict[float, float]) -> float:
    """A secant step, kept inside the bracket once there is one."""
    *earlier, (at, miss) = misses.items()
    slope = 2.0  # of a homogeneous layer
    if earlier and math.isfinite(rise := miss - earlier[-1][1]):
        slope = max(rise / (at - earlier[-1][0]), 1e-6)
    guess = at - min(max(miss / slope, -_LONGEST_STEP), _LONGEST_STEP)
    low = max((at for at, miss in misses.items() if miss < 0), default=-math.inf)
    high = min((at for at, miss in misses.items() if miss > 0), default=math.inf)
    return guess if low < guess < high else (low + high) / 2


def _notes(
    net_gain: float, depth: int, shrunk: list[str], immune: list[str], short: list[str]
) -> list[str]:
    def which(names: list[str]) -> str:
        if len(names) == depth > 1:
            return "any layer"
        return ", ".join(names) if len(names) <= 3 else f"{len(names)} layers from {names[0]} on"

    notes = []
    if shrunk:
        notes.append(
            f"Under a full skip no scale gives a gain of 1, so the {len(shrunk)} residual "
            f"branch{'es were' if len(shrunk) > 1 else ' was'} scaled to add little at this depth."
        )
    if immune:
        notes.append(
            f"Scale cannot move chi in {which(immune)}: a normalised block with no bias and no "
            "skip ignores the scale of its weights, so they were left as they were."
        )
    if short:
        notes.append(f"No scale brings the gain to 1 in {which(short)}; the nearest was taken.")
    if len(immune) == depth or not math.isfinite(net_gain) or phase_of(net_gain) != "critical":
        notes.append(f"The critical start made no repair: the net gain is {net_gain:.3g}.")
    return notes
