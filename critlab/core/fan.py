"""The size of the signal against depth, for several scales of the same weights."""

import math

import numpy as np

from critlab.core.devices.interface import Device, Samples
from critlab.core.nn.network import Network
from critlab.core.subject import mean_squares
from critlab.measure.snapshot import range_fault
from critlab.session.records import Fan, recorded_list

_INPUTS = 128
_ALPHAS = [tenths / 10 for tenths in range(5, 16)]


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
            q[index, layer] = mean_squares(device, signals[index], count).mean()
        device.write(weight, original)
    for curve in q:
        if fault := range_fault(curve):
            curve[fault.layer :] = np.nan
    return Fan(_ALPHAS, [recorded_list(curve) for curve in q])
