"""Before a kernel with a plan is first trusted, it is compared with NumPy on random numbers.

Each plan is optimised anew, and NVVM has been seen to drop a bounds check from one. The self-check
cannot find that, since it has other shapes. Lanes are folded into one with random weights, which
keeps every lane's errors and makes the host's work that of one sample.
"""

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from critlab.core.devices.gpu.compiler import key_of
from critlab.core.devices.gpu.convolution import ConvolutionPlan
from critlab.core.devices.gpu.kernel import Kernel, ceil_div
from critlab.core.devices.gpu.weight_gradient import GradientPlan
from critlab.core.devices.interface import LANES
from critlab.core.devices.kernel_cache import keep, recall
from critlab.errors import InputError

if TYPE_CHECKING:
    from critlab.core.devices.gpu.device import GpuDevice

_TOLERANCE = 1e-3  # of a result's largest value; rounding gives about 1e-6
_MOST_WEIGHTS = 2**26  # a copy of more would be a large part of the run's time and memory

Host = NDArray[Any]
Pairs = list[tuple[Host, Host]]  # what the GPU found, and what it should have


def require_right(device: "GpuDevice", kernels: Iterable[Kernel]) -> None:
    """A pass is remembered for as long as the compiled kernel is."""
    for kernel in kernels:
        entry = "gpu", "right", key_of(kernel, device.runtime.capability)[2]
        if not kernel.plan or recall(*entry) is not None:
            continue
        if not is_right(device, kernel):
            raise InputError(
                f"{device.description} gives wrong results for one of this network's layers "
                f"({kernel.name} {tuple(map(int, kernel.plan))}). Use --device cpu, and report "
                "this with the output of critlab doctor."
            )
        keep(*entry, b"")


def is_right(device: "GpuDevice", kernel: Kernel) -> bool:
    plan = kernel.plan
    assert isinstance(plan, ConvolutionPlan | GradientPlan)
    if plan.outputs * plan.size**2 * plan.inputs > _MOST_WEIGHTS:
        return True
    trial = _Trial(device, kernel)
    pairs = trial.convolve(plan) if isinstance(plan, ConvolutionPlan) else trial.gradient(plan)
    return all(
        np.abs(found - expected).max() <= _TOLERANCE * np.abs(expected).max()
        for found, expected in pairs
    )


class _Trial:
    def __init__(self, device: "GpuDevice", kernel: Kernel) -> None:
        self._device, self._kernel, self._random = device, kernel, np.random.default_rng(0)
        self._fold = 1 + self._uniform(LANES)

    def convolve(self, p: ConvolutionPlan) -> Pairs:
        tile_sites = p.sites * p.site_groups
        packs = ceil_div(tile_sites + 1, p.height * p.width)
        x = self._uniform(packs, p.in_height, p.in_width, p.inputs, LANES)
        weight, bias = self._uniform(p.outputs, p.size, p.size, p.inputs), self._uniform(p.outputs)
        stored = weight[:, ::-1, ::-1].swapaxes(0, 3) if p.back else weight
        # With one site more than it is to write, so that a write past the end is seen.
        sites = packs * p.height * p.width
        out = self._unwritten(sites + 1, p.outputs, LANES)
        ctas = ceil_div(sites, tile_sites) * p.channel_tiles
        self._launch(ctas, *map(self._device.upload, (x, stored, bias)), out, sites, 1)
        found = self._device.download(out)
        expected = bias * self._fold.sum()
        for down, right, window in self._windows(x, p):
            expected = expected + window @ weight[:, down, right].T
        return [(found[:-1] @ self._fold, expected), (np.isnan(found[-1]), np.ones(1))]

    def gradient(self, p: GradientPlan) -> Pairs:
        packs = ceil_div(3, p.height * p.width)
        sites = packs * p.height * p.width
        x = self._uniform(packs, p.in_height, p.in_width, p.inputs, LANES)
        dz = self._uniform(sites, p.outputs)
        d_weight = self._unwritten(2, p.outputs, p.size, p.size, p.inputs)  # in two parts
        d_bias = self._unwritten(2, p.outputs)
        given = map(self._device.upload, (x, dz[..., None] * self._fold))
        ctas = 2 * p.row_tiles * p.column_tiles
        self._launch(ctas, *given, d_weight, d_bias, sites, ceil_div(sites, 2))
        found = self._device.download(d_weight).sum(axis=0)
        expected = np.empty_like(found)
        for down, right, window in self._windows(x, p):
            expected[:, down, right] = dz.T @ window
        biases = self._device.download(d_bias).sum(axis=0), dz.sum(axis=0) * self._fold.sum()
        return [(found, expected), biases] if p.biased else [(found, expected)]

    def _windows(
        self, x: Host, p: ConvolutionPlan | GradientPlan
    ) -> Iterator[tuple[int, int, Host]]:
        """Each tap, and what it sees of the folded `x`, shaped (sites, inputs)."""
        padded = np.pad(x @ self._fold, [(0, 0), (p.pad, p.size), (p.pad, p.size), (0, 0)])
        for down, right in np.ndindex(p.size, p.size):
            window = padded[:, down : down + p.height, right : right + p.width]
            yield down, right, window.reshape(-1, p.inputs)

    def _uniform(self, *shape: int) -> Host:
        return self._random.random(shape, np.float32) - np.float32(0.5)

    def _unwritten(self, *shape: int) -> Any:
        return self._device.upload(np.full(shape, math.nan, np.float32))

    def _launch(self, ctas: int, *arguments: Any) -> None:
        self._device.runtime.launch(self._kernel, ctas, *arguments)
