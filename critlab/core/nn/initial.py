"""Initial parameters. They are drawn on the host, so every device starts from the same ones."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from critlab.core.nn.layers import Affine
from critlab.core.nn.network import Network

_HEAD_VARIANCE = 2.0  # the head is no block, so sigma_w2 leaves it alone
_SMALL_NETWORK = 2**23  # parameters

# A weight's shape, and whether it is a convolution's.
Plan = tuple[tuple[int, ...], bool]


def initial_values(network: Network) -> NDArray[np.float32]:
    """The flat parameter vector. For one seed, sigma_w2 and sigma_b2 only rescale it."""
    config = network.config
    affines: list[Affine] = [*(block.affine for block in network.blocks), network.head]
    plans = tuple((affine.weight.shape, bool(affine.side)) for affine in affines)
    draw = _remembered_draws if network.parameters.size < _SMALL_NETWORK else _unit_draws
    flat = np.zeros(network.parameters.size, np.float32)
    draws = draw(config.seed, config.init == "orthogonal", plans)
    for affine, (weight, bias) in zip(affines, draws, strict=True):
        is_head = affine is network.head
        scale = math.sqrt(_HEAD_VARIANCE if is_head else config.sigma_w2)
        np.multiply(weight, scale, out=affine.weight.within(flat))
        if affine.bias and not is_head:
            affine.bias.within(flat)[...] = math.sqrt(config.sigma_b2) * bias
    for parameter in network.parameters.by_name.values():
        if parameter.role == "gamma":
            parameter.within(flat)[...] = 1
    return flat


def _unit_draws(
    seed: int, orthogonal: bool, plans: tuple[Plan, ...]
) -> list[tuple[NDArray[np.float32], NDArray[np.float32]]]:
    """Each layer's weight and bias for sigma_w2 = sigma_b2 = 1. The last is the head's."""
    draws = []
    for index, (shape, convolution) in enumerate(plans):
        random = np.random.default_rng([seed, 1, index])
        if orthogonal and index < len(plans) - 1:
            weight = _orthogonal(random, shape, convolution)
        else:
            weight = random.standard_normal(shape, np.float32)
            weight /= math.sqrt(weight[0].size)
        draws.append((weight, random.standard_normal(shape[0], np.float32)))
    return draws


# In a sweep over the variances, drawing the same weights again would cost more than measuring them.
_remembered_draws = functools.lru_cache(maxsize=3)(_unit_draws)


def _orthogonal(
    random: np.random.Generator, shape: tuple[int, ...], convolution: bool
) -> NDArray[np.float32]:
    """A random orthogonal matrix; for a convolution, at the centre tap alone (delta-orthogonal)."""
    weight = np.zeros(shape, np.float32)
    centre = (shape[1] - 1) // 2
    matrix = weight[:, centre, centre] if convolution else weight.reshape(shape[0], -1)
    outputs, inputs = matrix.shape
    basis = haar(random, max(matrix.shape), min(matrix.shape))
    # Rows have the same mean square norm as Gaussian ones, whether the layer widens or narrows.
    matrix[...] = math.sqrt(outputs / inputs) * basis if outputs >= inputs else basis.T
    return weight


def haar(random: np.random.Generator, rows: int, columns: int) -> NDArray[np.float64]:
    """Orthonormal columns, drawn uniformly."""
    basis, triangle = np.linalg.qr(random.standard_normal((rows, columns)))
    basis *= np.sign(np.diag(triangle))  # without this, QR's sign convention biases the draw
    return basis
