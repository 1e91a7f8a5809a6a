"""Find a GPU and open it, or say why not. Heavy imports wait until there is one to use."""

import importlib
import os
from contextlib import suppress
from importlib import metadata
from typing import TYPE_CHECKING

from critlab.core.devices.gpu.driver import (
    Card,
    Driver,
    card_is_fitted,
    current_gpu,
    find_driver,
    gpu_has_failed,
)
from critlab.core.devices.gpu.load import GpuLoad, load_on_bus
from critlab.errors import InputError

if TYPE_CHECKING:
    from critlab.core.devices.gpu.device import GpuDevice

# Each distribution of CuPy, and the CUDA that it is built for. Conda's name does not say.
CUPY_PACKAGES = {"cupy-cuda11x": 11, "cupy-cuda12x": 12, "cupy-cuda13x": 13, "cupy": None}
# numba-cuda loads these in preference to CUDA 12's, and installing those does not remove them.
_CUDA_13_LIBRARIES = ("nvidia-nvvm", "nvidia-nvjitlink", "nvidia-cuda-nvrtc", "nvidia-cuda-runtime")
_OLDEST_CARD = {12: (5, 0), 13: (7, 5)}
_OLDEST_DRIVER = 525
_DRIVER_MISMATCH = 803
_TAKEN = (2, 46)  # CUDA's statuses for no memory left, and for a card in another's exclusive use
_ROOM_TO_START = 1 << 30  # a context alone takes up to half of this


class GpuUnusable(InputError):
    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}."


class NoGpu(GpuUnusable):
    """The machine has no NVIDIA GPU, so using the CPU needs no explanation."""


class GpuTaken(GpuUnusable):
    """Other programs hold this card, and the next may be free."""


def open_gpu(index: int | None = None) -> "GpuDevice":
    """A GPU whose kernels have given the CPU's results with this card, driver and compiler.

    With no `index` it is the one that this thread already uses, or else the least busy.
    """
    driver = find_driver()
    if gpu_has_failed():
        raise GpuUnusable(
            "An earlier CUDA error has ended this process's use of the GPU", "Start Python again"
        )
    if index is None:
        index = current_gpu()  # to open another would move the user's own CUDA work there too
    *preferred, last = [index] if index is not None else _idlest_first(driver) or [0]
    for candidate in preferred:
        with suppress(GpuTaken):
            return _open(driver, candidate)
    return _open(driver, last)


def _open(driver: Driver | None, index: int) -> "GpuDevice":
    card = usable_card(driver, index)
    try:
        cupy = importlib.import_module("cupy")
        from critlab.core.devices.gpu.compiler import compiler_versions
        from critlab.core.devices.gpu.device import GpuDevice
        from critlab.core.devices.gpu.runtime import Runtime
        from critlab.core.devices.gpu.selfcheck import check_once

        device = GpuDevice(Runtime(cupy, index))
        setting = (card, driver and driver.cuda, cupy.__version__, compiler_versions())
        wrong = check_once(device, repr(setting))
    except Exception as error:  # CuPy, numba-cuda and the driver share no class of error
        if isinstance(error, MemoryError) or getattr(error, "status", None) in _TAKEN:
            raise GpuTaken(
                f"{card.name} is full, or reserved by another program",
                "See with nvidia-smi what uses it",
            ) from error
        cause = error.__cause__ or error
        detail = " ".join(f"{type(cause).__name__}: {cause}".split())[:300]
        raise GpuUnusable(
            f"{card.name} failed to start ({detail})",
            "Check the card with nvidia-smi, and its libraries' versions with critlab doctor",
        ) from error
    if wrong:
        raise GpuUnusable(
            f"{card.name} gives other results than the CPU for {', '.join(wrong)}",
            "Use --device cpu, and report this with the output of critlab doctor",
        )
    return device


def usable_gpus() -> list[int]:
    """The GPUs that have the driver and the packages that they need, the least busy first."""
    return _idlest_first(find_driver())


def _idlest_first(driver: Driver | None) -> list[int]:
    buses = {}
    for index in range(len(driver.cards) if driver else 0):
        with suppress(GpuUnusable):
            buses[index] = usable_card(driver, index).bus
    return idlest_first(buses)


def idlest_first(buses: dict[int, str]) -> list[int]:
    """Full cards are left out, unless all are full. One whose load is unknown counts as idle."""
    known = {at: load_on_bus(bus) or GpuLoad(0, 0, _ROOM_TO_START) for at, bus in buses.items()}
    with_room = [index for index, load in known.items() if load.free_bytes >= _ROOM_TO_START]
    return sorted(with_room or known, key=lambda index: _busyness(known[index]))


