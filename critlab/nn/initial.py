"""Initial parameters. They are drawn on the host, so every device starts from the same ones."""

import math

import numpy as np
from numpy.typing import NDArray

from critlab.nn.layers import Affine
from critlab.nn.network import Network

_HEAD_VARIANCE = 2.0  # the head is no block, so sigma_w2 leaves it alone


def initial_values(network: Network) -> NDArray[np.float32]:
    """The flat parameter vector. For one seed, sigma_w2 and sigma_b2 only rescale it."""
    config = network.config
    flat = np.zeros(network.parameters.size, np.float32)
    draw = _orthogonal if config.init == "orthogonal" else _gaussian
    for index, block in enumerate(network.blocks):
        random, affine = np.random.default_rng([config.seed, 1, index]), block.affine
        draw(random, affine, affine.weight.within(flat), config.sigma_w2)
        if affine.bias:
            noise = random.standard_normal(affine.bias.size)
            affine.bias.within(flat)[...] = math.sqrt(config.sigma_b2) * noise
    head = network.head
    _gaussian(
        np.random.default_rng([config.seed, 2]), head, head.weight.within(flat), _HEAD_VARIANCE
    )
    for parameter in network.parameters.by_name.values():
        if parameter.role == "gain":
            parameter.within(flat)[...] = 1
    return flat


def _gaussian(
    random: np.random.Generator, affine: Affine, weight: NDArray[np.float32], variance: float
) -> None:
    random.standard_normal(dtype=np.float32, out=weight)
    weight *= math.sqrt(variance / weight[0].size)


def _orthogonal(
    random: np.random.Generator, affine: Affine, weight: NDArray[np.float32], variance: float
) -> None:
    """A random orthogonal matrix; for a convolution, at the centre tap alone (delta-orthogonal)."""
    if affine.side:
        centre = (affine.side - 1) // 2
        matrix = weight[:, centre, centre]
    else:
        matrix = weight.reshape(len(weight), -1)
    outputs, inputs = matrix.shape
    basis, triangle = np.linalg.qr(random.standard_normal((max(matrix.shape), min(matrix.shape))))
    basis *= np.sign(np.diag(triangle))  # without this, QR's sign convention biases the draw
    # Rows have the same mean square norm as Gaussian ones, whether the layer widens or narrows.
    scale = math.sqrt(variance * max(1, outputs / inputs))
    matrix[...] = scale * (basis if outputs >= inputs else basis.T)
