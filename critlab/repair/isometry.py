"""The isometric start's construction, for the built-in networks and for users' models.

A deep network trains if it starts as an isometry: orthogonal matrices, at one tap of a convolution
(Xiao et al. 2018), around activations that act linearly. An odd one, such as tanh, does so for a
small signal. Any other is made odd by mirroring (Balduzzi et al. 2017): units come in pairs that
get h and -h, and the next layer reads f(h) - f(-h), which for ReLU, GELU and SiLU is exactly h.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from critlab.core.nn.initial import haar

Values = NDArray[Any]

_LAYER_STREAM, _SUBSPACE_STREAM = 11, 12

# By their names here, in PyTorch and in Keras, without underscores.
_ODD = {"linear", "tanh", "erf", "sin", "softsign"}
# f(h) - f(-h) is a multiple of h, or for a ReLU6 is so up to 6.
_EXACT = {"linear", "relu", "relu6", "hardtanh", "leakyrelu", "prelu", "softplus"}
_EXACT |= {"gelu", "silu", "swish", "hardswish", "hardsilu"}
# How far from 0 the others stay as straight as tanh does up to 1.
_STRAIGHT = {"sigmoid": 2.4, "hardsigmoid": 2.4, "mish": 2.0, "elu": 1.0, "celu": 1.0, "selu": 1.0}
SIGMOIDS = {"sigmoid", "hardsigmoid"}  # odd but for an offset
_BOUNDED = _ODD - {"linear"} | {"relu6", "hardtanh"} | SIGMOIDS
ACTIVATIONS = _ODD | _EXACT | _STRAIGHT.keys()

_BEND = 0.7  # q·√depth. The variance of the Jacobian's spectrum is about 8·depth·q² for tanh.
_BRANCHES = 0.5  # the size of all residual branches together, against the stream's


class Wiring(NamedTuple):
    reads_pairs: bool = False
    writes_pairs: bool = False
    groups: int = 1
    tap: tuple[int, ...] | None = None  # the only one in use, or None for all
    skip: float = 0.0  # the part of the isometry that a skip around the layer supplies


def is_mirrored(activation: str | None) -> bool:
    return activation is not None and activation.replace("_", "") not in _ODD


def is_unbounded(activation: str | None) -> bool:
    return (activation or "linear").replace("_", "") not in _BOUNDED


def signal_size(activation: str | None, depth: int) -> float:
    """The root mean square to give an activation that the signal passes `depth` times."""
    name = (activation or "linear").replace("_", "")
    if name in _EXACT:
        return 1.0
    return _STRAIGHT.get(name, 1.0) * math.sqrt(_BEND / math.sqrt(depth))


def branch_size(branches: int) -> float:
    return _BRANCHES / math.sqrt(branches)


def centre_tap(shape: tuple[int, ...], wiring: Wiring) -> tuple[int, ...] | None:
    """None for a kernel that widens the signal, which has room for its neighbours too."""
    outputs, inputs = _signal_widths(shape, wiring)
    return None if outputs > inputs else tuple((side - 1) // 2 for side in shape[2:])


def isometry(shape: tuple[int, ...], wiring: Wiring, seed: int, layer: int) -> Values:
    """A weight shaped (outputs, inputs of a group, *taps) that keeps the signal's mean square."""
    random = np.random.default_rng([seed, _LAYER_STREAM, layer])
    outputs, inputs = _signal_widths(shape, wiring)
    weight = np.zeros(shape, np.float32)
    in_use: Any = (..., *(wiring.tap or ()))
    for group in np.split(weight[in_use], wiring.groups):
        matrix = _orthogonal(random, outputs, inputs * math.prod(group.shape[2:]), seed)
        matrix = matrix - wiring.skip * np.eye(*matrix.shape)
        matrix = matrix.reshape(outputs, inputs, *group.shape[2:])
        if wiring.reads_pairs:
            matrix = _paired(matrix, 1)
        if wiring.writes_pairs:
            matrix = _paired(matrix, 0)
        # Of an odd number of units, the last has no partner. It gets a copy, and is not read.
        group[: len(matrix), : matrix.shape[1]] = matrix
        group[len(matrix) :] = group[0]
    return weight


def _orthogonal(random: np.random.Generator, outputs: int, inputs: int, seed: int) -> Values:
    """Every layer that widens from n to m uses the same subspace, and every layer that narrows
    from m to n reads it. So a block that does both loses nothing."""
    narrow, wide = sorted((outputs, inputs))
    if wide == 1:  # a depthwise kernel, which must not swap a pair's signs
        return np.ones((1, 1))
    matrix = haar(random, narrow, narrow)
    if narrow == wide:
        return matrix
    matrix = _subspace(wide, narrow, seed) @ matrix
    return math.sqrt(outputs / inputs) * matrix if outputs > inputs else matrix.T


@functools.lru_cache(maxsize=2)
def _subspace(wide: int, narrow: int, seed: int) -> Values:
    return haar(np.random.default_rng([seed, _SUBSPACE_STREAM, wide, narrow]), wide, narrow)


def _signal_widths(shape: tuple[int, ...], wiring: Wiring) -> tuple[int, int]:
    outputs = shape[0] // wiring.groups // (2 if wiring.writes_pairs else 1)
    return outputs, shape[1] // (2 if wiring.reads_pairs else 1)


def _paired(matrix: Values, axis: int) -> Values:
    """Partners are neighbours, so that groups, heads and concatenations keep them together."""
    paired = np.repeat(matrix, 2, axis)
    np.moveaxis(paired, axis, 0)[1::2] *= -1
    return paired
