"""The kernel interface and its two implementations."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from critlab.core.devices.interface import Device


def gpu_index(name: str) -> int | None:
    """The N of gpu:N."""
    index = name.partition(":")[2]
    return int(index) if index else None


def open_device(name: str) -> tuple["Device", list[str]]:
    """The device that `--device` names, and a note if `auto` passed over a GPU."""
    # Imported here so that a viewer can read a GPU's load without loading Numba.
    from critlab.core.devices.cpu.device import CpuDevice
    from critlab.core.devices.gpu.discover import GpuUnusable, NoGpu, open_gpu

    if name == "cpu":
        return CpuDevice(), []
    if name != "auto":
        return open_gpu(gpu_index(name)), []
    try:
        return open_gpu(), []
    except NoGpu:
        return CpuDevice(), []
    except GpuUnusable as problem:
        return CpuDevice(), [f"Running on the CPU. {problem}"]
