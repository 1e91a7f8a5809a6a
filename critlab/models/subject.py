"""Any adapter as a `Subject`: products in batches that bound memory, and batch statistics."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from critlab.measure.participation import ratio
from critlab.measure.rademacher import Rademacher
from critlab.measure.subject import Floats, LayerProducts, Observer, Vectors
from critlab.models.budget import ModelBudget
from critlab.models.interface import Adapter, Array, Choices, ForwardPass

_PILOT_PROBES = 3
_LEAK_PROBES = 2

Product = Callable[[Array], Iterable[Array]]


class ModelSubject:
    """Made and used inside `adapter.held()`."""

    def __init__(self, adapter: Adapter, choices: Choices, brief: bool = False) -> None:
        self._adapter, self._seed = adapter, choices.seed
        self.outline = adapter.outline
        self._latest: tuple[range, ForwardPass] | None = None
        interact = self._samples_interact()
        coupled = interact or not self.outline.divisible
        self.budget = ModelBudget(adapter, choices.probes, coupled, brief)
        normalised, structure = self.outline.normalised, self.outline.structure
        if choices.normalised is not None:
            normalised, depth = choices.normalised, len(self.outline.layers)
            structure = structs.replace(structure, normalised_layers=depth if normalised else 0)
        if not interact:
            structure = structs.replace(structure, mixing=None)
        self.outline = replace(self.outline, normalised=normalised, structure=structure)

    def linearize(self, inputs: range) -> "_Linearization":
        batch = range(self.budget.inputs) if self.budget.coupled else inputs
        if not self._latest or self._latest[0] != batch:
            self._latest = None  # freed before the next is made
            self._latest = batch, self._adapter.forward(batch)
        rows = slice(inputs.start - batch.start, inputs.stop - batch.start)
        return _Linearization(self._adapter, self.budget, self._latest[1], rows, self._seed)

    def observe(self, observer: Observer) -> None:
        self._latest, budget = None, self.budget
        rows = range(budget.inputs if budget.coupled else budget.observed)
        self._adapter.observe(observer, rows, budget.observed)

    def _samples_interact(self) -> bool:
        """Whether perturbing one sample moves another, as under batch statistics."""
        arrays, rows = self._adapter.arrays, min(3, self._adapter.count)
        rows = rows if self.outline.divisible else self._adapter.count
        forward = self._adapter.forward(range(rows))
        probes = Rademacher(lambda _: [self._seed], range(1), _PILOT_PROBES)

        def of_first_sample(size: int) -> Array:
            return arrays.send(np.pad(probes.unpacked(size), ((0, 0), (0, rows - 1), (0, 0))))

        tangent = of_first_sample(self.outline.n_input)
        jvps = [*forward.chained(tangent), forward.jvp(tangent)]
        return any((arrays.dots(each, each)[:, 1:] > 0).any() for each in jvps)


class _Linearization:
    """Some rows of a forward pass. Under batch statistics the pass has more, which stay still."""

    def __init__(
        self, adapter: Adapter, budget: ModelBudget, forward: ForwardPass, rows: slice, seed: int
    ) -> None:
        self._arrays, self._outline, self._budget = adapter.arrays, adapter.outline, budget
        self._forward, self._rows, self._batch_size = forward, rows, len(forward.q_input)
        self._random = np.random.default_rng(seed)
        self.q_input: Floats = forward.q_input[rows]

    def layer_products(self, probes: Rademacher, gram: bool) -> Iterator[LayerProducts]:
        reduce, forward = self._grams if gram else self._squared_norms, self._forward
        chained = reduce(forward.chained, probes.unpacked(self._outline.n_input))
        # A first layer that starts at the input has its own products among the chained ones.
        shared = int(self._outline.starts_at_input)
        local = [*chained[:shared]]
        if len(chained) > shared:
            product = functools.partial(forward.local, first=shared)
            local.extend(reduce(product, probes.unpacked(self._budget.widest)))
        return map(LayerProducts, forward.q[:, self._rows], local, chained)

    def gains(self, probes: Rademacher) -> tuple[Floats, Floats]:
        """The gain per unit and q, each shaped (layers, inputs)."""
        squares = self._squared_norms(self._forward.chained, probes.unpacked(self._outline.n_input))
        widths = np.array([[layer.n_out] for layer in self._outline.layers])
        return squares.mean(axis=2) / widths, self._forward.q[:, self._rows]

    def outputs(self) -> NDArray[Any]:
        return self._arrays.fetch(self._forward.outputs[self._rows])

    def jvp(self, tangents: Vectors) -> Vectors:
        return self._on_host(self._forward.jvp, tangents)

    def vjp(self, cotangents: Vectors) -> Vectors:
        return self._on_host(self._forward.vjp, cotangents)

    def _on_host(self, product: Callable[[Array], Array], vectors: Vectors) -> Vectors:
        outline = self._outline
        size = outline.n_input + outline.n_output if outline.has_vjp else outline.cost.activations
        parts = []
        for batch in self._in_batches(vectors, size):
            flips = self._flips(batch)[:, :, None]  # keep leaks between samples from adding up
            parts.append(
                self._arrays.fetch(product(self._sent(batch * flips))[:, self._rows]) * flips
            )
        return np.concatenate(parts)

    def _grams(self, product: Product, probes: Vectors) -> Floats:
        """(layers, inputs, probes, probes)"""
        kept = [
            (self._arrays.keep(each, self._rows) for each in product(self._sent(batch)))
            for batch in self._in_batches(probes, self._budget.product_size)
        ]
        by_layer = zip(*(map(list, kept) if len(kept) > 1 else kept), strict=True)
        grams = np.array([self._arrays.gram(parts) for parts in by_layer])
        if self._budget.coupled and self._budget.is_thrifty and grams.shape[1] > 1:
            # So many inputs at once leak into each other. A few probes tell by what factor.
            own = self._squared_norms(product, probes[:_LEAK_PROBES]).sum(axis=(1, 2))
            leaky = np.einsum("lnii->l", grams[:, :, :_LEAK_PROBES, :_LEAK_PROBES])
            grams *= ratio(own.clip(min=0), leaky)[:, None, None, None]
        return grams

    def _squared_norms(self, product: Product, probes: Vectors) -> Floats:
        """(layers, inputs, probes)

        Where samples interact, a sample's product holds what the others' probes leak into it. So
        each probe is applied again with a random sign for each sample. In the inner product of the
        two results, the sample's own part keeps its square and the leaks cancel on average.
        """
        squares, coupled = [], self._budget.coupled
        for batch in self._in_batches(probes, self._budget.product_size * (2 if coupled else 1)):
            products = product(self._sent(batch))
            if not coupled:
                squares.append([self._arrays.dots(each, each) for each in products])
                continue
            flips = self._flips(batch)
            pairs = zip(products, product(self._sent(batch * flips[:, :, None])), strict=True)
            squares.append([self._arrays.dots(*pair)[:, self._rows] * flips for pair in pairs])
        return np.concatenate(squares, axis=1).swapaxes(1, 2)

    def _flips(self, vectors: Vectors) -> NDArray[np.int8]:
        return self._random.choice(np.array([-1, 1], np.int8), vectors.shape[:2])

    def _in_batches(self, vectors: Vectors, size: int) -> list[Vectors]:
        step = self._budget.vectors_at_once(self._batch_size * size)
        return [vectors[first : first + step] for first in range(0, len(vectors), step)]

    def _sent(self, vectors: Vectors) -> Array:
        """On the device, with zeros for the rest of the batch."""
        around = (self._rows.start, self._batch_size - self._rows.stop)
        return self._arrays.send(
            np.pad(vectors, ((0, 0), around, (0, 0))) if any(around) else vectors
        )
