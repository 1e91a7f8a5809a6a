"""The built-in network as a `Subject`. A lane is an input, and a vector one round of packs."""

import copy
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.core.devices.interface import LANES, Array, Device, Samples, packs_for
from critlab.core.nn.gradients import weight_norm
from critlab.core.nn.layers import Activate, Module, Shape
from critlab.core.nn.network import Network
from critlab.core.nn.trainer import evaluate, packs_per_chunk
from critlab.measure.rademacher import Rademacher
from critlab.measure.spectrum import MOST_PASSES, dense_passes
from critlab.measure.subject import (
    FULLY_PROBED_INPUTS,
    OBSERVED_INPUTS,
    SAMPLED_WEIGHTS,
    Floats,
    Image,
    LayerProducts,
    Observer,
    Outline,
    Trial,
    Vectors,
    probes_for_chi,
)
from critlab.session.records import Structure


class _Budget:
    def __init__(self, device: Device, network: Network, outline: Outline, inputs: int) -> None:
        self.inputs, self.probes = inputs, network.config.probes
        self.fully_probed = min(FULLY_PROBED_INPUTS, inputs)
        self.few_probes = probes_for_chi(self.probes, inputs)
        self.spectrum_passes, self.spectrum_chunk = MOST_PASSES, inputs
        self.spectrum_inputs = inputs if dense_passes(outline, MOST_PASSES) else self.fully_probed
        self._packs = packs_per_chunk(device, network)
        kept = 2 * 4 * LANES * sum(layer.n_out for layer in outline.layers)  # bytes, for one pack
        self._kept_packs = device.kept_bytes // kept

    def chunk_size(self, probes: int, gram: bool) -> int:
        return LANES if gram else LANES * max(1, min(self._packs // probes, self._kept_packs))


class CoreSubject:
    """At the first `inputs` of `samples`."""

    def __init__(self, device: Device, network: Network, samples: Samples, inputs: int) -> None:
        self._device, self._network, self._samples = device, network, samples
        self.outline = Outline(
            layers=network.layers,
            n_input=math.prod(network.shape),
            n_output=network.classes,
            normalised=network.normalised,
            structure=Structure(
                normalised_layers=len(network.blocks) if network.normalised else 0,
                skips=[index for index, block in enumerate(network.blocks) if block.skip],
                convolutional=network.config.arch == "conv",
                input_stage=True,
                gives_scores=not network.config.is_regression,
            ),
            image=Image(network.shape, channel_axis=2),
        )
        self.budget = _Budget(device, network, self.outline, inputs)
        self.rescalable = range(len(network.blocks))
        self.compound = ()
        self.stages = [range(index, index + 1) for index in self.rescalable]
        self._unscaled: dict[int, NDArray[np.float32]] = {}  # of the latest layer alone
        self._entering: tuple[int, Array, Array] | None = None  # a layer, its signal and tangents
        self._whole: _Linearization | None = None

    def at_rest(self) -> "CoreSubject":
        """For use until the weights change. One pack of inputs then takes one forward pass."""
        twin = copy.copy(self)
        if self.budget.inputs <= LANES:
            twin._whole = self.linearize(range(self.budget.inputs))
        return twin

    def scores(self) -> tuple[float, float]:
        """Loss and accuracy on all the samples."""
        whole = self._whole if self.budget.inputs == len(self._samples.y) else None
        logits = whole.logits if whole else None
        return evaluate(self._device, self._network, self._samples, logits)

    def linearize(self, inputs: range) -> "_Linearization":
        if self._whole and len(inputs) == self.budget.inputs:
            return self._whole
        x, _ = self._device.take(self._samples, inputs.start, len(inputs))
        return _Linearization(self._device, self._network, x, len(inputs))

    def observe(self, observer: Observer) -> None:
        device, network = self._device, self._network
        count = min(OBSERVED_INPUTS, self.budget.inputs)

        def fetched(tensor: Array) -> NDArray[np.float32]:
            by_input = device.download(tensor).transpose(0, 4, 1, 2, 3)
            return by_input.reshape(-1, *tensor.shape[1:-1])[:count]

        x, _ = device.take(self._samples, 0, count)
        observer.input(fetched(x))
        passes = iter(self._whole.forward) if self._whole else _passes(device, network, x)
        for index, block in enumerate(network.blocks):
            x, memos = next(passes)
            activated = output = fetched(x)
            # An activation that is not last in its block is what the next module kept as its memo.
            if not isinstance(block.modules[-1], Activate):
                activated = fetched(memos[-1])
            observer.activation(index, network.config.activation, activated)
            observer.output(index, output, has_tokens=False)
        observer.output(len(network.blocks), fetched(next(passes)[0]), False)
        for index, affine in enumerate([*(block.affine for block in network.blocks), network.head]):
            norm = weight_norm(device, network.parameters.values, affine.weight)
            sample = device.download(affine.weight.value.reshape(-1)[:SAMPLED_WEIGHTS])
            observer.weight(index, norm / math.sqrt(affine.weight.size), sample)

    def q_input(self, inputs: range) -> float:
        return float(self.linearize(inputs).q_input.mean())

    def rescale(self, layer: int, scale: float) -> None:
        weight = self._network.blocks[layer].affine.weight.value
        if layer not in self._unscaled:
            self._unscaled = {layer: self._device.download(weight)}
        self._device.write(weight, self._unscaled[layer] * np.float32(scale))

    def trial(self, stage: range, probes: Rademacher) -> list[Trial]:
        """Carries the signal and its tangents forward, so that a trial costs one layer."""
        device, count = self._device, len(probes.inputs)
        if self._entering is None:
            x, _ = device.take(self._samples, 0, count)
            self._entering = 0, x, _rademacher(device, probes, self._network.shape)
        reached, x, tangents = self._entering
        for index in range(reached, stage.stop):
            self._entering = index, x, tangents
            x, memo = self._network.blocks[index].forward(device, x)
            tangents = self._network.blocks[index].jvp(device, tangents, memo)
        gain, q = (mean_squares(device, each, count).mean() for each in (tangents, x))
        return [Trial(float(gain), float(q))]


def _passes(device: Device, network: Network, x: Array) -> Iterator[tuple[Array, Any]]:
    """Each block's output and memo, and then the head's."""
    modules: list[Module] = [*network.blocks, network.head]
    for module in modules:
        x, memo = module.forward(device, x)
        yield x, memo


class _Linearization:
    def __init__(self, device: Device, network: Network, x: Array, count: int) -> None:
        self._device, self._network, self._x, self._count = device, network, x, count
        self._modules: list[Module] = [*network.blocks, network.head]
        self.q_input: Floats = mean_squares(device, x, count)[:, 0]

    @functools.cached_property
    def forward(self) -> list[tuple[Array, Any]]:
        return list(_passes(self._device, self._network, self._x))

    @property
    def logits(self) -> Array:
        return self.forward[-1][0]

    def layer_products(self, probes: Rademacher, gram: bool) -> Iterator[LayerProducts]:
        device, count = self._device, self._count

        def reduced(tangents: Array) -> Floats:
            return (
                device.gram(tangents)[:count] if gram else _squared_norms(device, tangents, count)
            )

        chained = None
        for block, (output, memo) in zip(self._network.blocks, self.forward, strict=False):
            q = mean_squares(device, output, count)[:, 0]
            local = block.jvp(device, _rademacher(device, probes, block.shape_in), memo)
            own = reduced(local)
            if chained is None:
                chained = local
                yield LayerProducts(q, own, own)
            else:
                del local
                chained = block.jvp(device, chained, memo)
                yield LayerProducts(q, own, reduced(chained))

    def outputs(self) -> NDArray[Any]:
        by_lane = self._device.download(self.logits).reshape(len(self._x), -1, LANES)
        return np.asarray(by_lane.mT.reshape(len(self._x) * LANES, -1)[: self._count])

    def jvp(self, tangents: Vectors) -> Vectors:
        def product(dx: Array) -> Array:
            for module, (_, memo) in zip(self._modules, self.forward, strict=True):
                dx = module.jvp(self._device, dx, memo)
            return dx

        return self._in_batches(product, tangents, self._network.shape, self._network.classes)

    def vjp(self, cotangents: Vectors) -> Vectors:
        def product(dy: Array) -> Array:
            *memos, head_memo = (memo for _, memo in self.forward)
            d_features = self._network.head.backward(self._device, dy, head_memo, learn=False)
            return self._network.backward(self._device, d_features, memos, learn=False)

        return self._in_batches(
            product, cotangents, self._network.head.shape_out, math.prod(self._network.shape)
        )

    def _in_batches(
        self, product: Callable[[Array], Array], vectors: Vectors, shape: Shape, size: int
    ) -> Vectors:
        """From vectors of `shape` to results of `size`, which in memory are input by input."""
        batches = len(vectors) * len(self._x) / packs_per_chunk(self._device, self._network)
        results, done = np.empty((len(self._x), LANES, len(vectors), size), np.float32), 0
        for part in np.array_split(vectors, min(len(vectors), math.ceil(batches))):
            by_lane = self._device.download(product(self._sent(part, shape)))
            by_lane = by_lane.reshape(len(part), len(self._x), size, LANES)
            results[:, :, done : done + len(part)] = by_lane.transpose(1, 3, 0, 2)
            done += len(part)
        return results.reshape(-1, len(vectors), size)[: self._count].swapaxes(0, 1)

    def _sent(self, vectors: Vectors, shape: Shape) -> Array:
        padded = np.zeros((len(vectors), len(self._x) * LANES, math.prod(shape)), np.float32)
        padded[:, : self._count] = vectors
        by_lane = padded.reshape(-1, LANES, math.prod(shape)).mT.copy()
        return self._device.upload(by_lane.reshape(-1, *shape, LANES))


def _rademacher(device: Device, probes: Rademacher, shape: Shape) -> Array:
    return device.rademacher(probes.packed(math.prod(shape)).reshape(-1, *shape))


def _squared_norms(device: Device, tensor: Array, count: int) -> Floats:
    """Shaped (inputs, vectors)."""
    return device.squared_norms(tensor).reshape(-1, packs_for(count) * LANES)[:, :count].T


def mean_squares(device: Device, tensor: Array, count: int) -> Floats:
    """Shaped (inputs, vectors)."""
    return _squared_norms(device, tensor, count) / int(math.prod(tensor.shape[1:-1]))
