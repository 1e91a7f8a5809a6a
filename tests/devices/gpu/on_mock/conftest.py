import copy
import gc

import cupy
import pytest

from tests.devices.gpu.mock.machine import machine


@pytest.fixture(autouse=True)
def mock(gpu, monkeypatch):
    """The mock's state, with the self-check passed. What a test changes is put back."""
    monkeypatch.setattr(machine, "settings", copy.deepcopy(machine.settings))
    yield machine
    machine.fault, machine.settings.taken = None, []
    gpu.runtime.cupy.cuda.Device(0).use()


@pytest.fixture
def empty_card(mock):
    """Call it to drop what is garbage and start the peak afresh. It returns the bytes left."""

    def empty():
        gc.collect()
        cupy.get_default_memory_pool().free_all_blocks()
        mock.memory.peak = mock.memory.used[0]
        return mock.memory.used[0]

    empty()
    return empty
