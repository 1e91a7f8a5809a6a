"""What NVIDIA's driver says of this machine. It is asked directly, as CuPy may be what is wrong."""

import ctypes
from dataclasses import dataclass, field
from pathlib import Path

_LIBRARY = "libcuda.so.1"
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
_CAPABILITY_ATTRIBUTES = (75, 76)  # major and minor
_NOT_STARTED, _STUB_LIBRARY, _NO_DEVICE, _NO_CONTEXT = 3, 34, 100, 201


@dataclass(frozen=True)
class Card:
    name: str
    capability: tuple[int, int]
    bus: str = field(default="", repr=False)  # its PCI address, by which NVML knows it


@dataclass(frozen=True)
class Driver:
    cuda: tuple[int, int]  # the newest CUDA that it runs
    cards: tuple[Card, ...]  # those that this process may use
    error: int = 0  # why it would not start, as a CUresult


def _library() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(_LIBRARY)
    except OSError:
        return None


def find_driver() -> Driver | None:
    """Makes no context, so it takes none of any GPU's memory."""
    library = _library()
    if library is None:
        return None
    status = library.cuInit(0)
    if status == _STUB_LIBRARY:
        return None
    version, count = ctypes.c_int(), ctypes.c_int()
    library.cuDriverGetVersion(ctypes.byref(version))
    status = status or library.cuDeviceGetCount(ctypes.byref(count))
    return Driver(
        cuda=(version.value // 1000, version.value % 1000 // 10),
        cards=tuple(_card(library, index) for index in range(count.value)),
        error=0 if status == _NO_DEVICE else status,
    )


def _card(library: ctypes.CDLL, index: int) -> Card:
    handle, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name, bus = ctypes.create_string_buffer(256), ctypes.create_string_buffer(32)
    library.cuDeviceGet(ctypes.byref(handle), index)
    library.cuDeviceGetName(name, len(name), handle)
    library.cuDeviceGetPCIBusId(bus, len(bus), handle)
    for part, attribute in zip((major, minor), _CAPABILITY_ATTRIBUTES, strict=True):
        library.cuDeviceGetAttribute(ctypes.byref(part), attribute, handle)
    return Card(name.value.decode(), (major.value, minor.value), bus.value.decode())


def current_gpu() -> int | None:
    """The GPU on which this thread already works, through critlab, PyTorch or anything else."""
    library, index = _library(), ctypes.c_int()
    if library is None or library.cuCtxGetDevice(ctypes.byref(index)):
        return None
    return index.value


def gpu_has_failed() -> bool:
    """Whether an error such as an illegal address has ended this process's use of its GPU.

    Every later CUDA call then fails too, and only a new process can go on.
    """
    library = _library()
    fine = (0, _NOT_STARTED, _STUB_LIBRARY, _NO_DEVICE, _NO_CONTEXT)
    return library is not None and library.cuCtxSynchronize() not in fine


def card_is_fitted() -> bool:
    """Whether the PCI bus has an NVIDIA GPU, with or without a driver."""
    return any(
        vendor.read_text().startswith(_NVIDIA)
        and vendor.with_name("class").read_text().startswith(_DISPLAY_CLASS)
        for vendor in _PCI_DEVICES.glob("*/vendor")
    )
