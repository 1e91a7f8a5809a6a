"""Training steps and evaluation."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.devices.interface import LANES, Device, Samples
from critlab.nn.network import Network

MAX_BURST = 4096
# The gain penalty's finite difference, relative to the input: far above float32's rounding.
_NUDGE = 0.01


class Trainer:
    """Holds the optimiser's state. The step counter is on the device, so steps can be replayed."""

    def __init__(self, device: Device, network: Network, samples: Samples, input_q: float) -> None:
        self._device, self._network, self._samples = device, network, samples
        config, total = network.config, len(samples.y)
        self._batch_size = min(config.batch_size, total)
        self._nudge = _NUDGE * math.sqrt(input_q) if config.hold_chi else 0.0
        self.steps_per_epoch = math.ceil(total / self._batch_size)
        self.step = 0
        self.moments = device.zeros((2, network.parameters.size))
        self._counter = device.zeros((1,), np.int64)
        self._losses = device.zeros((MAX_BURST,))
        last = total - (self.steps_per_epoch - 1) * self._batch_size
        steps = {count: self._replayable(count) for count in {self._batch_size, last}}
        self._full_step, self._last_step = steps[self._batch_size], steps[last]

    def _replayable(self, count: int) -> Callable[[], None]:
        device = self._device if self._nudge else self._device.for_batches_of(count)
        return device.replayable(functools.partial(self._step, device, count))

    def go_to(self, step: int) -> None:
        self.step = step
        self._device.write(self._counter, np.array([step], np.int64))

    def train(self, steps: int) -> NDArray[np.float32]:
        """Take up to MAX_BURST steps and return their losses. Only this waits for the device."""
        start = self.step
        for self.step in range(start + 1, start + steps + 1):
            (self._full_step if self.step % self.steps_per_epoch else self._last_step)()
        return self._device.download(self._losses)[np.arange(start, self.step) % MAX_BURST]

    def _step(self, device: Device, count: int) -> None:
        network, config = self._network, self._network.config
        x, labels = device.draw(
            self._samples, self._counter, config.seed, self._batch_size, count, self._nudge
        )
        memos: list[Any] = []
        features = network.features(device, x, memos)
        logits, head_memo = network.head.forward(device, features)
        scores, d_logits = device.cross_entropy(logits, labels, count)
        d_features = network.head.backward(device, d_logits, head_memo, learn=True)
        if self._nudge:
            device.hold_gain(
                x, features, d_features, config.hold_chi, self._nudge, network.normalised
            )
        del features, head_memo
        network.backward(device, d_features, memos, learn=True)
        values, gradient = network.parameters.values, network.parameters.gradient
        device.update(config.optimizer, values, gradient, self.moments, self._counter, config.lr)
        device.finish_step(scores, count, self._losses, self._counter)


def blocks_per_chunk(device: Device, network: Network) -> int:
    """How many blocks to pass through the network at once: an even number, for two threads."""
    return 2 * max(2, device.chunk_bytes // (2 * 4 * LANES * network.widest))


def evaluate(device: Device, network: Network, samples: Samples) -> tuple[float, float]:
    """Mean loss and accuracy; both NaN if any logit is not finite."""
    total, chunk = len(samples.y), blocks_per_chunk(device, network) * LANES
    sums = np.zeros(2)
    for start in range(0, total, chunk):
        count = min(chunk, total - start)
        x, labels = device.take(samples, start, count)
        logits, _ = network.head.forward(device, network.features(device, x))
        scores, _ = device.cross_entropy(logits, labels, count)
        sums += device.download(scores).sum(axis=(0, 2), dtype=np.float64)
    loss, accuracy = sums / total if math.isfinite(sums[0]) else (math.nan, math.nan)
    return float(loss), float(accuracy)
