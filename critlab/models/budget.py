"""How many inputs and probes a snapshot of a model can afford, and how many of them at once."""

from critlab.measure.spectrum import LANCZOS_PASSES, TOP, dense_passes, spectrum_notes
from critlab.measure.subject import FULLY_PROBED_INPUTS, OBSERVED_INPUTS
from critlab.models.interface import Adapter

# The most values to hold at once: of products (512 MB in float32), and again of activations.
_HELD_VALUES = 2**27
_LARGEST_CHUNK = 256
# On a CPU, a chunk is as large as keeps one layer's values in the cache, if that is not too few.
_CACHED_VALUES, _SMALLEST_CACHED_CHUNK = 3 * 2**16, 32
_FEWEST_PROBES = 16
_SMALLEST_BATCH = 16
_FEWEST_OBSERVED = 8  # a forward pass alone holds few of its activations at a time
# Passes of one sample that the spectrum may take: ten classes at 256 inputs.
_SPECTRUM_PASSES = 2560
# Where samples affect each other, one in this many is perturbed at a time for Gram matrices and
# the spectrum. What they then leak into each other is a sixteenth of an effect of order 1/batch.
_SPARSENESS = 16


class ModelBudget:
    """`coupled` says that samples affect each other, as under batch statistics."""

    def __init__(self, adapter: Adapter, probes: int, coupled: bool) -> None:
        outline = self._outline = adapter.outline
        self._adapter, self._probes_asked, self.coupled = adapter, probes, coupled
        widths = [max(layer.n_in, layer.n_out) for layer in outline.layers]
        self.widest = max(widths)
        # Values in all layers' products with one probe of one input.
        self.product_size = sum(widths)
        # One input's Gram matrices need all its products at once, and may take twice the room.
        self.probes = min(probes, max(_FEWEST_PROBES, 2 * _HELD_VALUES // self.product_size))
        gram_rows = _HELD_VALUES // (self.probes * self.product_size)

        if coupled:  # such a batch cannot be chunked, only cut short
            fitting = max(_SMALLEST_BATCH, 4 * _HELD_VALUES // outline.activations)
            fitting = fitting if outline.divisible else adapter.count
            self.inputs = self._chunk = min(adapter.count, fitting)
            self.fully_probed = _clamp(gram_rows, min(FULLY_PROBED_INPUTS, self.inputs))
            self._gram_chunk = _clamp(self.inputs // _SPARSENESS, self.fully_probed)
        else:
            self.inputs = adapter.count
            self.fully_probed = min(FULLY_PROBED_INPUTS, self.inputs)
            self._chunk = _clamp(_HELD_VALUES // outline.activations, self._fastest_chunk())
            self._gram_chunk = _clamp(gram_rows, self._chunk)
        self.spectrum_inputs = self._spectrum_inputs()
        fitting = self.inputs if coupled else _HELD_VALUES // outline.activations
        self.observed = min(self.inputs, OBSERVED_INPUTS, max(_FEWEST_OBSERVED, fitting))

    def chunk_size(self, probes: int, gram: bool) -> int:
        return self._gram_chunk if gram else self._chunk

    def _fastest_chunk(self) -> int:
        cached = max(_SMALLEST_CACHED_CHUNK, _CACHED_VALUES // self.widest)
        return min(cached, _LARGEST_CHUNK) if self._adapter.device == "cpu" else _LARGEST_CHUNK

    def _spectrum_inputs(self) -> int:
        dense = dense_passes(self._outline)
        if dense is None and not self._outline.has_vjp:
            return 0
        passes = dense or LANCZOS_PASSES
        if passes <= 2 * TOP and not self.coupled:
            return _clamp(_SPECTRUM_PASSES // passes, self.inputs)
        # A large model's spectrum gets no more work than its probes do.
        work = max(2 * self.inputs * self.probes, _HELD_VALUES // self._outline.activations)
        affordable = min(_SPECTRUM_PASSES, work) // passes
        if self.coupled:  # each chunk takes passes of the whole batch
            affordable = max(1, affordable // self.inputs) * self._gram_chunk
        return _clamp(affordable, self.fully_probed)

    def notes(self) -> list[str]:
        count, notes = self.inputs, []
        if self.coupled and self._outline.divisible:
            by_norms = self._outline.structure.mixing == "batch_norm"
            cause = "Batch statistics are in use" if by_norms else "Samples affect each other"
            notes.append(f"{cause}: each Jacobian is one sample's in a batch of {count}.")
        if count < self._adapter.count:
            notes.append(f"To bound memory, only the first {count} inputs are used.")
        if self.probes < self._probes_asked or self.fully_probed < min(FULLY_PROBED_INPUTS, count):
            notes.append(
                f"To bound memory, participation is from {self.probes} probes at"
                f" {self.fully_probed} of the inputs."
            )
        return notes + spectrum_notes(self._outline, self.spectrum_inputs, of=count)


def vectors_at_once(values_each: int) -> int:
    return max(1, _HELD_VALUES // values_each)


def _clamp(count: int, most: int) -> int:
    return max(1, min(count, most))
