"""The learning rate: what a network's depth allows, and what each step gets."""

import math

from critlab.config.schema import Config

USUAL_RATES = {"adam": 1e-3, "momentum": 1e-2, "sgd": 1e-1}

# In an isometry every layer's step moves the output the same way, so the steps add up. One of
# Adam's changes a layer by about the rate times its fan-in, and one of SGD's by the rate.
_ADAM_STEP = 0.8
_SGD_STEPS = {"momentum": 0.03, "sgd": 0.1}


def rate_at(config: Config, step: int, total_steps: int) -> float:
    """The rate of a step, counted from 0. A cosine reaches 0 as the last step ends."""
    if step < config.warmup:
        return config.lr * ((step + 1) / config.warmup)
    if config.schedule == "constant":
        return config.lr
    if step >= total_steps:
        return 0.0
    # Half of 1 + cos, in a form that keeps its digits near the end.
    left = (total_steps - step) / (total_steps - config.warmup)
    return config.lr * math.sin(math.pi / 2 * left) ** 2


def default_rate(config: Config) -> float:
    """What a run gets without --lr."""
    if config.init != "isometric" or config.model or config.arch == "lenet":
        return Config.lr
    fan_in = config.channels * config.kernel**2 if config.arch == "conv" else config.width
    return rate_for_depth(config.optimizer, [fan_in] * config.depth)


def rate_for_depth(optimizer: str, fan_ins: list[int], most: float | None = None) -> float:
    """For a signal that passes layers with these fan-ins. It has one significant digit."""
    if optimizer == "adam":
        limit = _ADAM_STEP / max(1, sum(fan_ins))
    else:
        limit = _SGD_STEPS[optimizer] / max(1, len(fan_ins))
    return float(f"{min(most or USUAL_RATES[optimizer], limit):.1g}")
