"""Measuring the built-in network with its weights rescaled: the critical start, and the fan."""

import math

import numpy as np

from critlab.core.devices.interface import LANES, Array, Device, Samples
from critlab.core.nn.network import Network
from critlab.core.subject import sign_probes
from critlab.measure.snapshot import range_fault
from critlab.repair.scaling import Trial, Tuning, tune_layers
from critlab.session.records import Fan, recorded_list

# Fixed, so that the probing options never change the start.
_INPUTS, _PAIRS = 128, 512
_ALPHAS = [tenths / 10 for tenths in range(5, 16)]


def start_critically(device: Device, network: Network, samples: Samples) -> Tuning:
    walk = _TuningWalk(device, network, samples)
    return tune_layers(
        walk, [block.name for block in network.blocks], network.normalised, walk.input_q
    )


class _TuningWalk:
    """Carries the signal and its tangents forward, so that a trial costs one layer."""

    def __init__(self, device: Device, network: Network, samples: Samples) -> None:
        self._device, self._blocks = device, network.blocks
        self._count = min(_INPUTS, len(samples.y))
        self._x, _ = device.take(samples, 0, self._count)
        randoms = [np.random.default_rng([network.config.seed, 4, b]) for b in range(len(self._x))]
        self._tangents = sign_probes(
            device, randoms, _PAIRS // (len(self._x) * LANES), network.shape
        )
        self._original = {0: device.download(self._blocks[0].affine.weight.value)}
        self.input_q = self._mean_square(self._x)

    def _mean_square(self, tensor: Array) -> float:
        return _mean_square(self._device, tensor, self._count, rounds=len(tensor) // len(self._x))

    def _through(self, layer: int, scale: float) -> tuple[Array, Array]:
        device, block = self._device, self._blocks[layer]
        weight = block.affine.weight.value
        if layer not in self._original:
            self._original = {layer: device.download(weight)}
        device.write(weight, self._original[layer] * np.float32(scale))
        x, memo = block.forward(device, self._x)
        return x, block.jvp(device, self._tangents, memo)

    def trial(self, layer: int, scale: float) -> Trial:
        x, tangents = self._through(layer, scale)
        return Trial(gain=self._mean_square(tangents), q=self._mean_square(x))

    def keep(self, layer: int, scale: float) -> None:
        self._x, self._tangents = self._through(layer, scale)


def fan_of(device: Device, network: Network, samples: Samples, count: int) -> Fan:
    """q against depth with the present weights, which stand for the run's own alpha, rescaled."""
    count = min(count, _INPUTS)
    signals = [device.take(samples, 0, count)[0]] * len(_ALPHAS)
    q = np.empty((len(_ALPHAS), len(network.blocks)))
    for layer, block in enumerate(network.blocks):
        weight = block.affine.weight.value
        original = device.download(weight)
        for index, alpha in enumerate(_ALPHAS):
            device.write(weight, original * np.float32(math.sqrt(alpha / network.config.alpha)))
            signals[index], _ = block.forward(device, signals[index])
            q[index, layer] = _mean_square(device, signals[index], count)
        device.write(weight, original)
    for curve in q:
        if fault := range_fault(curve):
            curve[fault.layer :] = np.nan
    return Fan(_ALPHAS, [recorded_list(curve) for curve in q])


def _mean_square(device: Device, tensor: Array, count: int, rounds: int = 1) -> float:
    norms = device.squared_norms(tensor).reshape(rounds, -1)[:, :count]
    return float(norms.mean()) / math.prod(tensor.shape[1:-1])
