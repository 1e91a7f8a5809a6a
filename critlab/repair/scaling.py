"""A critical start: each layer's weight scale, so that the measured gain stays 1.

Setting each layer's own chi to 1 is not enough, because layers are not independent: the gain of a
padded convolutional stack would still grow. So every layer is tuned to the gain from the input.
All the layers that one trial measures are tuned together, so more depth takes no more passes.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from critlab.diagnose.verdict import phase_of
from critlab.formatting import listed
from critlab.measure.rademacher import Rademacher
from critlab.measure.subject import Rescalable, Trial
from critlab.measure.tuning import tuning_sample
from critlab.repair.search import Search, advance, ln

_PROBE_STREAM = 4
# On ln(gain). The moves of one layer are noise to later ones, so the more of them are tuned
# together, and the longer that takes, the looser the tolerance.
_TOLERANCE_BY_LAYER, _FIRST_TOLERANCE, _EASING, _LOOSEST = 0.002, 0.01, 1.25, 0.1
_NOISY_GAIN = 1e4  # past it, a small disturbance changes any layer's own gain
_NO_CHANGE, _PLAIN_CHANGE = 0.01, 0.7  # in logarithms, when a scale is made 4 times as large
# With full skips the gain can only grow; the branches share this much growth between them.
_GROWTH_OVER_SKIPS = 2.0

# From scales by layer, to what enters each layer of a stage and the one after them.
Measure = Callable[[dict[int, float]], dict[int, Trial]]


class Tuning(NamedTuple):
    scales: list[float]  # for each layer
    notes: list[str]  # what was done, and where scale could not help


def start_critically(subject: Rescalable, seed: int) -> Tuning:
    """Rescale the weights in place."""
    outline, probes, rescalable = subject.outline, _probes(subject, seed), set(subject.rescalable)
    layers, skips = outline.layers, set(outline.structure.skips)
    bypassed = skips.union(subject.compound)
    relative = (outline.structure.normalised_layers or 0) if outline.normalised else 0
    growth, q_input = _GROWTH_OVER_SKIPS ** (1 / len(rescalable)), subject.q_input(probes.inputs)
    scales, entering = [1.0] * len(layers), {0: Trial(1.0, q_input)}

    def rescale(wanted: dict[int, float]) -> None:
        for layer, scale in wanted.items():
            if scales[layer] != scale:
                scales[layer] = scale
                subject.rescale(layer, scale)

    def measure(stage: range, wanted: dict[int, float]) -> dict[int, Trial]:
        rescale(wanted)
        with np.errstate(all="ignore"):
            trials = subject.trial(stage, probes)
        return dict(enumerate([entering[stage.start], *trials], stage.start))

    shrunk, immune, short = (list[str]() for _ in range(3))
    for stage in subject.stages:
        measured = partial(measure, stage)
        unscaled = {layer: 1.0 for layer in stage if layer in rescalable}
        alone = _skips_alone(measured, [layer for layer in unscaled if layer in bypassed], skips)
        trials = measured(unscaled)
        ignoring = _immune(measured, [layer for layer in unscaled if layer not in alone], trials)
        searches = {
            layer: Search(
                unit=q_input if layer < relative else None,
                skip=alone.get(layer, 0.0),
                growth=growth if alone.get(layer, 0.0) >= 0.99 else None,
            )
            for layer in unscaled
            if layer not in ignoring
        }
        wanted, tolerance = unscaled, _FIRST_TOLERANCE
        loosest = min(_TOLERANCE_BY_LAYER * len(searches), _LOOSEST)
        while advance(searches, trials, min(tolerance, loosest)):
            wanted = unscaled | {layer: math.exp(search.at) for layer, search in searches.items()}
            trials, tolerance = measured(wanted), tolerance * _EASING
        rescale(wanted)
        entering |= trials
        immune += [layers[layer].name for layer in ignoring]
        for layer, search in searches.items():
            if search.growth or search.short:
                (shrunk if search.growth else short).append(layers[layer].name)

    net_gain, q = entering[subject.rescalable[-1] + 1]
    if outline.normalised and q:
        net_gain *= q_input / (q if subject.rescalable[-1] < relative else 1.0)
    notes = _notes(net_gain, len(rescalable), shrunk, immune, short)
    if dead := [layer.name for i, layer in enumerate(layers) if not entering[i + 1].gain]:
        notes.insert(0, f"Nothing passes {dead[0]}, at any scale of its weights.")
    if fixed := [layer.name for i, layer in enumerate(layers) if i not in rescalable]:
        notes.insert(0, f"Not tuned, having no stored weights of their own: {listed(fixed)}.")
    return Tuning([float(f"{scale:.5g}") for scale in scales], notes)


def is_critical_past_input_stage(subject: Rescalable, seed: int) -> bool:
    """Whether the gain is large only by a first layer that is meant so, as a SIREN's is."""
    if not subject.outline.structure.input_stage or len(subject.rescalable) == 1:
        return False
    probes = _probes(subject, seed)
    with np.errstate(all="ignore"):
        trials = [each for stage in subject.stages for each in subject.trial(stage, probes)]
    first, last = (trials[subject.rescalable[end]] for end in (0, -1))
    steep = first.q < 1 and phase_of(first.gain) == "chaotic"
    return steep and phase_of(last.gain / first.gain) == "critical"


