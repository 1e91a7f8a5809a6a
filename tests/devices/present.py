"""The devices that tests can run on here."""

from critlab.core import devices
from critlab.core.devices.gpu.discover import usable_gpus
from tests.devices.gpu import mock


def device_names():
    if mock.ACTIVE:
        return ["mock"]
    return ["cpu", "gpu"] if usable_gpus() else ["cpu"]


def make_device(name):
    return devices.open_device("gpu" if name == "mock" else name)[0]
