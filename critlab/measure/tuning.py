"""How many inputs and probes measure a gain well enough to tune by it."""

import math

from critlab.measure.subject import Outline

_FEWEST_INPUTS, _MOST_INPUTS, _MOST_PAIRS = 32, 128, 512
_SAMPLING_ERROR = 0.02


def tuning_sample(outline: Outline, available: int) -> tuple[int, int]:
    """The inputs, and the probes for each. The probing options never change them.

    They are few where many directions survive, since one probe then averages over them all.
    """
    skips = set(outline.structure.skips)
    losses = ((0.5 if i in skips else 2) / layer.n_out for i, layer in enumerate(outline.layers))
    per_direction = 1 / outline.n_input + sum(losses)
    pairs = min(math.ceil(2 * per_direction / _SAMPLING_ERROR**2), _MOST_PAIRS)
    inputs = min(available, _MOST_INPUTS, max(_FEWEST_INPUTS, pairs))
    return inputs, math.ceil(pairs / inputs)