def _probes(subject: Rescalable, seed: int) -> Rademacher:
    inputs, count = tuning_sample(subject.outline, subject.budget.inputs)
    return Rademacher(lambda pack: [seed, _PROBE_STREAM, pack], range(inputs), count)


def _skips_alone(measure: Measure, layers: list[int], certain: set[int]) -> dict[int, float]:
    """Each one's own gain with no branch. Past an overflow it is taken to be the one before's."""
    trials = measure(dict.fromkeys(layers, 0.0)) if layers else {}
    if plain := [layer for layer in layers if layer not in certain and not trials[layer + 1].gain]:
        layers = [layer for layer in layers if layer not in plain]
        trials = measure(dict.fromkeys(layers, 0.0) | dict.fromkeys(plain, 1.0))
    gains, gain = {}, 1.0
    for layer in layers:
        if math.isfinite(own := ln(trials[layer + 1].gain) - ln(trials[layer].gain)):
            gain = math.exp(own)
        gains[layer] = gain
    return gains


def _immune(measure: Measure, layers: list[int], unscaled: dict[int, Trial]) -> list[int]:
    """The layers whose q, and whose own gain relative to the signal, ignore their scale.

    Those that plainly do not are put back, since they disturb the rest. The rest are judged by
    their first few, since a chaotic network makes noise of the least disturbance.
    """

    def marks(trials: dict[int, Trial], layer: int) -> tuple[float, float]:
        before, after = trials[layer], trials[layer + 1]
        return ln(after.q), ln(after.gain) - ln(after.q) - ln(before.gain) + ln(before.q)

    def quiet(scaled: list[int]) -> dict[int, tuple[float, float]]:
        """The change in q and in all, where it is not plain. Past an overflow it is not finite."""
        trials = measure(dict.fromkeys(layers, 1.0) | dict.fromkeys(scaled, 4.0))
        changes, noisy = {}, False
        for layer in scaled:
            now, then = marks(trials, layer), marks(unscaled, layer)
            in_q, in_all = abs(now[0] - then[0]), math.dist(now, then)
            noisy |= unscaled[layer].gain > _NOISY_GAIN
            if not _PLAIN_CHANGE < (in_q if noisy else in_all) < math.inf:
                changes[layer] = in_q, in_all
        return changes

    changes = quiet(layers) if layers else {}
    if 0 < len(changes) < len(layers):
        changes = quiet(list(changes))
    known = [layer for layer, (in_q, _) in changes.items() if math.isfinite(in_q)]
    unchanged = [changes[layer][1] < _NO_CHANGE for layer in known[:5]]
    return known if 2 * sum(unchanged) > len(unchanged) else []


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
