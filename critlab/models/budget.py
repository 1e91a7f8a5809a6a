"""How many inputs and probes a snapshot of a model can afford, and how many of them at once."""

import math

from critlab.config import Config
from critlab.machine import free_memory
from critlab.measure.light import LIGHT_INPUTS
from critlab.measure.spectrum import FEWEST_PASSES, MOST_PASSES, TOP, dense_passes, spectrum_notes
from critlab.measure.subject import FULLY_PROBED_INPUTS, OBSERVED_INPUTS, probes_for_chi
from critlab.models.interface import Adapter

# The most values to hold at once: of products (512 MB in float32), and again of activations.
_HELD_VALUES = 2**27
_SHARE_OF_FREE_BYTES = 1 / 24  # as values: four bytes each, and room for six such sets
_LARGEST_CHUNK = 256
# On a CPU, a chunk is as large as keeps one layer's values in the cache, if that is not too few.
_CACHED_VALUES, _SMALLEST_CACHED_CHUNK = 3 * 2**16, 32
_FEWEST_PROBES_FOR_MEMORY = 16
_SMALLEST_BATCH = 16
_FEWEST_OBSERVED = 8  # a forward pass alone holds few of its activations at a time
_FEWEST_LIGHT, _LIGHT_SECONDS = 4, 0.01
# Passes of one sample that the spectrum may take: ten classes at 256 inputs.
_SPECTRUM_PASSES = 2560
# Where samples affect each other, one in this many is perturbed at a time for Gram matrices and
# the spectrum. What they then leak into each other is a sixteenth of an effect of order 1/batch.
_SPARSENESS = 16

# Unless probes are asked for, they and the spectrum get so many training steps, or seconds.
_STEPS, _STEPS_IF_COUPLED, _SECONDS = 8, 15, 0.45
_BRIEF = 0.25  # of those
_SPECTRUM_SHARE = 0.2
_FEWEST_PROBES = 10
_RATIO_ERROR = 0.04  # no more is spent than brings the participation ratios to this


