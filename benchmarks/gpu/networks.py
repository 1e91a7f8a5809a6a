"""The networks that the stages use."""

from dataclasses import replace
from typing import Any

from cases import NAMED, Case

from critlab.config import make_config
from critlab.runs.experiment import Experiment

_ON_NOISE = {"data": "noise", "n_train": 300, "n_test": 32, "probe_inputs": 32, "epochs": 2}
TINY = {"grid": 4, "depth": 2, "channels": 3, "batch_size": 16, "probes": 2, "probe_inputs": 4}
TINY |= {"data": "noise", "n_train": 20, "n_test": 4, "epochs": 2}


def named(tiny: bool) -> list[Case]:
    if not tiny:
        return NAMED
    return [replace(NAMED[0], shape=(4, 4, 1), options=TINY)]


def options_of(case: Case) -> dict[str, Any]:
    return _ON_NOISE | {"grid": case.shape[0]} | case.options


def experiment(case: Case, **options: Any) -> Experiment:
    return Experiment(make_config(options_of(case) | options | {"device": "gpu"}))
