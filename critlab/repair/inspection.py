"""What a model's weights show by themselves: a draw that cannot work, or that they were trained."""

import math

import numpy as np

from critlab.formatting import number
from critlab.models.layers import Layer, Matrix, Values

_LARGE_BIAS = 2.5
_LARGE_VARIANCE = 15  # times the fan-in. He's is 2, and an isometry of sigmoids has up to 13.
_FEWEST_VALUES = 8
_LARGEST_SIDE = 256  # of the corner of a matrix whose spectrum is taken
_ROUNDING = 1e-4
_SHUFFLES, _SPIKE = 8, 1.25
_GROWN = 1e-4, 0.1  # biases that began at zero reach such sizes together, which looks like a draw
_UNIFORM = 1.9  # the largest value over the root mean square, which for a uniform draw is √3
_ERRORS = 5  # standard errors


def size_of(values: Values) -> float:
    """The root mean square. It is NaN for no values, or if any is NaN."""
    return math.sqrt(np.square(abs(values), dtype=np.float64).mean()) if values.size else math.nan


def scale_to(values: Values, wanted: float, found: float) -> None:
    """In place, by what turns the size `found` into `wanted`, if anything does."""
    if 0 < found < math.inf:
        values *= wanted / found


def is_degenerate(weight: Values) -> bool:
    """Zero, not finite, all alike, or of one sign as from `rand` in place of `randn`."""
    if not (weight.any() and np.isfinite(weight).all()):
        return True
    return weight.size >= _FEWEST_VALUES and bool(abs(weight.mean()) > weight.std())


def is_set_by_hand(matrix: Matrix) -> bool:
    """Zero weights under a pattern of biases, as a spatial transformer's identity is."""
    has_pattern = matrix.bias is not None and len(np.unique(matrix.bias)) == 2 < matrix.bias.size
    return has_pattern and not matrix.weight.any()


def has_large_bias(matrix: Matrix) -> bool:
    return matrix.bias is not None and not size_of(matrix.bias) < _LARGE_BIAS


def _weights_that_train(layers: list[Layer]) -> list[Values]:
    return [
        matrix.weight
        for layer in layers
        if layer.kind not in ("norm", "embedding") and all(each.trains for each in layer.stored)
        for matrix in layer.matrices
    ]


def _are_mostly_degenerate(weights: list[Values]) -> bool:
    return 2 * sum(map(is_degenerate, weights)) > len(weights)


def is_mostly_degenerate(layers: list[Layer]) -> bool:
    return _are_mostly_degenerate(_weights_that_train(layers))


def oddity(layers: list[Layer]) -> str | None:
    """What is wrong with most of the matrices that train, whatever the signal shows."""
    weights = [weight for weight in _weights_that_train(layers) if weight.any()]
    if _are_mostly_degenerate(weights):
        return "most layers' weights are all alike or of one sign"
    biased = [e for layer in layers for e in layer.matrices if e.bias is not None and not e.use]
    if 2 * sum(map(has_large_bias, biased)) > len(biased):
        return "most layers' biases are far from zero"
    variances = [size_of(weight) ** 2 * weight[0].size for weight in weights]
    if weights and (usual := float(np.median(variances))) > _LARGE_VARIANCE:
        return f"the weights are about {number(math.sqrt(usual / 2), 2)} times as large as He's"
    return None


def sign_of_training(layers: list[Layer]) -> str | None:
    """Of the weights that train. It errs towards finding one, since the user can overrule that."""
    layers = [e for e in layers if e.stored and all(each.trains for each in e.stored)]
    layers = [e for e in layers if all(np.isfinite(each.values).all() for each in e.stored)]
    for layer in layers:
        if layer.kind == "norm" and any(map(_has_learned_norm, layer.matrices)):
            return f"the gains or shifts of {layer.name} vary"
    if name := _learned_bias([e for e in layers if e.kind != "norm"]):
        return f"the biases of {name} are unlike a random draw"
    for layer in layers:
        if layer.kind != "norm" and any(_has_spike(each.weight) for each in layer.matrices):
            return f"a few directions stand out in the weights of {layer.name}"
    return None


