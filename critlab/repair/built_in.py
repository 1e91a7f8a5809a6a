"""`--init isometric`: the isometric start of a built-in network, made on the host."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from critlab.activations import ACTIVATIONS
from critlab.config import Config
from critlab.config.rates import default_rate
from critlab.core.nn.layers import Activate, Affine
from critlab.core.nn.network import Network
from critlab.formatting import number
from critlab.repair.isometry import (
    Wiring,
    branch_size,
    centre_tap,
    is_mirrored,
    isometry,
    signal_size,
)

_LOGITS = 1.0  # their root mean square
_NODES = 200


def isometric_values(network: Network, input_q: float) -> NDArray[np.float32]:
    """The flat parameter vector, for inputs with this mean square."""
    config, flat = network.config, np.zeros(network.parameters.size, np.float32)
    full_skips = config.residual >= 1
    depth = 1 if full_skips else len(network.blocks)
    entering, reads_pairs = math.sqrt(input_q) or 1.0, False
    for index, block in enumerate(network.blocks):
        # A small signal is enlarged again for the head.
        is_last = block is network.blocks[-1] and not block.skip
        size = signal_size(config.activation, 1 if is_last else depth)
        activated, passed = _sizes_after(config.activation, size)
        weight = _outputs_first(block.affine, flat)
        writes_pairs = is_mirrored(config.activation) and len(weight) > 1
        if block.skip >= 1:
            wiring, scale = Wiring(), branch_size(len(network.blocks) - 1)
        else:
            wiring, scale = Wiring(reads_pairs, writes_pairs, skip=block.skip), size / entering
        wiring = wiring._replace(tap=centre_tap(weight.shape, wiring))
        weight[...] = scale * isometry(weight.shape, wiring, config.seed, index)
        for module in block.modules:
            if isinstance(module, Activate) and module.norm:
                module.norm[0].within(flat)[...] = size
        entering, reads_pairs = passed if writes_pairs else activated, writes_pairs

    head = _outputs_first(network.head, flat)
    scale = _LOGITS / (size if 0 < config.residual < 1 else activated)
    head[...] = scale * isometry(head.shape, Wiring(), config.seed, len(network.blocks))
    return flat


def isometric_notes(config: Config) -> list[str]:
    notes = []
    if config.residual > 1:
        notes.append("A skip above 1 multiplies the gain at every block, whatever the weights are.")
    if config.epochs and config.lr > 3 * (rate := default_rate(config)):
        notes.append(
            f"At this depth an isometric start suits a learning rate of about {number(rate, 1)},"
            " which is what it gets without --lr."
        )
    return notes


def _outputs_first(affine: Affine, flat: NDArray[np.float32]) -> NDArray[np.float32]:
    """A view shaped (outputs, inputs, *taps)."""
    weight: NDArray[np.float32] = affine.weight.within(flat)
    return np.moveaxis(weight, -1, 1) if affine.side else weight.reshape(len(weight), -1)


@functools.cache
def _sizes_after(activation: str, size: float) -> tuple[float, float]:
    """The root mean squares of f(h) and of f(h) - f(-h), for a Gaussian h of this size."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
    values = np.array([ACTIVATIONS[activation](size * z, float)[0] for z in nodes.tolist()])
    own, odd = (np.average(each**2, weights=weights) for each in (values, values - values[::-1]))
    return math.sqrt(own), math.sqrt(odd)
