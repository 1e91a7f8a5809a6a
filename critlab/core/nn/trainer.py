"""Training steps and evaluation."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.config.rates import rate_at
from critlab.core.devices.interface import LANES, Array, Device, Rates, Samples
from critlab.core.nn.loss import scored
from critlab.core.nn.network import Network

MAX_BURST = 4096
# The gain penalty's finite difference, relative to the input: far above float32's rounding.
_EPSILON = 0.01


def steps_per_epoch(samples: int, batch_size: int) -> int:
    """The last batch may be short. With no samples it is 1, so that it can divide."""
    return max(1, math.ceil(samples / batch_size))


class _Step:
    """One training step, with the optimiser's state. Its counter is on the device."""

    def __init__(self, device: Device, network: Network, samples: Samples, input_q: float) -> None:
        self._network, self._samples = network, samples
        self.batch_size = min(network.config.batch_size, len(samples.y))
        self._epsilon = _EPSILON * math.sqrt(input_q) if network.config.hold_chi else 0.0
        self.moments = device.zeros((2, network.parameters.size))
        self.counter = device.zeros((1,), np.int64)
        self.losses = device.zeros((MAX_BURST,))
        config, decay = network.config, network.config.weight_decay
        self.rates = Rates(
            device.upload(np.full(MAX_BURST, config.lr, np.float32)),
            device.upload(network.parameters.decays(decay)) if decay else None,
        )

    def replayable(self, device: Device, count: int) -> Callable[[], None]:
        work = functools.partial(self.take, device, count, self.rates)
        return device.replayable(work, None if self._epsilon else count)

    def draw(self, device: Device, count: int) -> tuple[Any, Any]:
        seed = self._network.config.seed
        return device.draw(self._samples, self.counter, seed, self.batch_size, count, self._epsilon)

    def take(self, device: Device, count: int, rates: Rates) -> None:
        network, config, epsilon = self._network, self._network.config, self._epsilon
        x, labels = self.draw(device, count)
        memos: list[Any] = []
        features = network.features(device, x, memos)
        logits, head_memo = network.head.forward(device, features)
        scores, d_logits = scored(device, self._samples, logits, labels, count)
        d_features = network.head.backward(device, d_logits, head_memo, learn=True)
        if epsilon:
            device.hold_gain(x, features, d_features, config.hold_chi, epsilon, network.normalised)
        del features, head_memo
        network.backward(device, d_features, memos, learn=True)
        values, gradient = network.parameters.values, network.parameters.gradient
        device.update(config.optimizer, values, gradient, self.moments, self.counter, rates)
        device.finish_step(scores, count, self.losses, self.counter)


class Trainer:
    """Takes steps through the epochs. It is in no cycle, so its memory goes when it does."""

    def __init__(self, device: Device, network: Network, samples: Samples, input_q: float) -> None:
        self._device, self._work = device, _Step(device, network, samples, input_q)
        total, full = len(samples.y), self._work.batch_size
        self._steps_per_epoch = steps_per_epoch(total, full)
        last = total - (self._steps_per_epoch - 1) * full
        steps = {count: self._work.replayable(device, count) for count in {full, last}}
        self._last_count = last
        self._full_step, self._last_step = steps[full], steps[last]
        self.moments = self._work.moments
        self.step = 0
        self._config = network.config

    def go_to(self, step: int) -> None:
        self.step = step
        self._device.write(self._work.counter, np.array([step], np.int64))

    def _next_count(self) -> int:
        return (
            self._work.batch_size if (self.step + 1) % self._steps_per_epoch else self._last_count
        )

    def next_labels(self) -> NDArray[np.int32]:
        count = self._next_count()
        return np.array(self._device.download(self._work.draw(self._device, count)[1])).ravel()[
            :count
        ]

    def step_at(self, lr: float) -> float:
        """Take one step at another rate than the run's, and return its loss."""
        rates = self._work.rates._replace(by_step=self._device.upload(np.array([lr], np.float32)))
        self._work.take(self._device, self._next_count(), rates)
        self.step += 1
        return float(self._device.download(self._work.losses)[(self.step - 1) % MAX_BURST])

    def train(self, steps: int) -> NDArray[np.float32]:
        """Take up to MAX_BURST steps and return their losses. Only this waits for the device."""
        start = self.step
        slots = np.arange(start, start + steps) % MAX_BURST
        if self._config.varies_rate:
            rates, total = np.zeros(MAX_BURST), self._config.epochs * self._steps_per_epoch
            rates[slots] = [rate_at(self._config, start + step, total) for step in range(steps)]
            self._device.write(self._work.rates.by_step, rates)
        for _ in range(steps):
            self.step += 1
            if self.step % self._steps_per_epoch:
                self._full_step()
            else:
                self._last_step()
        return self._device.download(self._work.losses)[slots]


def packs_per_chunk(device: Device, network: Network) -> int:
    """How many packs to pass through the network at once: an even number, for two threads."""
    pack_bytes = 4 * LANES * network.widest
    return 2 * max(2, device.chunk_bytes // (2 * pack_bytes))


def evaluate(
    device: Device, network: Network, samples: Samples, known: Array | None = None
) -> tuple[float, float]:
    """Mean loss and accuracy; both NaN if any logit is not finite. A regression has no accuracy.

    Where the samples are one pack, their logits may be `known`.
    """
    total, chunk = len(samples.y), packs_per_chunk(device, network) * LANES
    sums = np.zeros(2)
    for start in range(0, total, chunk):
        count = min(chunk, total - start)
        x, labels = device.take(samples, start, count)
        logits = known
        if logits is None:
            logits, _ = network.head.forward(device, network.features(device, x))
        scores, _ = scored(device, samples, logits, labels, count)
        sums += device.download(scores).sum(axis=(0, 2), dtype=np.float64)
    loss, accuracy = sums / total if math.isfinite(sums[0]) else (math.nan, math.nan)
    return float(loss), float(accuracy) if samples.targets is None else math.nan
