"""What whole runs take of the mock's card. With no kernel run, they can be large."""

import gc
from unittest.mock import patch

import cupy
import numpy as np

from critlab.config import make_config
from critlab.core.devices.gpu.runtime import Runtime
from critlab.core.nn.gpu_footprint import footprint
from critlab.runs.experiment import Experiment
from tests.devices.gpu.mock.machine import machine


def drawn(count, seed):
    """Runs of random shapes and options."""
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    for _ in range(count):
        depth = {"depth": pick(1, 2, 6, 25), "residual": pick(0, 0, 0.5)}
        yield {
            "data": "noise",
            "grid": pick(12, 20, 32),
            "n_train": pick(100, 1100),
            "n_test": (tests := pick(30, 300, 3000)),
            "probe_inputs": min(tests, pick(8, 100, 256, 1000)),
            "probes": pick(2, 48, 200),
            "batch_size": pick(8, 128, 500),
            "epochs": pick(0, 2, 2),
            "norm": pick("layer", "none"),
            "fan": pick(False, False, True),
            "init": pick("gaussian", "gaussian", "critical"),
            **pick(
                {"channels": pick(3, 10, 40), "kernel": pick(1, 3, 5), **depth},
                {"channels": pick(6, 24, 96), **depth},
                {"arch": "mlp", "width": pick(20, 300, 1200), **depth},
                {"arch": "lenet"},
            ),
        }


def whole_run(options):
    """Both graphs, with a snapshot before and after."""
    run = Experiment(make_config(options | {"device": "gpu"}))
    run.describe()
    run.snapshot(maps=True)
    for epoch in (1, 2) if run.total_steps else ():
        run.train(1)
        run.trainer.go_to(epoch * run.steps_per_epoch - 1)
        run.train(1)
    run.snapshot(maps=True)
    return run


def estimate_and_peaks(options):
    """In bytes: the estimate, the most that the card gives, and the most in graphs and arrays.

    A run reserves its estimate, so only the last can show that the estimate is too high.
    """
    pool, in_use, empty = cupy.get_default_memory_pool(), [], Runtime.empty

    def noting(*arguments):
        array = empty(*arguments)
        in_use.append(pool.used_bytes())
        return array

    empty_card()
    with patch.object(Runtime, "empty", noting):
        run = whole_run(options)
    graphs = machine.memory.used[0] - pool.total_bytes()
    estimate = footprint(run.device, run.network, run.data).size
    return estimate, machine.memory.peak, graphs + max(in_use)


def empty_card():
    """Drop what is garbage, start the peak afresh, and return the bytes that are left."""
    gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()
    machine.memory.peak = machine.memory.used[0]
    return machine.memory.used[0]
