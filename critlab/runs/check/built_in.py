"""The check of a built-in network. Its copy is the network itself, which no run has yet."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from critlab.config import Config
from critlab.config.resolve import has_effect
from critlab.diagnose.check.forecast import RunLength
from critlab.diagnose.remedies import Remedy
from critlab.formatting import option_value
from critlab.measure.rehearsal import (
    Look,
    Losses,
    Mend,
    Rehearsal,
    Setup,
    TakeStep,
    Wiring,
    is_heavy_decay,
)
from critlab.runs.check.driver import Checker, Listener, Restart
from critlab.runs.check.search import LONGEST
from critlab.runs.experiment import Experiment
from critlab.runs.rates import refuse_unfinished_warm_up
from critlab.session.records import Session


def check_built_in(
    config: Config, steps: int, announce: Callable[[str], None], listener: Listener
) -> Session:
    experiment = Experiment(config, announce)
    refuse_unfinished_warm_up(config, experiment.total_steps)
    checker = Checker(steps, RunLength(experiment.total_steps), listener)
    announce("Reading the start")
    session, snapshot = experiment.describe(), experiment.snapshot()
    return checker.run(snapshot, session, CoreRehearsal(experiment, LONGEST * steps), _restart)


def _restart(rehearsal: Rehearsal, remedy: Remedy) -> Restart | None:
    assert isinstance(rehearsal, CoreRehearsal)
    if not remedy.config:
        return None
    old, new = rehearsal.config.to_dict(), remedy.config.to_dict()
    changed = (name for name in new if new[name] != old[name] and new[name] is not None)
    changed = (name for name in changed if name != "lr" and has_effect(name, remedy.config))
    flags = " ".join(f"--{name.replace('_', '-')} {option_value(new[name])}" for name in changed)
    return Restart(
        CoreRehearsal(Experiment(remedy.config), rehearsal.batches), f"with {flags}", remedy
    )


class CoreRehearsal:
    def __init__(self, experiment: Experiment, batches: int) -> None:
        assert experiment.trainer
        self._trainer, self.batches = experiment.trainer, batches
        self._experiment, self.config = experiment, experiment.config
        self._start = np.array(experiment.device.download(experiment.network.parameters.values))
        config = self.config
        # A warm-up counts if it is as long as that of a trial.
        warms_up = config.warmup >= batches // LONGEST
        adaptive = config.optimizer == "adam"
        decays = is_heavy_decay(config.weight_decay, adaptive)
        self.setup = Setup(config.lr, config.optimizer, adaptive, warms_up, decays)

    def look(self) -> Look:
        labels = []
        for step in range(self.batches):
            self._trainer.go_to(step)
            labels.append(self._trainer.next_labels())
        constant = None
        if self.config.is_regression:  # the labels are rows of targets, whose mean is 0
            labels = [self._experiment.data.y_train[rows] for rows in labels]
            constant = [float(np.square(each, dtype=np.float64).mean()) for each in labels]
        with self.trial() as take_step:
            return Look(loss=take_step(0.0).own, targets=labels, constant_losses=constant)

    def wiring(self) -> Wiring:
        return Wiring(list(self._experiment.network.parameters.by_name))

    @contextlib.contextmanager
    def trial(self, mixes: bool = False) -> Iterator[TakeStep]:
        experiment, trainer = self._experiment, self._trainer
        experiment.device.write(experiment.network.parameters.values, self._start)
        experiment.device.write(trainer.moments, np.zeros((2, self._start.size), np.float32))
        trainer.go_to(0)
        yield lambda lr: Losses(trainer.step_at(lr))

    def mended(self, mend: Mend) -> "CoreRehearsal | None":
        """Its loss and optimiser are critlab's own, so only the decay can be wrong."""
        if not mend.drop_decay:
            return None
        return CoreRehearsal(Experiment(replace(self.config, weight_decay=0.0)), self.batches)
