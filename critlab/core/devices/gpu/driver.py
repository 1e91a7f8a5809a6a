"""What NVIDIA's driver says of this machine. It is asked directly, as CuPy may be what is wrong."""

import ctypes
from dataclasses import dataclass
from pathlib import Path

_LIBRARY = "libcuda.so.1"
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
_CAPABILITY_ATTRIBUTES = (75, 76)  # major and minor
_STUB_LIBRARY, _NO_DEVICE = 34, 100


@dataclass(frozen=True)
class Card:
    name: str
    capability: tuple[int, int]


@dataclass(frozen=True)
class Driver:
    cuda: tuple[int, int]  # the newest CUDA that it runs
    cards: tuple[Card, ...]  # those that this process may use
    error: int = 0  # why it would not start, as a CUresult


def find_driver() -> Driver | None:
    """Makes no context, so it takes none of any GPU's memory."""
    try:
        library = ctypes.CDLL(_LIBRARY)
    except OSError:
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
    name = ctypes.create_string_buffer(256)
    library.cuDeviceGet(ctypes.byref(handle), index)
    library.cuDeviceGetName(name, len(name), handle)
    for part, attribute in zip((major, minor), _CAPABILITY_ATTRIBUTES, strict=True):
        library.cuDeviceGetAttribute(ctypes.byref(part), attribute, handle)
    return Card(name.value.decode(), (major.value, minor.value))


def card_is_fitted() -> bool:
    """Whether the PCI bus has an NVIDIA GPU, with or without a driver."""
    return any(
        vendor.read_text().startswith(_NVIDIA)
        and vendor.with_name("class").read_text().startswith(_DISPLAY_CLASS)
        for vendor in _PCI_DEVICES.glob("*/vendor")
    )
