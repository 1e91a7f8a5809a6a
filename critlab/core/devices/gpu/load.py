"""How busy a GPU is, from nvidia-ml-py. Asking takes none of its memory."""

import functools
import importlib
import os
from collections.abc import Callable
from typing import Any, NamedTuple


class GpuLoad(NamedTuple):
    percent: int
    used_bytes: int
    total_bytes: int

    @property
    def free_bytes(self) -> int:
        return self.total_bytes - self.used_bytes


@functools.cache
def _library() -> Any:
    try:
        nvml = importlib.import_module("pynvml")
    except ImportError:
        return None
    try:
        nvml.nvmlInit()
    except nvml.NVMLError:
        return None
    return nvml


def driver_release() -> str | None:
    """The driver's own version, such as 580.65.06."""
    nvml = _library()
    return str(nvml.nvmlSystemGetDriverVersion()) if nvml else None


def gpu_load(pid: int | None, index: int = 0) -> GpuLoad | None:
    """The load of the card that process `pid` uses, else of gpu:`index`. None if it is unknown."""
    return _load(lambda nvml: _card_of(nvml, pid) or _card_at(nvml, index))


def load_on_bus(bus: str) -> GpuLoad | None:
    return _load(lambda nvml: nvml.nvmlDeviceGetHandleByPciBusId(bus))


def _load(find_card: Callable[[Any], Any]) -> GpuLoad | None:
    nvml = _library()
    if nvml is None:
        return None
    try:
        card = find_card(nvml)
        if card is None:
            return None
        memory = nvml.nvmlDeviceGetMemoryInfo(card)
        return GpuLoad(nvml.nvmlDeviceGetUtilizationRates(card).gpu, memory.used, memory.total)
    except nvml.NVMLError:
        return None


def _card_of(nvml: Any, pid: int | None) -> Any:
    """Surer than an index, which another shell may count differently. Containers hide pids."""
    for number in range(nvml.nvmlDeviceGetCount()):
        card = nvml.nvmlDeviceGetHandleByIndex(number)
        if any(user.pid == pid for user in nvml.nvmlDeviceGetComputeRunningProcesses(card)):
            return card
    return None


def _card_at(nvml: Any, index: int) -> Any:
    entry = visible_name(index)
    if not entry:
        return None
    if entry.isdecimal():
        return nvml.nvmlDeviceGetHandleByIndex(int(entry))
    return nvml.nvmlDeviceGetHandleByUUID(entry)


def visible_name(index: int) -> str:
    """gpu:`index` as CUDA_VISIBLE_DEVICES names it: a number or a UUID. Empty if it is hidden."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return str(index)
    entries = visible.split(",")
    return entries[index].strip() if index < len(entries) else ""
