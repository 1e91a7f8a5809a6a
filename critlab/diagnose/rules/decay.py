"""A weight decay that outweighs the gradient."""

from critlab.config.rates import USUAL_RATES
from critlab.diagnose.remedies import (
    rerun,
    run_config,
)
from critlab.diagnose.rules.rule import NO_SIGNAL, Hit, Reading, rule
from critlab.diagnose.rules.stall import stalled
from critlab.diagnose.rules.training import rate_too_high
from critlab.formatting import number, option_value
from critlab.session.measures import largest

# The share of the weights that a decay would take in one step at the optimiser's usual rate.
_HEAVY_DECAY, _USUAL_DECAY = 1e-2, 1e-4
_SHRUNK = 10  # times


@rule(
    "The weight decay is too high",
    explains=("rate_too_high", *rate_too_high.explains),
    forecast=False,
    light=True,
)
def decay_too_high(reading: Reading) -> Hit | None:
    """A heavy decay has wiped out the weights, and training has failed.

    Limits: A `--weight-decay` from 10 for Adam, 1 for momentum or 0.1 for SGD, and weights at a
    tenth of their start.
    """
    session, now = reading.session, reading.now
    config = run_config(session) if session.config.get("weight_decay") else None
    # Any decay shrinks the weights of a network that has died of something else.
    if not config or config.weight_decay * USUAL_RATES[config.optimizer] < _HEAVY_DECAY:
        return None
    size, first = largest(now.weight), largest(reading.start.now.weight)
    evidence = f"A decay of {option_value(config.weight_decay)}"
    if config.lr * config.weight_decay > 2:
        evidence += " takes more than twice the weights off them in a step, which makes them grow."
    elif size is not None and first and size < first / _SHRUNK:
        evidence += f" has left the weights {number(size / first, 2)} of their size."
    else:
        return None
    if not (symptom := rate_too_high.hit(reading) or stalled.hit(reading)):
        return None
    decay = float(f"{_USUAL_DECAY / USUAL_RATES[config.optimizer]:.1g}")
    return Hit(
        symptom.severity,
        None,
        evidence,
        lambda: rerun(session, "Lower the weight decay.", weight_decay=decay),
        ("rate_too_high", "rate_too_low", "inputs_scatter", *NO_SIGNAL),
        in_training=True,
    )
