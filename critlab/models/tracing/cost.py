"""A traced pass's sizes, for the budget."""

import math
from collections.abc import Sequence

from critlab.models.cost import Cost
from critlab.models.tracing.dataflow import Step


def traced_cost(steps: Sequence[Step], rows: int, channel_axis: int) -> Cost:
    operations = [step for step in steps if step.kind]
    multiply_adds = parameters = 0
    for step in operations:
        if step.weights and len(step.shape) > 1:
            size = sum(math.prod(weight.shape) for weight in step.weights)
            units = step.shape[channel_axis if "conv" in step.kind else -1]
            multiply_adds += size * math.prod(step.shape) // max(1, units)
            parameters += size
    activations = sum(math.prod(step.shape) for step in operations)
    return Cost(multiply_adds // rows, max(1, activations // rows), len(operations), parameters)
