"""Any adapter as a `Subject`: sign probes, chunks that bound memory, and batch statistics."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.adapters.interface import Adapter, Array, Linearization
from critlab.errors import InputError
from critlab.probes.measure import FULLY_PROBED_INPUTS
from critlab.probes.spectrum import spectrum_of
from critlab.probes.subject import Floats, Responses, Spectrum
from critlab.probes.top_spectrum import PASSES, TOP, top_spectrum

# The most values to hold at once: of responses (512 MB in float32), and again of activations.
_HELD_VALUES = 2**27
_LARGEST_CHUNK = 128
_FEWEST_PROBES = 16
_SMALLEST_BATCH = 16
_PILOT_PROBES = 3
# Passes of one sample that the spectrum may take: ten classes at 256 inputs.
_SPECTRUM_PASSES = 2560
_LARGEST_PUSHED_INPUT = 4096
# Where samples affect each other, one in this many is perturbed at a time for Gram matrices and
# the spectrum. What they then leak into each other is a sixteenth of an effect of order 1/batch.
_SPARSENESS = 16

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
        self._widest = max(max(layer.n_in, layer.n_out) for layer in self.layers)
        self._response_size = sum(max(layer.n_in, layer.n_out) for layer in self.layers)
        self._latest: tuple[range, Linearization] | None = None
        self._spectra: dict[range, Spectrum] = {}
        self.coupled = self._samples_interact()
        # A batch whose samples interact cannot be chunked, only cut short.
        whole = max(_SMALLEST_BATCH, 4 * _HELD_VALUES // outline.activations)
        self.count = min(adapter.count, whole) if self.coupled else adapter.count
        self.input_q = np.full(self.count, np.nan)  # filled in as each chunk is linearized

        # One input's Gram matrices need all its responses at once, and may take twice the room.
        fitting = 2 * _HELD_VALUES // self._response_size
        self.probes = min(probes, max(_FEWEST_PROBES, fitting))
        self._chunk = _clamp(_HELD_VALUES // outline.activations, _LARGEST_CHUNK)
        gram_rows = _HELD_VALUES // (self.probes * self._response_size)
        self.fully_probed = min(FULLY_PROBED_INPUTS, self.count)
        self._sparse_size = _clamp(gram_rows, self._chunk)
        if self.coupled:
            self.fully_probed = _clamp(gram_rows, self.fully_probed)
            self._sparse_size = _clamp(self.count // _SPARSENESS, self.fully_probed)
        self.notes = self._notes(probes)

    def respond(self, inputs: range, probes: int, gram: bool) -> Iterator[Responses]:
        reduce = self._grams if gram else self._squares
        q, local, chained = [], [], []
        for tile in self._tiles(inputs, sparse=gram):
            self.input_q[tile.inputs] = tile.batch.input_q[tile.rows]
            q.append(tile.batch.q[:, tile.rows])
            local.append(reduce(tile, tile.batch.local, self._signs(tile, probes, self._widest)))
            chained.append(
                reduce(tile, tile.batch.chained, self._signs(tile, probes, self.n_input))
            )
            if self._outline.starts_at_input:  # where a layer widens, pushes vary less than pulls
                local[-1][0] = chained[-1][0]
            if tile.inputs.stop <= self._spectrum_inputs():  # while its forward pass is at hand
                self._spectra[tile.inputs] = self._spectrum(tile)
            del tile  # or two chunks' activations would be held at once
        return map(Responses, *(np.concatenate(parts, axis=1) for parts in (q, local, chained)))

    def spectra(self) -> Iterator[Spectrum]:
        yield from self._spectra.values()
        rest = range(sum(map(len, self._spectra)), self._spectrum_inputs())
        yield from map(self._spectrum, self._tiles(rest, sparse=rest.stop <= self.fully_probed))

    def gains(self, inputs: range, probes: int) -> tuple[Floats, Floats]:
        """Each layer's gain per unit and q, and nothing else. Reads the weights afresh."""
        self._latest, q, squares = None, [], []
        for tile in self._tiles(inputs, sparse=False):
            self.input_q[tile.inputs] = tile.batch.input_q[tile.rows]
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

    def _tiles(self, inputs: range, sparse: bool) -> Iterator[_Tile]:
        everything = range(self.count)
        size = self._sparse_size if sparse else len(everything) if self.coupled else self._chunk
        for first in range(0, len(inputs), size):
            part = inputs[first : first + size]
            batch = everything if self.coupled else part
            rows = slice(part.start - batch.start, part.stop - batch.start)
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
        step = max(1, _HELD_VALUES // (tile.batch_size * size))
        return [probes[first : first + step] for first in range(0, len(probes), step)]

    def _grams(self, tile: _Tile, product: Product, signs: NDArray[np.int8]) -> Floats:
        """(layers, inputs, probes, probes)"""
        batches = self._in_batches(tile, signs, self._response_size)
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
        squares = []
        for batch in self._in_batches(tile, signs, self._response_size * (1 + self.coupled)):
            responses = product(self._send(tile, batch))
            if not self.coupled:
                squares.append([self._arrays.dots(each, each) for each in responses])
                continue
            flips = random.choice(np.array([-1, 1], np.int8), batch.shape[:2])
            twins = product(self._send(tile, batch * flips[:, :, None]))
            pairs = zip(responses, twins, strict=True)
            squares.append([self._arrays.dots(*pair)[:, tile.rows] * flips for pair in pairs])
        return np.concatenate(squares, axis=1).swapaxes(1, 2)

    def _dense_passes(self) -> int | None:
        """The products that give one whole Jacobian; None if that is too many or too large."""
        n_input, n_output = self.n_input, self._outline.n_output
        passes = min(n_input, n_output) if self._adapter.can_pull else n_input
        limit = PASSES if self._adapter.can_pull else _LARGEST_PUSHED_INPUT
        return passes if passes <= limit and n_input * n_output <= _HELD_VALUES // 4 else None

    def _spectrum_inputs(self) -> int:
        passes = self._dense_passes()
        if passes is None and not self._adapter.can_pull:
            return 0
        count, passes = self.count, passes or PASSES
        if passes <= 2 * TOP and not self.coupled:
            return _clamp(_SPECTRUM_PASSES // passes, count)
        # A large model's spectrum gets no more work than its probes do.
        work = max(2 * count * self.probes, _HELD_VALUES // self._outline.activations)
        affordable = min(_SPECTRUM_PASSES, work) // passes
        if self.coupled:  # each tile takes passes of the whole batch
            affordable = max(1, affordable // count) * self._sparse_size
        return _clamp(affordable, self.fully_probed)

    def _spectrum(self, tile: _Tile) -> Spectrum:
        def through(product: Callable[[Array], Array], vectors: NDArray[Any]) -> NDArray[Any]:
            size = self._outline.activations if not self._adapter.can_pull else n_input + n_output
            parts = (product(self._send(tile, v)) for v in self._in_batches(tile, vectors, size))
            return np.concatenate([self._arrays.fetch(part[:, tile.rows]) for part in parts])

        n_input, n_output = self.n_input, self._outline.n_output
        passes = self._dense_passes()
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

    def _notes(self, probes_asked: int) -> list[str]:
        count, notes = self.count, []
        if self.coupled:
            notes.append(
                f"Batch statistics are in use: each Jacobian is one sample's in a batch of {count}."
            )
        if count < self._adapter.count:
            notes.append(f"To bound memory, only the first {count} inputs are used.")
        if self.probes < probes_asked or self.fully_probed < min(FULLY_PROBED_INPUTS, count):
            notes.append(
                f"To bound memory, participation is from {self.probes} probes at"
                f" {self.fully_probed} of the inputs."
            )
        inputs, rank = self._spectrum_inputs(), min(self.n_input, self._outline.n_output)
        if not inputs:
            notes.append("The Jacobian is too large for singular values by finite differences.")
        elif rank > PASSES or self._dense_passes() is None:
            notes.append(
                f"The singular values are the top {min(TOP, rank)} of {rank:,}, at {inputs} of the"
                " inputs; the effective rank is that of them all."
            )
        elif inputs < count:
            notes.append(f"The singular values are those at {inputs} of the inputs.")
        return notes


def _clamp(count: int, most: int) -> int:
    return max(1, min(count, most))
