"""The check of the run that some options describe."""

from collections.abc import Callable

from critlab.config import Config
from critlab.errors import InputError
from critlab.runs.check.driver import Listener
from critlab.runs.check.search import trial_steps
from critlab.runs.trainee import require_torch
from critlab.session.records import Session


def check_run(
    config: Config, steps: int | None, announce: Callable[[str], None], listener: Listener
) -> Session:
    if config.data == "noise":
        raise InputError("Noise has no labels to learn: give --data to check against.")
    if not config.epochs:
        raise InputError("With --epochs 0 there is no training to check: give the run's epochs.")
    if not config.model:
        from critlab.runs.check.built_in import check_built_in

        return check_built_in(config, steps or trial_steps(config.batch_size), announce, listener)
    require_torch(announce)
    from critlab.runs.model.check import check_named_model

    return check_named_model(config, steps, announce, listener)
