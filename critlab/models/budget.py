"""How many inputs and probes a snapshot of a model can afford, and how many of them at once."""

from critlab.measure.snapshot import FULLY_PROBED_INPUTS
from critlab.measure.top_spectrum import PASSES, TOP
from critlab.models.interface import Adapter

# The most values to hold at once: of responses (512 MB in float32), and again of activations.
_HELD_VALUES = 2**27
_LARGEST_TILE = 256
# On a CPU, a tile is as large as keeps one layer's values in the cache, if that is not too few.
_CACHED_VALUES, _SMALLEST_CACHED_TILE = 3 * 2**16, 32
_FEWEST_PROBES = 16
_SMALLEST_BATCH = 16
# Passes of one sample that the spectrum may take: ten classes at 256 inputs.
_SPECTRUM_PASSES = 2560
_LARGEST_PUSHED_INPUT = 4096
# Where samples affect each other, one in this many is perturbed at a time for Gram matrices and
# the spectrum. What they then leak into each other is a sixteenth of an effect of order 1/batch.
_SPARSENESS = 16


class Budget:
    """`coupled` says that samples affect each other, as under batch statistics."""

    def __init__(self, adapter: Adapter, probes: int, coupled: bool) -> None:
        outline = self._outline = adapter.outline
        self._adapter, self._probes_asked, self.coupled = adapter, probes, coupled
        widths = [max(layer.n_in, layer.n_out) for layer in outline.layers]
        self.widest = max(widths)
        # Values in all layers' responses to one probe of one input.
        self.response_size = sum(widths)
        # One input's Gram matrices need all its responses at once, and may take twice the room.
        self.probes = min(probes, max(_FEWEST_PROBES, 2 * _HELD_VALUES // self.response_size))
        gram_rows = _HELD_VALUES // (self.probes * self.response_size)

        # Inputs: in all, with every probe, in one tile, and in one tile for Gram matrices.
        if coupled:  # such a batch cannot be chunked, only cut short
            fitting = max(_SMALLEST_BATCH, 4 * _HELD_VALUES // outline.activations)
            self.count = self.tile_size = min(adapter.count, fitting)
            self.fully_probed = _clamp(gram_rows, min(FULLY_PROBED_INPUTS, self.count))
            self.gram_tile_size = _clamp(self.count // _SPARSENESS, self.fully_probed)
        else:
            self.count = adapter.count
            self.fully_probed = min(FULLY_PROBED_INPUTS, self.count)
            self.tile_size = _clamp(_HELD_VALUES // outline.activations, self._fastest_tile_size())
            self.gram_tile_size = _clamp(gram_rows, self.tile_size)
        self.dense_passes = self._dense_passes()
        self.spectrum_inputs = self._spectrum_inputs()

    def _fastest_tile_size(self) -> int:
        cached = max(_SMALLEST_CACHED_TILE, _CACHED_VALUES // self.widest)
        return min(cached, _LARGEST_TILE) if self._adapter.device == "cpu" else _LARGEST_TILE

    def _dense_passes(self) -> int | None:
        """The products that give one whole Jacobian; None if that is too many or too large."""
        n_input, n_output = self._outline.n_input, self._outline.n_output
        passes = min(n_input, n_output) if self._adapter.can_pull else n_input
        limit = PASSES if self._adapter.can_pull else _LARGEST_PUSHED_INPUT
        return passes if passes <= limit and n_input * n_output <= _HELD_VALUES // 4 else None

    def _spectrum_inputs(self) -> int:
        if self.dense_passes is None and not self._adapter.can_pull:
            return 0
        count, passes = self.count, self.dense_passes or PASSES
        if passes <= 2 * TOP and not self.coupled:
            return _clamp(_SPECTRUM_PASSES // passes, count)
        # A large model's spectrum gets no more work than its probes do.
        work = max(2 * count * self.probes, _HELD_VALUES // self._outline.activations)
        affordable = min(_SPECTRUM_PASSES, work) // passes
        if self.coupled:  # each tile takes passes of the whole batch
            affordable = max(1, affordable // count) * self.gram_tile_size
        return _clamp(affordable, self.fully_probed)

    def notes(self) -> list[str]:
        count, notes = self.count, []
        if self.coupled:
            notes.append(
                f"Batch statistics are in use: each Jacobian is one sample's in a batch of {count}."
            )
        if count < self._adapter.count:
            notes.append(f"To bound memory, only the first {count} inputs are used.")
        if self.probes < self._probes_asked or self.fully_probed < min(FULLY_PROBED_INPUTS, count):
            notes.append(
                f"To bound memory, participation is from {self.probes} probes at"
                f" {self.fully_probed} of the inputs."
            )
        inputs, rank = self.spectrum_inputs, min(self._outline.n_input, self._outline.n_output)
        if not inputs:
            notes.append("The Jacobian is too large for singular values by finite differences.")
        elif rank > PASSES or self.dense_passes is None:
            notes.append(
                f"The singular values are the top {min(TOP, rank)} of {rank:,}, at {inputs} of the"
                " inputs; the effective rank is that of them all."
            )
        elif inputs < count:
            notes.append(f"The singular values are those at {inputs} of the inputs.")
        return notes


def probes_at_once(values_each: int) -> int:
    return max(1, _HELD_VALUES // values_each)


def _clamp(count: int, most: int) -> int:
    return max(1, min(count, most))
