"""The devices that tests can run on here."""

import os

from critlab.core import devices
from critlab.core.devices.gpu.discover import usable_gpus

SIMULATING = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


def device_names():
    if SIMULATING:
        return ["simulator"]
    return ["cpu", "gpu"] if usable_gpus() else ["cpu"]


def make_device(name):
    if name == "simulator":
        from tests.devices.gpu.simulator import simulated_gpu

        return simulated_gpu()
    return devices.open_device(name)[0]
