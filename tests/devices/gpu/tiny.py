"""A run small enough for the mock. Tests share its shapes, and so its compiled kernels."""

from critlab.config.resolve import make_config
from critlab.runs.experiment import Experiment

# Two epochs are four steps, so that the full batch and the short one each run as a graph.
TINY = {
    "data": "noise",
    "grid": 4,
    "depth": 2,
    "channels": 3,
    "n_train": 20,
    "n_test": 4,
    "batch_size": 16,
    "epochs": 2,
    "probes": 2,
    "probe_inputs": 4,
}


def experiment(device, **options):
    return Experiment(make_config(TINY | options | {"device": device}))