def _varies(values: Values) -> bool:
    return len(np.unique(values)) > min(2, values.size - 1) > 0


def _has_learned_norm(matrix: Matrix) -> bool:
    """Some starts draw the gains, as DCGAN's does, but none the shifts."""
    return _varies(matrix.weight if matrix.bias is None else matrix.bias)


def _learned_bias(layers: list[Layer]) -> str | None:
    """Biases are drawn as PyTorch does, or all from one distribution."""
    biased = [(e, each, each.bias) for e in layers for each in e.matrices if each.bias is not None]
    varied = [(layer, matrix, bias) for layer, matrix, bias in biased if _varies(bias)]
    ends = [matrix for _, matrix, _ in biased[:1] + biased[-1:]]
    # A bias may have been set to centre a signal, or to a prior.
    varied = [each for each in varied if not _is_isometry(each[1].weight)]
    if len(biased) > 2 and (len(varied) == 1 or all(each[1] in ends for each in varied)):
        return None
    drawn = [(layer.name, bias) for layer, matrix, bias in varied if not _is_default(layer, matrix)]
    if len(drawn) < 3:  # too few to show a common draw
        return drawn[0][0] if drawn else None
    usual = np.median([size_of(bias) for _, bias in drawn])
    if _GROWN[0] < usual < _GROWN[1]:
        return drawn[0][0]
    for name, bias in drawn:
        error = _ERRORS / math.sqrt(bias.size)
        if abs(math.log(size_of(bias) / usual)) > error or abs(bias.mean()) > error * usual:
            return name
    return None


def _is_default(layer: Layer, matrix: Matrix) -> bool:
    """Set around a value of its own, or uniform within the root of 1 / fan-in, which a few layers
    take from their outputs."""
    assert matrix.bias is not None
    if abs(matrix.bias.mean()) > max(1, 2 * matrix.bias.std()):
        return True
    bias, (outputs, inputs, *taps) = matrix.bias, matrix.weight.shape
    fans = [outputs] if layer.kind == "recurrent" else [inputs * math.prod(taps)]
    fans += [outputs * math.prod(taps)] if matrix.resamples else []
    # The largest of n draws falls short of this share of the bound once in 100,000 times.
    share = 1e-5 ** (1 / bias.size)
    bounds = [1 / math.sqrt(fan) for fan in fans]
    # Weights that are still uniform show the bound, also after the whole layer has been scaled.
    largest = float(abs(matrix.weight).max())
    if 0 < largest < _UNIFORM * size_of(matrix.weight):
        bounds.append(largest * (1 + 5 / matrix.weight.size))
    return any(share < abs(bias).max() / bound <= 1.01 for bound in bounds)


def _is_isometry(weight: Values) -> bool:
    """Its singular values are all alike or zero, as no step of training leaves them."""
    matrix = weight.reshape(len(weight), -1)
    if min(matrix.shape) < 2 or is_degenerate(matrix):
        return False
    # W·Wᵀ then stretches every vector of its range alike, so a few products tell.
    start = matrix @ np.random.default_rng(0).standard_normal(matrix.shape[1], np.float32)
    first, second = (each / size_of(each) for each in (start, matrix @ (matrix.T @ start)))
    return size_of(first - second) < _ROUNDING


def _has_spike(weight: Values) -> bool:
    """Training adds updates of low rank. The same values in any other order have none."""
    matrix = weight[:_LARGEST_SIDE].reshape(min(len(weight), _LARGEST_SIDE), -1)
    matrix = matrix[:, :_LARGEST_SIDE]
    if min(matrix.shape) < _FEWEST_VALUES or is_degenerate(matrix):
        return False
    random, matrix = np.random.default_rng(0), matrix - matrix.mean()
    shuffled = (random.permutation(matrix.ravel()).reshape(matrix.shape) for _ in range(_SHUFFLES))
    lead = _lead(matrix)
    return all(lead > _SPIKE * _lead(each) for each in shuffled)


def _lead(matrix: Values) -> float:
    """Of the top singular value over the upper quartile, so that a flat spectrum has none."""
    values = np.linalg.svd(matrix, compute_uv=False)
    return float(values[0] / max(values[len(values) // 4], 1e-3 * values[0]))
