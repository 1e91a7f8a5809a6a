"""Any adapter as a `Subject`: sign probes, chunks that bound memory, and batch statistics."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.errors import InputError
from critlab.measure.spectrum import spectrum_of
from critlab.measure.subject import Floats, Responses, Spectrum
from critlab.measure.top_spectrum import PASSES, TOP, top_spectrum
from critlab.models.budget import Budget, probes_at_once
from critlab.models.interface import Adapter, Array, Linearization

_PILOT_PROBES = 3

Product = Callable[[Array], Iterable[Array]]


@dataclass(frozen=True)
class _Tile:
    """Some probe inputs, and where they lie in a linearized batch."""

    batch: Linearization
    inputs: range
    rows: slice

    @property
    def batch_size(self) -> int:
        return len(self.batch.input_q)


class ModelSubject:
    """Made and used inside `adapter.held()`."""

    def __init__(self, adapter: Adapter, probes: int, seed: int) -> None:
        self._adapter, self._arrays, self._seed = adapter, adapter.arrays, seed
        outline = self._outline = adapter.outline
        self.layers, self.n_input = outline.layers, outline.n_input
        self._latest: tuple[range, Linearization] | None = None
        self._spectra: dict[range, Spectrum] = {}
        self.budget = Budget(adapter, probes, coupled=self._samples_interact())
        self.input_q = np.full(self.budget.count, np.nan)  # filled in as each chunk is linearized

    def respond(self, inputs: range, probes: int, gram: bool) -> Iterator[Responses]:
        reduce = self._grams if gram else self._squares
        # A first layer that starts at the input has its own responses among the chained ones.
        shared = int(self._outline.starts_at_input)
        q, local, chained = [], [], []
        for tile in self._tiles(inputs, for_grams=gram):
            q.append(tile.batch.q[:, tile.rows])
            signs = self._signs(tile, probes, self.n_input)
            chained.append(reduce(tile, tile.batch.chained, signs))
            own = [chained[-1][:shared]]
            if len(self.layers) > shared:
                signs = self._signs(tile, probes, self.budget.widest)
                own.append(reduce(tile, functools.partial(tile.batch.local, first=shared), signs))
            local.append(np.concatenate(own))
            if tile.inputs.stop <= self.budget.spectrum_inputs:  # while its forward pass is at hand
                self._spectra[tile.inputs] = self._spectrum(tile)
            del tile  # or two chunks' activations would be held at once
        return map(Responses, *(np.concatenate(parts, axis=1) for parts in (q, local, chained)))

    def spectra(self) -> Iterator[Spectrum]:
        yield from self._spectra.values()
        rest = range(sum(map(len, self._spectra)), self.budget.spectrum_inputs)
        tiles = self._tiles(rest, for_grams=rest.stop <= self.budget.fully_probed)
        yield from map(self._spectrum, tiles)

    def gains(self, inputs: range, probes: int) -> tuple[Floats, Floats]:
        """Each layer's gain per unit and q, and nothing else. Reads the weights afresh."""
        self._latest, q, squares = None, [], []
        for tile in self._tiles(inputs, for_grams=False):
            q.append(tile.batch.q[:, tile.rows])
            signs = self._signs(tile, probes, self.n_input)
            squares.append(self._squares(tile, tile.batch.chained, signs).mean(axis=2))
            del tile
        widths = [layer.n_out for layer in self.layers]
        return np.hstack(squares).mean(axis=1) / widths, np.hstack(q).mean(axis=1)

    def _samples_interact(self) -> bool:
        """Whether perturbing one sample moves another, as under batch statistics."""
        rows = range(min(3, self._adapter.count))
        tile = _Tile(self._adapter.linearize(rows), range(1), slice(0, 1))
        tangent = self._send(tile, self._signs(tile, _PILOT_PROBES, self.n_input))
        responses = [*tile.batch.chained(tangent), tile.batch.push(tangent)]
        interact = any((self._arrays.dots(each, each)[:, 1:] > 0).any() for each in responses)
        # The statistics of only two samples leave derivatives that are mostly rounding.
        if self._adapter.can_pull and not (interact and len(rows) == 2):
            self._check_transposes(tile, tangent, responses[-1])
        return interact

    def _check_transposes(self, tile: _Tile, tangent: Array, pushed: Array) -> None:
        """u·Jv = Jᵀu·v, unless a hand-written backward pass drops out of the pushes unseen."""
        cotangent = self._send(tile, self._signs(tile, _PILOT_PROBES, self._outline.n_output))
        pulled = tile.batch.pull(cotangent)
        forward, backward, *squares = (
            self._arrays.dots(*pair)[:, 0]
            for pair in ((cotangent, pushed), (pulled, tangent), (pushed, pushed), (pulled, pulled))
        )
        # A Jacobian that is all but zero may be only rounding, and is ordered either way.
        if abs(forward - backward).max() > 0.03 * np.sqrt(np.max(squares)) > 1e-6:
            raise InputError(
                "The gain cannot be measured: the model has a custom backward pass, or another"
                " operation, that cannot be differentiated twice. Probe a copy without it."
            )

    def _tiles(self, inputs: range, for_grams: bool) -> Iterator[_Tile]:
        budget = self.budget
        size = budget.gram_tile_size if for_grams else budget.tile_size
        for first in range(0, len(inputs), size):
            part = inputs[first : first + size]
            batch = range(budget.count) if budget.coupled else part
            rows = slice(part.start - batch.start, part.stop - batch.start)
            self.input_q[part] = self._linearized(batch).input_q[rows]
            yield _Tile(self._linearized(batch), part, rows)

    def _linearized(self, rows: range) -> Linearization:
        if not self._latest or self._latest[0] != rows:
            self._latest = None
            self._latest = rows, self._adapter.linearize(rows)
        return self._latest[1]

    def _signs(self, tile: _Tile, probes: int, size: int) -> NDArray[np.int8]:
        """(probes, inputs, size). An input gets the same probes whichever chunk it is in."""
        drawn = b"".join(
            np.random.default_rng([self._seed, index, size]).bytes(probes * -(-size // 8))
            for index in tile.inputs
        )
        packed = np.frombuffer(drawn, np.uint8).reshape(len(tile.inputs), probes, -1)
        signs = np.unpackbits(packed.swapaxes(0, 1), axis=2, count=size).view(np.int8)
        signs *= 2
        signs -= 1
        return signs

    def _send(self, tile: _Tile, values: NDArray[Any]) -> Array:
        """(probes, inputs, size) on the device, with zeros for the rest of the batch."""
        around = (tile.rows.start, tile.batch_size - tile.rows.stop)
        return self._arrays.send(
            np.pad(values, ((0, 0), around, (0, 0))) if any(around) else values
        )

    def _in_batches(self, tile: _Tile, probes: NDArray[Any], size: int) -> list[NDArray[Any]]:
        step = probes_at_once(tile.batch_size * size)
        return [probes[first : first + step] for first in range(0, len(probes), step)]

    def _grams(self, tile: _Tile, product: Product, signs: NDArray[np.int8]) -> Floats:
        """(layers, inputs, probes, probes)"""
        batches = self._in_batches(tile, signs, self.budget.response_size)
        kept = [
            (self._arrays.keep(each, tile.rows) for each in product(self._send(tile, batch)))
            for batch in batches
        ]
        by_layer = zip(*(map(list, kept) if len(kept) > 1 else kept), strict=True)
        return np.array([self._arrays.gram(parts) for parts in by_layer])

    def _squares(self, tile: _Tile, product: Product, signs: NDArray[np.int8]) -> Floats:
        """(layers, inputs, probes)

        Where samples interact, a sample's response holds what the others' probes leak into it. So
        each probe is applied again with a random sign for each sample. In the product of the two
        responses, the sample's own part keeps its square and the leaks cancel on average.
        """
        random = np.random.default_rng(self._seed)
        squares, coupled = [], self.budget.coupled
        for batch in self._in_batches(tile, signs, self.budget.response_size * (1 + coupled)):
            responses = product(self._send(tile, batch))
            if not coupled:
                squares.append([self._arrays.dots(each, each) for each in responses])
                continue
            flips = random.choice(np.array([-1, 1], np.int8), batch.shape[:2])
            twins = product(self._send(tile, batch * flips[:, :, None]))
            pairs = zip(responses, twins, strict=True)
            squares.append([self._arrays.dots(*pair)[:, tile.rows] * flips for pair in pairs])
        return np.concatenate(squares, axis=1).swapaxes(1, 2)

    def _spectrum(self, tile: _Tile) -> Spectrum:
        def through(product: Callable[[Array], Array], vectors: NDArray[Any]) -> NDArray[Any]:
            size = self._outline.activations if not self._adapter.can_pull else n_input + n_output
            parts = (product(self._send(tile, v)) for v in self._in_batches(tile, vectors, size))
            return np.concatenate([self._arrays.fetch(part[:, tile.rows]) for part in parts])

        n_input, n_output = self.n_input, self._outline.n_output
        passes = self.budget.dense_passes
        if passes is None:
            return top_spectrum(
                lambda vectors: through(tile.batch.push, vectors),
                lambda vectors: through(tile.batch.pull, vectors),
                (len(tile.inputs), n_output, n_input),
                self._seed,
            )
        # A row's sign changes no singular value, and keeps leaks between samples from adding up.
        basis = np.eye(passes, dtype=np.int8)[:, None] * self._signs(tile, passes, 1)
        pulls = self._adapter.can_pull and passes == n_output
        jacobians = through(tile.batch.pull if pulls else tile.batch.push, basis).swapaxes(0, 1)
        spectrum = spectrum_of(jacobians)
        shown = TOP if spectrum.values.shape[1] > PASSES else PASSES
        return Spectrum(spectrum.values[:, :shown], spectrum.effective_rank)
