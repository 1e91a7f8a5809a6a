"""The 20 x 20 tanh phase diagram, by `critlab sweep` and by PyTorch, each from a cold process.

Run `python benchmarks/sweeps.py`. Every contender builds a network for each point and measures what
a session holds: chi, gain and q for each layer, and the singular values of the logits' Jacobian.
PyTorch does it with torch.func, and with tangents written by hand. It gets one single-threaded
process for each core, as critlab does, and writes no files.
"""

import argparse
import json
import math
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from critlab.machine import cores
from critlab.sweeps.plan import plan_sweep

DEPTH, WIDTH, CLASSES, INPUTS, PROBES = 30, 256, 10, 16, 1
OPTIONS = {
    "arch": "mlp",
    "activation": "tanh",
    "norm": "none",
    "depth": DEPTH,
    "width": WIDTH,
    "data": "noise",
    "epochs": 0,
    "n_test": INPUTS,
    "probe_inputs": INPUTS,
    "probes": PROBES,
}


def axes(side: int) -> list[str]:
    return [f"sigma_w2=1:4:{side}", f"sigma_b2=0.01:0.3:{side}"]


def with_critlab(side: int) -> list[float]:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "critlab", "sweep", *axes(side), *flags]
        command += ["--device=cpu", "--json", f"--out={folder}"]
        printed = subprocess.run(command, capture_output=True, check=True).stdout
    return [point["chi"]["mean"] for point in json.loads(printed)["summary"]["points"]]


def torch_point(by_hand: bool, point: tuple[float, float]) -> float:
    import torch
    from torch.func import jacrev, jvp, vmap

    torch.set_num_threads(1)
    torch.manual_seed(0)
    sigma_w, sigma_b = map(math.sqrt, point)
    layers = [
        (torch.empty(WIDTH, WIDTH).normal_(0, sigma_w / WIDTH**0.5), sigma_b * torch.randn(WIDTH))
        for _ in range(DEPTH)
    ]
    head = torch.randn(CLASSES, WIDTH) / WIDTH**0.5
    h = inputs = torch.randn(INPUTS, WIDTH)
    chained = probes = torch.randn(PROBES, INPUTS, WIDTH).sign()

    def block(layer, x):
        return torch.tanh(torch.nn.functional.linear(x, *layer))

    def logits(x):
        for layer in layers:
            x = block(layer, x)
        return head @ x

    def push(layer, x, tangent):
        return jvp(partial(block, layer), (x,), (tangent,))

    figures, slopes = [], []
    for layer in layers:
        tangents = torch.cat([probes, chained])
        if by_hand:
            h = block(layer, h)
            slopes.append(1 - h * h)
            pushed = tangents @ layer[0].T * slopes[-1]
        else:
            h, pushed = vmap(partial(push, layer, h), out_dims=(None, 0))(tangents)
        local, chained = pushed[:PROBES], pushed[PROBES:]
        figures.append([float(part.double().square().mean()) for part in (local, chained, h)])
    if by_hand:
        jacobian = head.expand(INPUTS, CLASSES, WIDTH)
        for (weight, _), slope in zip(reversed(layers), reversed(slopes), strict=True):
            jacobian = (jacobian * slope[:, None]) @ weight
    else:
        jacobian = vmap(jacrev(logits))(inputs)
    torch.linalg.svdvals(jacobian.double())
    return sum(chi for chi, _, _ in figures[-10:]) / 10


def with_torch(by_hand: bool, side: int) -> list[float]:
    points = plan_sweep(axes(side), [OPTIONS]).points()
    with ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(partial(torch_point, by_hand), points, chunksize=4))


def worst_offset(chi: list[float], side: int) -> float:
    """How far the contour chi = 1 strays from theory, as a share of sigma_w2."""
    import numpy as np

    sweep = plan_sweep(axes(side), [OPTIONS])
    lines = np.reshape(chi, (side, side)).T
    measured = [np.interp(1, np.maximum.accumulate(line), sweep.axes[0].values) for line in lines]
    return float(np.abs(np.divide(measured, sweep.critical) - 1).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=20, help="points along each axis")
    side = parser.parse_args().side
    with_critlab(2)  # compile the kernels, if they are not cached
    contenders = {
        "critlab sweep": with_critlab,
        "PyTorch, torch.func": partial(with_torch, False),
        "PyTorch, by hand": partial(with_torch, True),
    }
    print(f"{side} x {side} points on {cores()} cores")
    print(f"{'':22}{'seconds':>8}{'CPU s':>8}{'ratio':>7}  contour off theory by at most")
    ours = None
    for name, contender in contenders.items():
        start, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        chi = contender(side)
        seconds = time.perf_counter() - start
        used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
        ours = ours or seconds
        offset = worst_offset(chi, side)
        print(f"{name:22}{seconds:8.1f}{used:8.1f}{seconds / ours:6.1f}x  {offset:.1%}")


if __name__ == "__main__":
    main()