class ModelBudget:
    """`coupled` says that samples affect each other, as under batch statistics.

    With no `probes`, it takes all that a small model can afford, and what a large one needs.
    A `brief` snapshot is one of many in a run that should hardly be slowed.
    """

    def __init__(self, adapter: Adapter, probes: int | None, coupled: bool, brief: bool) -> None:
        outline = self._outline = adapter.outline
        self._effort = _BRIEF if brief else 1
        self._adapter, self.coupled, free = adapter, coupled, adapter.free_bytes()
        self._held = int((free_memory() if free is None else free) * _SHARE_OF_FREE_BYTES) or 1
        if free is None:  # on a CPU, larger chunks are no faster
            self._held = min(self._held, _HELD_VALUES)
        widths = [max(layer.n_in, layer.n_out) for layer in outline.layers]
        self.widest = max(widths)
        # Values in all layers' products with one probe of one input.
        self.product_size = sum(widths)
        fitting = self._held // outline.cost.activations
        if coupled:  # such a batch cannot be chunked, only cut short
            most = max(_SMALLEST_BATCH, 4 * fitting) if outline.divisible else adapter.count
            self.inputs = self._chunk = min(adapter.count, most)
        else:
            self.inputs, self._chunk = adapter.count, _clamp(fitting, self._fastest_chunk())
        self.observed = min(
            self.inputs, OBSERVED_INPUTS, max(_FEWEST_OBSERVED, self._chunk, fitting)
        )

        # A large model's probe inputs are often one training batch, of which a part is enough.
        is_large = outline.cost.of_pass(LIGHT_INPUTS) > _LIGHT_SECONDS
        share = 4 if outline.structure.embedded else 2  # each token is a sample too
        part = max(_SMALLEST_BATCH if coupled else _FEWEST_LIGHT, self.inputs // share)
        self.light_inputs = min(LIGHT_INPUTS, self.observed, part if is_large else LIGHT_INPUTS)

        self._probes_asked = probes or Config.probes
        self._plan_fully()
        self.is_thrifty = (
            probes is None
            and self._products_cost() + self._spectrum_cost() > self._effort * _SECONDS
        )
        if self.is_thrifty:
            self._plan_thriftily()

    def chunk_size(self, probes: int, gram: bool) -> int:
        return self._gram_chunk if gram else self._chunk

    def vectors_at_once(self, values_each: int) -> int:
        return max(1, self._held // values_each)

    def _fastest_chunk(self) -> int:
        cached = max(_SMALLEST_CACHED_CHUNK, _CACHED_VALUES // self.widest)
        return min(cached, _LARGEST_CHUNK) if self._adapter.device == "cpu" else _LARGEST_CHUNK

    def _gram_rows(self) -> int:
        """The inputs whose products with every probe can be held at once."""
        return self._held // (self.probes * self.product_size)

    def _plan_fully(self) -> None:
        # One input's Gram matrices need all its products at once, and may take twice the room.
        fitting = max(_FEWEST_PROBES_FOR_MEMORY, 2 * self._held // self.product_size)
        self.probes = min(self._probes_asked, fitting)
        self.few_probes = probes_for_chi(self.probes, self.inputs)
        self.fully_probed = min(FULLY_PROBED_INPUTS, self.inputs)
        self._gram_chunk = _clamp(self._gram_rows(), self._chunk)
        self.spectrum_passes, self.spectrum_chunk = MOST_PASSES, self.inputs
        if self.coupled:
            self.fully_probed = _clamp(self._gram_rows(), self.fully_probed)
            self._gram_chunk = _clamp(self.inputs // _SPARSENESS, self.fully_probed)
            self.spectrum_chunk = self._gram_chunk
        self.spectrum_inputs = self._spectrum_inputs()

    def roughen(self) -> None:
        """For a reading that only has to judge: no spectrum, and one chunk of Gram matrices."""
        self.spectrum_inputs = 0
        if self.coupled:
            self.fully_probed = self._gram_chunk
        elif self.probes <= 2 * self.few_probes:  # a second chunk would cost more than it saves
            self.fully_probed = min(self.inputs, max(self.fully_probed, self._gram_chunk))

    def _spectrum_inputs(self) -> int:
        dense = dense_passes(self._outline, MOST_PASSES)
        if dense is None and not self._outline.has_vjp:
            return 0
        passes = dense or MOST_PASSES
        if passes <= 2 * TOP and not self.coupled:
            return _clamp(_SPECTRUM_PASSES // passes, self.inputs)
        # A large model's spectrum gets no more work than its probes do.
        work = max(2 * self.inputs * self.probes, self._held // self._outline.cost.activations)
        affordable = min(_SPECTRUM_PASSES, work) // passes
        if self.coupled:  # each chunk takes passes of the whole batch
            affordable = max(1, affordable // self.inputs) * self._gram_chunk
        return _clamp(affordable, self.fully_probed)

    def _plan_thriftily(self) -> None:
        """Cuts the spectrum, then the probes, then the inputs that get them all."""
        step = self._outline.cost.of_training_step(self.inputs)
        allowed = max(_SECONDS, step * (_STEPS_IF_COUPLED if self.coupled else _STEPS))
        allowed *= self._effort
        while self._spectrum_cost() > _SPECTRUM_SHARE * allowed and self.spectrum_inputs > 1:
            self.spectrum_inputs //= 2
        while self._spectrum_cost() > _SPECTRUM_SHARE * allowed and self._can_cut_passes():
            self.spectrum_passes -= 2
        allowed -= self._spectrum_cost()

        self.few_probes = min(self.few_probes, 1 if self.inputs >= 64 else 2)
        most_inputs = self.fully_probed = min(FULLY_PROBED_INPUTS, self.inputs)
        while True:
            self._gram_chunk = _clamp(self._gram_rows(), self._chunk)
            if self.coupled:  # one chunk, since each would take passes of the whole batch
                self.fully_probed = self._gram_chunk = _clamp(2 * self._gram_rows(), most_inputs)
            # The ratios' relative error is about 2 / (probes · √inputs).
            precise = 2 / ((self.probes - 1) * math.sqrt(self.fully_probed)) < _RATIO_ERROR
            if self._products_cost() <= (self._effort * _SECONDS if precise else allowed):
                return
            if self.probes > _FEWEST_PROBES:
                self.probes -= 1
            elif self.fully_probed > 2 and not self.coupled:
                self.fully_probed -= 1
            else:
                return

    def _can_cut_passes(self) -> bool:
        return self._outline.has_vjp and self.spectrum_passes > FEWEST_PASSES

    def _passes_cost(self, inputs: int, chunk: int) -> float:
        """Of one product at each of so many inputs."""
        if not inputs:
            return 0.0
        count, cost = math.ceil(inputs / chunk), self._outline.cost
        return count * cost.of_pass(self.inputs if self.coupled else math.ceil(inputs / count))

    def _products_cost(self) -> float:
        """Each probe takes a pass for the gains and one for chi, and two of each if coupled."""
        rest = self._passes_cost(self.inputs - self.fully_probed, self._chunk) * self.few_probes
        full = self._passes_cost(self.fully_probed, self._gram_chunk) * self.probes
        return 2 * (full + rest * (2 if self.coupled else 1))

    def _spectrum_cost(self) -> float:
        passes = dense_passes(self._outline, self.spectrum_passes) or self.spectrum_passes
        chunk = min(self.spectrum_chunk, self._chunk)
        return passes * self._passes_cost(self.spectrum_inputs, chunk)

    def notes(self) -> list[str]:
        count, notes = self.inputs, []
        if self.coupled and self._outline.divisible:
            by_norms = self._outline.structure.mixing == "batch_norm"
            cause = "Batch statistics are in use" if by_norms else "Samples affect each other"
            notes.append(f"{cause}: each Jacobian is one sample's in a batch of {count}.")
        if count < self._adapter.count:
            notes.append(f"To bound memory, only the first {count} inputs are used.")
        sample = f"{self.probes} probes at {self.fully_probed} of the inputs"
        if self.is_thrifty:
            notes.append(f"Participation is from {sample}; `probes` buys more precision.")
        elif self.probes < self._probes_asked or self.fully_probed < min(
            FULLY_PROBED_INPUTS, count
        ):
            notes.append(f"To bound memory, participation is from {sample}.")
        return notes + spectrum_notes(self._outline, self)


def _clamp(count: int, most: int) -> int:
    return max(1, min(count, most))
