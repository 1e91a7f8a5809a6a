"""Checks of one network at several rates repeat most of each other's work. This does it once.

A check is deterministic, so no result changes. Only the first check's time means anything.
"""

import contextlib
import copy
from collections.abc import Iterator
from unittest.mock import patch

from critlab.models.model import OwnModel
from critlab.models.torch.rehearsal import TorchRehearsal
from critlab.runs.check import user_model


@contextlib.contextmanager
def reusing_work() -> Iterator[None]:
    """For one network and one kind of optimiser."""
    real_trial, real_tune = TorchRehearsal.trial, user_model.tune_model
    steps, repairs, readings = {}, [], []

    @contextlib.contextmanager
    def trial(rehearsal, mixes=False):
        which = (rehearsal._start is rehearsal._weights, rehearsal._mend, mixes)
        rates, taken, real = [], [], []

        def take_step(lr):
            rates.append(lr)
            if (key := (*which, *rates)) not in steps:
                if not real:
                    real.append(stack.enter_context(real_trial(rehearsal, mixes)))
                taken.extend([real[0](rate) for rate in rates[len(taken) :]])
                steps[key] = taken[-1], set(rehearsal._unreached)
            losses, unreached = steps[key]
            rehearsal._unreached &= unreached
            return losses

        with contextlib.ExitStack() as stack:
            yield take_step

    def tune_model(own):
        if not repairs:
            repairs.extend([real_tune(own), copy.deepcopy(own.original.state_dict())])
        own.original.load_state_dict(repairs[1])
        return repairs[0]

    class ReadOnce(OwnModel):
        def snapshot(self, maps=True, spectrum=True):
            if self.choices.probe_inputs != user_model.FOR_READING["probe_inputs"]:
                return super().snapshot(maps, spectrum)
            if not readings:
                readings.append(super().snapshot(maps, spectrum))
            return copy.deepcopy(readings[0])

    with (
        patch.object(TorchRehearsal, "trial", trial),
        patch.multiple(user_model, tune_model=tune_model, OwnModel=ReadOnce),
    ):
        yield
