"""The GPU memory that a run takes at its peak, counted tensor by tensor."""

import itertools
import math
from typing import TYPE_CHECKING, NamedTuple

from critlab.core.devices.interface import LANES, Samples, packs_for
from critlab.core.nn.network import Network
from critlab.core.nn.trainer import packs_per_chunk
from critlab.core.subject import CoreSubject
from critlab.data.dataset import Dataset
from critlab.errors import InputError
from critlab.measure.spectrum import TOP, dense_passes
from critlab.measure.subject import OBSERVED_INPUTS
from critlab.measure.tuning import tuning_sample

if TYPE_CHECKING:
    from critlab.core.devices.gpu.device import GpuDevice

_FLOAT, _DOUBLE = 4, 8
_GAPS = 1.1  # that tensors of unlike sizes leave between them
_SMALLEST_CHUNK = 1 << 20
_FAN_PACKS, _FAN_SCALES = 8, 11
_SMALLER_NETWORK = "Lower --depth, --channels, --width or --grid"


class Need(NamedTuple):
    size: int  # bytes
    remedy: str


class Footprint(NamedTuple):
    parameters: Need
    data: Need
    step: Need  # a graph's temporaries, which are kept for it between steps
    measuring: Need  # the largest part of a snapshot

    @property
    def size(self) -> int:
        return sum(need.size for need in self)


def take_room(device: "GpuDevice", network: Network, data: Dataset) -> None:
    """Shrink the device's chunks until they leave half of what is spare, and reserve the memory."""
    free = device.free_bytes()
    needs = footprint(device, network, data)
    while needs.size + needs.measuring.size > free and device.chunk_bytes > _SMALLEST_CHUNK:
        device.chunk_bytes //= 2
        needs = footprint(device, network, data)
    if needs.size > free:
        raise InputError(
            f"This run needs {_amount(needs.size)} of GPU memory, and {_amount(free)} is free. "
            f"{max(needs).remedy}, or use --device cpu."
        )
    device.runtime.reserve(needs.size - needs.step.size)


def _amount(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"


class _PackBytes:
    """What one pack takes in each kind of pass."""

    def __init__(self, network: Network) -> None:
        blocks = [
            [_FLOAT * LANES * math.prod(s) for s in (b.shape_in, *(m.shape_out for m in b.modules))]
            for b in network.blocks
        ]
        self.input, self.features = blocks[0][0], blocks[-1][-1]
        self.logits = _FLOAT * LANES * network.classes
        # For derivatives, every module's output is kept.
        self.kept = self.input + sum(sum(block[1:]) for block in blocks) + self.logits
        # A block's tensors go only when the next block is done.
        pairs = itertools.pairwise([[self.input], *blocks, [0, self.logits, self.logits]])
        self.forward = self.input + max(sum(before) + sum(block[1:]) for before, block in pairs)
        # A tangent has two modules' outputs at once. Past the first block, a second one waits.
        self.jvp = max(
            (2 if index else 1) * entering + max(map(sum, itertools.pairwise(outputs)))
            for index, (entering, *outputs) in enumerate(blocks)
        )
        # Those that are left when the block is done.
        self.ends = max(block[-1] + (block[0] if n else 0) for n, block in enumerate(blocks))
        # The gradient of the features is held until the pass ends.
        held = [self.features + sum(block) for block in blocks[:-1]]
        self.vjp = self.logits + max([sum(blocks[-1]), *held])


def footprint(device: "GpuDevice", network: Network, data: Dataset) -> Footprint:
    config, pack = network.config, _PackBytes(network)
    arrays = [data.x_test, data.y_test, *((data.x_train, data.y_train) if config.epochs else ())]
    vectors = 4 if config.epochs else 1  # values, gradient and two moments
    rows = 0 if data.classes else len(data.y_test) + len(data.y_train)  # of the targets
    decays = network.parameters.size // LANES if config.weight_decay else 0
    step = 0
    if config.epochs:
        batch = packs_for(min(config.batch_size, len(data.y_train))) + bool(config.hold_chi)
        step = batch * (pack.kept + pack.vjp) + _gradient_parts(device, network, batch)
    measuring = max(_measuring(device, network, len(data.y_test), pack))
    return Footprint(
        Need(_FLOAT * (vectors * network.parameters.size + decays), _SMALLER_NETWORK),
        Need(
            sum(array.nbytes for array in arrays) + 4 * rows, "Lower --n-train, --n-test or --grid"
        ),
        Need(step, "Lower --batch-size"),
        Need(int(_GAPS * measuring.size), measuring.remedy),
    )


def _measuring(device: "GpuDevice", network: Network, tests: int, pack: _PackBytes) -> list[Need]:
    """The parts of a snapshot, the fan and the critical start, which take turns."""
    config, chunk = network.config, packs_per_chunk(device, network)
    subject = CoreSubject(device, network, Samples(None, None), min(config.probe_inputs, tests))
    budget, passes = subject.budget, dense_passes(subject.outline, subject.budget.spectrum_passes)
    few = budget.few_probes
    packs = packs_for(min(budget.inputs - budget.fully_probed, budget.chunk_size(few, gram=False)))
    with_spectrum, vectors = (max(1, packs), passes) if passes else (1, TOP)
    at_once = math.ceil(vectors / math.ceil(vectors * with_spectrum / chunk))
    weights = {block.affine.weight.size for block in network.blocks}
    fan = min(_FAN_PACKS, packs_for(budget.inputs)) if config.fan else 0
    tuned, probes = tuning_sample(subject.outline, tests)
    sizes = [
        packs_for(budget.inputs) * pack.input,
        packs * (pack.kept + few * pack.jvp),
        with_spectrum * (pack.kept + at_once * pack.vjp),
        min(chunk, packs_for(tests)) * pack.forward,
        packs_for(min(OBSERVED_INPUTS, budget.inputs)) * pack.forward,
        pack.kept + pack.vjp + _FLOAT * sum(weights) + _gradient_parts(device, network, 1),
        fan * (_FAN_SCALES * _FLOAT * LANES * network.widest + pack.forward),
        packs_for(tuned) * (pack.forward + probes * pack.jvp) if config.init == "critical" else 0,
    ]
    with_gram = pack.ends + _DOUBLE * LANES * budget.probes
    grams = pack.kept + budget.probes * max(pack.jvp, with_gram)
    remedy = "Lower --probes" if grams > 2 * pack.kept else _SMALLER_NETWORK
    return [Need(grams, remedy), *(Need(size, _SMALLER_NETWORK) for size in sizes)]


def _gradient_parts(device: "GpuDevice", network: Network, packs: int) -> int:
    """A weight's gradient is summed in parts, each as large as the weight."""
    return max(
        device.gradient_scratch(affine.weight.shape, packs * math.prod(affine.shape_out[:2]))
        for affine in (*(block.affine for block in network.blocks), network.head)
    )
