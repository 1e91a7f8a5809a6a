"""What can be measured of the GPU's code with no GPU. See docs/gpu.md.

python -m tests.devices.gpu.mock benchmarks/gpu_on_mock.py [PART ...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import warnings

import cupy
import numpy as np

from critlab.core.devices.gpu import convolution, plancheck, selfcheck, weight_gradient
from critlab.core.devices.gpu.convolution import Geometry
from critlab.core.devices.gpu.device import GpuDevice
from critlab.core.devices.gpu.runtime import Runtime
from tests.devices.gpu import mock
from tests.devices.gpu.mock.machine import machine
from tests.devices.gpu.on_mock.sizing import drawn, empty_card, estimate_and_peaks, whole_run

NOISE = {"data": "noise", "n_train": 1000, "n_test": 1000}
LARGE = NOISE | {"channels": 64, "depth": 20, "grid": 28}
SIZED = {
    "MLP of width 8": {"arch": "mlp", "width": 8},
    "default stack": {},
    "LeNet": NOISE | {"preset": "lenet", "grid": 28},
    "50 dense layers of 1,024": {"arch": "mlp", "width": 1024, "depth": 50, "norm": "none"},
    "depth 200, 2,000 probe inputs": {"depth": 200, "epochs": 0, "probe_inputs": 2000},
    "depth 1,000": {"depth": 1000, "epochs": 0},
    "20 layers of 64 channels": LARGE,
    "the same at batch 900": LARGE | {"batch_size": 900},
    "every option": {"init": "critical", "hold_chi": 0.1, "residual": 0.5, "fan": True},
}


def compiling(args: argparse.Namespace) -> None:
    """Each run is a new process, timed from its start to the end of its second snapshot."""
    runs = {
        "empty cache": {},
        "again": {},
        "24 channels": {"channels": 24},
        "LeNet": SIZED["LeNet"],
    }
    with tempfile.TemporaryDirectory() as cache:
        environment = mock.environment(always_compiles=True) | {"XDG_CACHE_HOME": cache}
        for name, options in runs.items():
            command = [sys.executable, __file__, "--only-run", json.dumps(options)]
            before = os.times()
            subprocess.run(command, env=environment, check=True)
            *_, user, system, wall = (b - a for a, b in zip(before, os.times(), strict=True))
            print(f"{name:<14}{wall:5.1f} s, {user + system:5.1f} s of CPU")


def memory(args: argparse.Namespace) -> None:
    print(f"{'MB':<32}{'estimate':>9}{'taken':>9}{'in use':>9}")
    for name, options in SIZED.items():
        print(f"{name:<32}" + "".join(f"{n / 1e6:9,.0f}" for n in estimate_and_peaks(options)))
    ratios = []
    for options in drawn(args.random, args.seed):
        estimate, *peaks = estimate_and_peaks(options)
        ratios.append([estimate / peak for peak in peaks])
        if not all(0.75 <= ratio <= 1.25 for ratio in ratios[-1]):
            print("off by more than a quarter:", options, estimate, *peaks)
    for name, column in zip(("taken", "in use"), zip(*ratios, strict=True), strict=False):
        print(
            f"{len(column)} random runs: {min(column):.2f} to {max(column):.2f} of what is {name}"
        )


def leak(args: argparse.Namespace) -> None:
    for name in ("default stack", "20 layers of 64 channels"):
        for _ in range(4):
            whole_run(SIZED[name])
        print(f"{name}: {empty_card():,} bytes are left after four runs")


def launches(args: argparse.Namespace) -> None:
    machine.settings.always_compiles = True
    for name in ("default stack", "LeNet", "20 layers of 64 channels"):
        whole_run(SIZED[name])
        nodes = machine.graphs[-1].nodes
        trunk = sum(node.stream is nodes[0].stream for node in nodes)
        print(f"{name}: {len(nodes)} launches, {trunk} in series and the rest on a branch")


def plans(args: argparse.Namespace) -> None:
    """Random layers, tiled for cards of random sizes, so that small images get every tiling."""
    machine.settings.computes = True
    gpu, random, wrong = GpuDevice(Runtime(cupy, 0)), np.random.default_rng(args.seed), 0
    for index in range(args.random):
        height, width, size, inputs, outputs = map(int, random.integers(1, [5, 5, 6, 40, 70]))
        shape = Geometry((height, width, inputs), (height, width, outputs), size, size // 2)
        if index % 4:
            tiling = convolution.choose_tiling(shape, False, int(2 ** random.uniform(0, 8)))
            kernel = convolution.convolve(shape, tiling, back=bool(random.integers(2)))
        else:
            biased = bool(random.integers(2))
            tiles = weight_gradient.choose_tiling(outputs, size**2 * inputs + biased)
            kernel = weight_gradient.weight_gradient(shape, tiles, biased)
        if not plancheck.is_right(gpu, kernel):
            wrong += 1
            print("wrong:", kernel.plan, flush=True)
    print(f"{wrong} of {args.random} random plans are wrong")


PARTS = {part.__name__: part for part in (compiling, memory, leak, launches, plans)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--random", type=int, default=80, metavar="N", help="runs, or plans")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only-run", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()!r}: choose from {', '.join(PARTS)}")
    # Mostly no kernel is run, so results are nonsense, and no pass may be remembered.
    warnings.simplefilter("ignore", RuntimeWarning)
    selfcheck.keep = lambda *entry: None
    selfcheck.differences = lambda device: dict.fromkeys(selfcheck.exercise(device), 0.0)
    if args.only_run is not None:
        machine.settings.computes = False
        whole_run(args.only_run)
        return
    for name in args.parts or PARTS:
        machine.settings.computes = machine.settings.always_compiles = False
        PARTS[name](args)


if __name__ == "__main__":
    main()
