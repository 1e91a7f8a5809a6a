"""The built-in network as a probe `Subject`."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.core.devices.interface import LANES, Array, Device, Samples, packs_for
from critlab.core.nn.layers import Shape
from critlab.core.nn.network import Network
from critlab.core.nn.trainer import packs_per_chunk
from critlab.measure.spectrum import spectrum_of
from critlab.measure.subject import Floats, Responses, Spectrum


class CoreSubject:
    """A lane is a probe input, and each probe of those inputs is one more round of blocks."""

    def __init__(self, device: Device, network: Network, samples: Samples, count: int) -> None:
        self._device, self._network, self._samples, self._count = device, network, samples, count
        self._chunk = packs_per_chunk(device, network)
        self.layers = network.layers
        self.n_input = math.prod(network.shape)
        inputs = device.download(samples.x[:count]).reshape(count, -1)
        self.input_q: Floats = (
            np.einsum("ni,ni->n", inputs, inputs, dtype=np.float64) / self.n_input
        )

    def respond(self, inputs: range, probes: int, gram: bool) -> Iterator[Responses]:
        size = LANES if gram else max(1, self._chunk // probes) * LANES
        walks = [
            self._walk(inputs[at : at + size], probes, gram) for at in range(0, len(inputs), size)
        ]
        if len(walks) == 1:
            yield from walks[0]
            return
        # One walk ends before the next starts, so only one chunk's tensors are alive.
        for parts in zip(*(list(walk) for walk in walks), strict=True):
            yield Responses(
                q=np.concatenate([part.q for part in parts]),
                local=np.concatenate([part.local for part in parts]),
                chained=np.concatenate([part.chained for part in parts]),
            )

    def _walk(self, inputs: range, probes: int, gram: bool) -> Iterator[Responses]:
        device, count = self._device, len(inputs)
        # Seeded by the input, not by the chunk, so that every device draws the same probes.
        randoms = [self._random(start) for start in inputs[::LANES]]

        def reduced(tangents: Array) -> Floats:
            if gram:
                return device.gram(tangents)[:count]
            return device.squared_norms(tangents).reshape(probes, -1)[:, :count].T

        x, _ = device.take(self._samples, inputs.start, count)
        chained = None
        for block, layer in zip(self._network.blocks, self.layers, strict=True):
            x, memo = block.forward(device, x)
            local = block.jvp(device, sign_probes(device, randoms, probes, block.shape_in), memo)
            own = reduced(local)
            first = chained is None
            chained = local if first else block.jvp(device, chained, memo)
            del local
            q = device.squared_norms(x).reshape(-1)[:count] / layer.n_out
            yield Responses(q, own, own if first else reduced(chained))

    def _random(self, first_input: int) -> np.random.Generator:
        return np.random.default_rng([self._network.config.seed, 3, first_input])

    def spectra(self) -> Iterator[Spectrum]:
        size = max(1, self._chunk // self._network.classes) * LANES
        for start in range(0, self._count, size):
            jacobians, _ = self.jacobians(start, min(size, self._count - start))
            yield spectrum_of(jacobians)

    def jacobians(self, start: int, count: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """∂logits/∂input, shaped (inputs, classes, input values), and the logits."""
        device, network = self._device, self._network
        blocks, classes = packs_for(count), network.classes
        memos: list[Any] = []
        x, _ = device.take(self._samples, start, count)
        logits, _ = network.head.forward(device, network.features(device, x, memos))
        rows = np.empty((blocks, LANES, classes, self.n_input), np.float32)
        at_once = math.ceil(classes / math.ceil(classes * blocks / self._chunk))
        for first in range(0, classes, at_once):
            chosen = slice(first, first + at_once)
            d_features = network.head.rows(device, chosen, blocks)
            pulled = device.download(network.backward(device, d_features, list(memos), learn=False))
            pulled = pulled.reshape(-1, blocks, self.n_input, LANES)
            rows[:, :, chosen] = pulled.transpose(1, 3, 0, 2)
        by_input = device.download(logits).reshape(blocks, classes, LANES).transpose(0, 2, 1)
        jacobians = rows.reshape(-1, classes, self.n_input)
        return jacobians[:count], by_input.reshape(-1, classes)[:count]


def sign_probes(
    device: Device, randoms: list[np.random.Generator], probes: int, shape: Shape
) -> Array:
    """±1 tangents for blocks of inputs that each have their own generator."""
    words = probes * math.prod(shape)
    bits = [
        random.bit_generator.random_raw(-(-words // 4)).view(np.uint16)[:words]
        for random in randoms
    ]
    by_probe = np.stack([block.reshape(probes, -1) for block in bits], axis=1)
    return device.rademacher(by_probe.reshape(-1, *shape))
