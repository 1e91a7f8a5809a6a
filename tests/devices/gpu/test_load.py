from types import SimpleNamespace

import pynvml
import pytest

from critlab.core.devices.gpu import load
from critlab.core.devices.gpu.load import GpuLoad, gpu_load

CARDS = [
    SimpleNamespace(uuid=f"GPU-{n}", pid=100 + n, gpu=10 * n, used=n, total=80) for n in range(3)
]


def fail(*arguments):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


@pytest.fixture(autouse=True)
def three_cards(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name, function in {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: len(CARDS),
        "nvmlDeviceGetHandleByIndex": CARDS.__getitem__,
        "nvmlDeviceGetHandleByUUID": lambda uuid: next(c for c in CARDS if c.uuid == uuid),
        "nvmlDeviceGetHandleByPciBusId": lambda bus: CARDS[int(bus)],
        "nvmlDeviceGetComputeRunningProcesses": lambda card: [card],
        "nvmlDeviceGetMemoryInfo": lambda card: card,
        "nvmlDeviceGetUtilizationRates": lambda card: card,
    }.items():
        monkeypatch.setattr(pynvml, name, function)
    load._library.cache_clear()
    yield
    load._library.cache_clear()


def test_the_card_that_the_process_uses_wins_over_the_index():
    assert gpu_load(102, 0) == GpuLoad(20, 2, 80)
    assert gpu_load(999, 1) == GpuLoad(10, 1, 80)


@pytest.mark.parametrize("visible", ["0, 2", "GPU-1,GPU-2"])
def test_the_index_counts_visible_cards(monkeypatch, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert gpu_load(None, 1) == GpuLoad(20, 2, 80)
    assert gpu_load(None, 2) is None


def test_a_card_is_found_by_its_bus_whatever_is_visible(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    assert load.load_on_bus("1") == GpuLoad(10, 1, 80)


@pytest.mark.parametrize("function", ["nvmlInit", "nvmlDeviceGetUtilizationRates"])
def test_a_load_that_cannot_be_read_is_unknown(monkeypatch, function):
    monkeypatch.setattr(pynvml, function, fail)
    assert gpu_load(100) is None
