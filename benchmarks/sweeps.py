"""The 20 x 20 tanh phase diagram, by `critlab sweep` and by PyTorch, each from a cold process.

Run `python benchmarks/sweeps.py`. Every contender builds a network for each point and measures what
a session holds: chi, gain and q for each layer, and the singular values of the logits' Jacobian.
PyTorch does it with torch.func, and with tangents written by hand. It gets one single-threaded
process for each core, as critlab does, and writes no files. It leaves out the theory, the
measures of one forward pass and the verdict.
"""

import argparse
import math
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

from critlab.machine import cores
from critlab.sweeps.feed import SweepFeed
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


def with_critlab(side: int, folder: str) -> Iterator[float]:
    """The sweep is done on return. Its results are read later."""
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
    command = [sys.executable, "-m", "critlab", "sweep", *axes(side), *flags]
    command += ["--device=cpu", "--batch", f"--out={folder}"]
    subprocess.run(command, capture_output=True, check=True)
    return (outcome.latest("chi") for feed in map(SweepFeed, [folder]) for outcome in feed.outcomes)


@cache
def unit_draws():
    """As in critlab, one seed's weights are drawn once, and each point only rescales them."""
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    weights, head = torch.randn(DEPTH, WIDTH, WIDTH), torch.randn(CLASSES, WIDTH)
    inputs, probes = torch.randn(INPUTS, WIDTH), torch.randn(PROBES, INPUTS, WIDTH).sign()
    return weights / WIDTH**0.5, torch.randn(DEPTH, WIDTH), head / WIDTH**0.5, inputs, probes


def torch_point(by_hand: bool, point: tuple[float, float]) -> float:
    import torch
    from torch.func import jacrev, jvp, vmap

    sigma_w, sigma_b = map(math.sqrt, point)
    weights, biases, head, inputs, probes = unit_draws()
    layers = list(zip(weights, sigma_b * biases, strict=True))
    h, chained = inputs, probes

    def block(layer, x):
        weight, bias = layer
        return torch.tanh(torch.add(bias, x @ weight.T, alpha=sigma_w))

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
            slopes.append(sigma_w * (1 - h * h))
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
    jacobian = jacobian.double()
    torch.linalg.eigvalsh(jacobian @ jacobian.mT)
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
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    side, seconds = args.side, defaultdict(list)
    with tempfile.TemporaryDirectory() as root:
        with_critlab(2, f"{root}/warm")  # compile the kernels, if they are not cached
        contenders = {
            "critlab sweep": lambda: with_critlab(side, tempfile.mkdtemp(dir=root)),
            "PyTorch, torch.func": lambda: with_torch(False, side),
            "PyTorch, by hand": lambda: with_torch(True, side),
        }
        offsets = {}
        for name, contender in [*contenders.items()] * args.turns:
            start = time.perf_counter()
            chi = contender()
            seconds[name].append(time.perf_counter() - start)
            offsets[name] = worst_offset(list(chi), side)
    print(f"{side} x {side} points on {cores()} cores")
    print(f"{'':22}{'seconds':>8}{'ratio':>7}  contour off theory by at most")
    ours = statistics.median(seconds["critlab sweep"])
    for name, offset in offsets.items():
        median = statistics.median(seconds[name])
        print(f"{name:22}{median:8.1f}{median / ours:6.1f}x  {offset:.1%}")


if __name__ == "__main__":
    main()
