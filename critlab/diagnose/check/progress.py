"""How far a trial has come: 0 is an answer that ignores the input, and 1 a loss of nothing."""

import math
from collections.abc import Sequence

from critlab.session.records import Trial

LEARNING = 0.15  # the progress at which a network has begun to learn
_FIRST_STEPS = 5  # show what the untrained network knows by luck, or through a skip
_SIGNIFICANT = 3.5  # standard errors
_LEAST_LEAD = 1e-4  # of the loss: far above rounding


def progress_of(losses: Sequence[float], baseline: Sequence[float]) -> float:
    """How far the later half of the losses is below the baseline's, on the same batches."""
    start, end = len(losses) // 2, len(losses)
    loss, base = sum(losses[start:]), sum(baseline[start:end])
    return (base - loss) / (max(abs(base), -loss) or 1)


def final_progress(trial: Trial) -> float:
    last = trial.progress[-1]
    return -math.inf if last is None else last


def uses_inputs(losses: Sequence[float], mixed: Sequence[float]) -> bool:
    """Whether outputs have come to fit their own targets better than other samples' targets.

    This permutation test sees learning long before the loss beats a constant's, as in a language
    model, and where there is little to learn.
    """
    start = len(losses) // 2
    if start < _FIRST_STEPS:
        return False
    leads = [(m - own) / (abs(m) + abs(own) or 1) for own, m in zip(losses, mixed, strict=True)]
    (before, doubt), (after, noise) = _mean(leads[:_FIRST_STEPS]), _mean(leads[start:])
    return after - max(before, 0) > max(_SIGNIFICANT * math.hypot(doubt, noise), _LEAST_LEAD)


def _mean(values: Sequence[float]) -> tuple[float, float]:
    """And its standard error."""
    mean, count = sum(values) / len(values), len(values)
    return mean, math.sqrt(sum((each - mean) ** 2 for each in values) / count / (count - 1))
