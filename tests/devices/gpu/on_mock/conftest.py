import copy
import gc

import pytest

from tests.devices.gpu.mock.machine import machine
from tests.devices.gpu.on_mock import sizing


@pytest.fixture(autouse=True, scope="session")
def quick_collections():
    """These tests collect garbage often, and each time would go through all that is imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def mock(gpu, monkeypatch):
    """The mock's state, with the self-check passed. What a test changes is put back."""
    monkeypatch.setattr(machine, "settings", copy.deepcopy(machine.settings))
    yield machine
    machine.fault, machine.settings.taken = None, []
    gpu.runtime.cupy.cuda.Device(0).use()


@pytest.fixture
def empty_card(mock):
    sizing.empty_card()
    return sizing.empty_card
