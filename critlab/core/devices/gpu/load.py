"""How busy a GPU is, from nvidia-ml-py. Asking takes none of its memory."""

import functools
import importlib
import os
from typing import Any, NamedTuple


class GpuLoad(NamedTuple):
    percent: int
    used_bytes: int
    total_bytes: int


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
    nvml = _library()
    if nvml is None:
        return None
    try:
        card = _card_of(nvml, pid) or _card_at(nvml, index)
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
    """NVML ignores CUDA_VISIBLE_DEVICES, whose entries are numbers or UUIDs."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return nvml.nvmlDeviceGetHandleByIndex(index)
    entries = [entry.strip() for entry in visible.split(",")]
    if index >= len(entries):
        return None
    if entries[index].isdecimal():
        return nvml.nvmlDeviceGetHandleByIndex(int(entries[index]))
    return nvml.nvmlDeviceGetHandleByUUID(entries[index])
