"""Find a GPU and open it, or say why not. Heavy imports wait until there is one to use."""

import importlib
import os
from importlib import metadata

from critlab.core.devices.gpu.driver import Card, Driver, card_is_fitted, find_driver
from critlab.core.devices.interface import Device
from critlab.errors import InputError

# Each distribution of CuPy, and the CUDA that it is built for. Conda's name does not say.
CUPY_PACKAGES = {"cupy-cuda11x": 11, "cupy-cuda12x": 12, "cupy-cuda13x": 13, "cupy": None}
_OLDEST_CARD = {12: (5, 0), 13: (7, 5)}
_OLDEST_DRIVER = 525
_DRIVER_MISMATCH = 803


class GpuUnusable(InputError):
    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}."


class NoGpu(GpuUnusable):
    """The machine has no NVIDIA GPU, so using the CPU needs no explanation."""


def open_gpu(index: int = 0) -> Device:
    """A GPU whose kernels have given the CPU's results on this kind of card and driver."""
    driver = find_driver()
    card = usable_card(driver, index)
    try:
        cupy = importlib.import_module("cupy")
        from critlab.core.devices.gpu.device import GpuDevice
        from critlab.core.devices.gpu.runtime import Runtime
        from critlab.core.devices.gpu.selfcheck import check_once

        device = GpuDevice(Runtime(cupy, index))
        wrong = check_once(device, setting=repr((card, driver and driver.cuda, cupy.__version__)))
    except Exception as error:  # CuPy, numba-cuda and the driver share no class of error
        cause = error.__cause__ or error
        detail = " ".join(f"{type(cause).__name__}: {cause}".split())[:300]
        raise GpuUnusable(
            f"{card.name} failed to start ({detail})",
            "Check with nvidia-smi that it has free memory, and its libraries with critlab doctor",
        ) from error
    if wrong:
        raise GpuUnusable(
            f"{card.name} gives other results than the CPU for {', '.join(wrong)}",
            "Use --device cpu, and report this with the output of critlab doctor",
        )
    return device


def usable_gpus() -> int:
    """How many GPUs, counted from gpu:0, have the driver and the packages that they need."""
    driver, count = find_driver(), 0
    try:
        while True:
            usable_card(driver, count)
            count += 1
    except GpuUnusable:
        return count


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
    install = f"pip install 'critlab[cuda{newest}]'"
    cupys = [name for name in CUPY_PACKAGES if installed_version(name)]
    if not cupys:
        raise GpuUnusable(f"{card.name} needs CuPy, which is not installed", f"Run {install}")
    reinstall = f"Run pip uninstall {' '.join(cupys)}, then {install}"
    if len(cupys) > 1:
        raise GpuUnusable(f"{' and '.join(cupys)} overwrite each other's files", reinstall)
    built_for = CUPY_PACKAGES[cupys[0]]
    if built_for is not None and not 12 <= built_for <= newest:
        raise GpuUnusable(
            f"{cupys[0]} is for CUDA {built_for}, but {card.name} with this driver needs CUDA "
            f"{newest}",
            reinstall,
        )
    install = f"pip install 'critlab[cuda{built_for or newest}]'"
    bindings = installed_version("cuda-bindings")
    if not (installed_version("numba-cuda") and bindings):
        raise GpuUnusable(f"{card.name} needs numba-cuda, which is not installed", f"Run {install}")
    compiles_for = _release(bindings)[0]
    if compiles_for > newest:
        raise GpuUnusable(
            f"numba-cuda is set up for CUDA {compiles_for}, but {card.name} with this driver "
            f"needs CUDA {newest}",
            f"Run {install}",
        )
    if _release(installed_version("numpy") or "0") >= (2, 5):
        raise GpuUnusable("numba-cuda cannot compile under NumPy 2.5 or later", f"Run {install}")


def _release(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".")[:2])
