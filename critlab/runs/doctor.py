"""Which device a run would use and why, and whether it gives the CPU's results."""

import platform
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from critlab import __version__
from critlab.config.resolve import make_config
from critlab.core.devices import gpu_index, open_device
from critlab.core.devices.gpu import discover
from critlab.core.devices.gpu.driver import find_driver
from critlab.core.devices.gpu.load import driver_release, load_on_bus
from critlab.errors import describe_failure
from critlab.runs.experiment import Experiment

# The default stack, with so little data that two epochs are six steps, two of them short.
TRIAL = {"n_train": 300, "n_test": 256, "epochs": 2}
# Rounding alone gives about 1e-5, but 1e-3 if it puts one value on the other side of a ReLU's kink.
TOLERANCE = 1e-2
_MEASURES = (
    "loss",
    "chi",
    "gain",
    "q",
    "participation",
    "surviving",
    "singular_values",
    "variation",
    "gradient",
    "update",
)
_LIBRARIES = ("numpy", "numba", *discover.CUPY_PACKAGES, "numba-cuda", "cuda-bindings")

Results = dict[str, NDArray[np.float64]]
Say = Callable[[str, str], None]  # takes a heading and a line


def examine(device: str, say: Say) -> bool:
    """Report each finding as it is made. True if nothing needs mending."""
    say("critlab", f"{__version__} on Python {platform.python_version()}")
    versions = {name: discover.installed_version(name) for name in _LIBRARIES}
    say("Libraries", ", ".join(f"{name} {found}" for name, found in versions.items() if found))
    say("CPU", open_device("cpu")[0].description)
    if _describe_driver(say):
        _describe_compiler(say)

    chosen, healthy = "cpu", True
    if device == "cpu":
        say("Device", "cpu, as asked.")
    else:
        try:
            gpu = discover.open_gpu(gpu_index(device))
        except discover.GpuUnusable as problem:
            if device != "auto":
                say("Problem", str(problem))
                return False
            healthy = isinstance(problem, discover.NoGpu)
            if not healthy:
                say("Problem", str(problem))
            say("Device", f"cpu, as there is no {'NVIDIA' if healthy else 'usable'} GPU.")
        else:
            chosen = f"gpu:{gpu.index}"
            say("Device", f"{chosen}, {gpu.description}, {gpu.free_bytes() / 2**30:.1f} GiB free.")
    return _check(chosen, say) and healthy


def _describe_driver(say: Say) -> bool:
    driver = find_driver()
    if driver is None:
        say("Driver", "none from NVIDIA")
        return False
    release = f"{release}, " if (release := driver_release()) else ""
    say("Driver", f"{release}for CUDA up to {driver.cuda[0]}.{driver.cuda[1]}")
    for index, card in enumerate(driver.cards):
        line = "{}, compute capability {}.{}".format(card.name, *card.capability)
        if load := load_on_bus(card.bus):
            line += f", {load.percent}% busy, {load.free_bytes / 2**30:.1f} GiB free"
        say(f"gpu:{index}", line)
    return True


def _describe_compiler(say: Say) -> None:
    try:
        from critlab.core.devices.gpu.toolkit import versions

        say("Compiler", ", ".join(f"{name} {release}" for name, release in versions().items()))
    except Exception as error:  # cuda-bindings and its loader share no class of error
        say("Compiler", f"cannot be loaded ({describe_failure(error).splitlines()[0][:200]})")


def _check(device: str, say: Say) -> bool:
    say("Trial", "A few training steps and a snapshot. The first time, kernels must be compiled.")
    results, again = trial(TRIAL, device), trial(TRIAL, device)
    sound = all(np.isfinite(values).all() for values in results.values())
    sound &= all(np.array_equal(results[name], again[name]) for name in results)
    say("Repeats", "bit for bit" if sound else "FAILED: results vary or are not finite")
    if device != "cpu":
        gaps = differences(results, trial(TRIAL, "cpu"))
        for name, gap in gaps.items():
            verdict = "agrees with the CPU to" if gap <= TOLERANCE else "FAILED: off the CPU's by"
            say(name, f"{verdict} {gap:.0e}")
        sound &= all(gap <= TOLERANCE for gap in gaps.values())
    if not sound:
        avoid = "" if device == "cpu" else "Use --device cpu. "
        say("Problem", f"{device} cannot be trusted. {avoid}Please report this output.")
    return sound


def trial(options: Mapping[str, object], device: str) -> Results:
    """The loss at each step of a whole short run, and its last snapshot."""
    experiment = Experiment(make_config(options, {"device": device}), announce=lambda _: None)
    losses = experiment.train(experiment.total_steps)
    snapshot = experiment.snapshot(maps=False)
    measured = {"training": losses} | {name: getattr(snapshot, name) for name in _MEASURES}
    return {name: np.array(values, np.float64) for name, values in measured.items()}


def differences(found: Results, expected: Results) -> dict[str, float]:
    """Each measure's largest relative difference; NaN if a value is missing."""
    return {name: float(np.abs(found[name] / expected[name] - 1).max()) for name in expected}