def _busyness(load: GpuLoad) -> tuple[int, int]:
    """In coarse steps, and then by size, so that like cards that are idle keep CUDA's order."""
    percent = max(load.percent, 100 * load.used_bytes // load.total_bytes)
    return percent // 10, -(load.total_bytes >> 30)


def installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def usable_card(driver: Driver | None, index: int) -> Card:
    """Raises GpuUnusable for the first thing that must be mended."""
    if driver is not None and driver.error:
        remedy = "See what nvidia-smi says"
        if driver.error == _DRIVER_MISMATCH:
            remedy = "Its library and kernel module differ in version, so restart the machine"
        raise GpuUnusable(f"The NVIDIA driver does not start (CUDA error {driver.error})", remedy)
    if driver is None or not driver.cards:
        raise _why_no_card(driver)
    count = len(driver.cards)
    if index >= count:
        choice = "gpu:0" if count == 1 else f"gpu:0 to gpu:{count - 1}"
        raise GpuUnusable(f"There is no gpu:{index}", f"Use {choice}")
    card = driver.cards[index]
    if card.capability < _OLDEST_CARD[12]:
        raise GpuUnusable(f"{card.name} is too old for CUDA 12", "Use --device cpu")
    if driver.cuda[0] < 12:
        raise GpuUnusable(
            f"The NVIDIA driver is too old: it runs CUDA {driver.cuda[0]}, and critlab needs 12",
            f"Update it to version {_OLDEST_DRIVER} or later",
        )
    _check_packages(card, newest=13 if _runs_cuda_13(driver, card) else 12)
    return card


def _runs_cuda_13(driver: Driver, card: Card) -> bool:
    return driver.cuda[0] >= 13 and card.capability >= _OLDEST_CARD[13]


def _why_no_card(driver: Driver | None) -> GpuUnusable:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if driver is not None and visible is not None:
        state = f"{visible!r}" if visible else "empty"
        return GpuUnusable(
            f"CUDA_VISIBLE_DEVICES is {state}, which hides every GPU",
            "Unset it, or ask your scheduler for a GPU",
        )
    if card_is_fitted():
        return GpuUnusable(
            "There is an NVIDIA GPU, but no driver reaches it",
            f"Install driver {_OLDEST_DRIVER} or later, or start the container with --gpus all",
        )
    return NoGpu("This machine has no NVIDIA GPU", "Use --device cpu")


def _check_packages(card: Card, newest: int) -> None:
    """`newest` is the newest major version of CUDA that both driver and card can run."""
    cupys = [name for name in CUPY_PACKAGES if installed_version(name)]
    too_new = [name for name in _CUDA_13_LIBRARIES if newest < 13 and installed_version(name)]

    def remedy(cuda: int, *unwanted: str) -> str:
        install = f"pip install 'critlab[cuda{cuda}]'"
        names = " ".join([*unwanted, *too_new])
        return f"Run pip uninstall {names}, then {install}" if names else f"Run {install}"

    needs = f"but {card.name} with this driver needs CUDA {newest}"
    if not cupys:
        raise GpuUnusable(f"{card.name} needs CuPy, which is not installed", remedy(newest))
    if len(cupys) > 1:
        cause = f"{' and '.join(cupys)} overwrite each other's files"
        raise GpuUnusable(cause, remedy(newest, *cupys))
    built_for = CUPY_PACKAGES[cupys[0]] or newest
    if not 12 <= built_for <= newest:
        raise GpuUnusable(f"{cupys[0]} is for CUDA {built_for}, {needs}", remedy(newest, *cupys))
    bindings = installed_version("cuda-bindings")
    if not (installed_version("numba-cuda") and bindings):
        cause = f"{card.name} needs numba-cuda, which is not installed"
        raise GpuUnusable(cause, remedy(built_for))
    compiles_for = max(_release(bindings)[0], 13 if too_new else 0)
    if compiles_for > newest:
        raise GpuUnusable(f"numba-cuda is set up for CUDA {compiles_for}, {needs}", remedy(newest))
    if _release(installed_version("numpy") or "0") >= (2, 5):
        raise GpuUnusable("numba-cuda cannot compile under NumPy 2.5 or later", remedy(built_for))


def _release(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".")[:2])
