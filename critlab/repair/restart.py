"""A new start for a user's model: one pass that sets each layer as the signal reaches it."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Literal

import numpy as np

from critlab.models.layers import Layer, Layers, Matrix, Stored, Values, row_blocks
from critlab.repair.inspection import has_large_bias, is_degenerate, size_of
from critlab.repair.isometry import (
    Wiring,
    branch_size,
    centre_tap,
    is_mirrored,
    isometry,
    signal_size,
)
from critlab.repair.roles import Part, Role, Roles

# `mend` redraws only weights that cannot work and clears only large biases. `rescale` also sets
# every scale and bias, and keeps the weights' directions. `isometric` draws them anew.
Strength = Literal["mend", "rescale", "isometric"]
Change = Literal["redrawn", "isometric", "scaled", "biases", "branches", "attention", "gates"]
Output = Callable[[], Values]


# Root mean squares.
_HEAD, _QUERY = 0.25, 0.7
_SELF_QUERY = 1.7  # with queries equal to keys, each token then attends mostly to itself
_MEMORY = 0.9  # the gain of a lone layer's recurrence
_DELAY = 3  # the steps for which a whole stack's carry gates hold a state
_GATES = 0.5  # what varies all the gates together
_STREAM = 13


class Restart:
    def __init__(self, model: Layers, roles: Roles, strength: Strength, seed: int) -> None:
        self._model, self._roles, self._strength, self._seed = model, roles, strength, seed
        self._random = np.random.default_rng([seed, _STREAM])
        self.changes: dict[Change, list[str]] = defaultdict(list)
        self._claimed: set[Stored] = set()
        self._paired: dict[Role, int] = {}  # the layers whose units are in pairs, and how many
        self._draws: dict[object, int] = {}

        every = roles.by_layer.values()
        trunk = [role for role in every if role.on_trunk and role.layer.kind != "norm"]
        self._depth = max(1, sum(_levels(role.layer) for role in trunk if not role.is_head))
        self._branches = sum(role.ends_branch for role in every)
        self._gates = sum(part.gate is not None for role in trunk for part in role.parts)
        self._cells = sum(_levels(role.layer) for role in trunk if role.layer.kind == "recurrent")
        heads = {each for role in every if role.is_head for each in role.layer.stored}
        tied = [e for e in model.layers if e.kind == "embedding" and heads.intersection(e.stored)]
        # Embeddings that are also the head's weights must be small, and all that is added to them.
        self._unit = tied[0].stored[0].values.shape[-1] ** -0.5 if tied else 1.0

    def run(self) -> None:
        with np.errstate(all="ignore"):
            self._model.visit(self._visit)

    def _visit(self, layer: Layer, signal: Values | None, output: Output) -> None:
        role = self._roles.by_layer.get(layer)
        weights = [each for each in layer.stored if each.values.ndim > 1] or layer.stored
        # Tied weights belong to the first layer that uses them.
        if not role or not weights or any(e in self._claimed or not e.trains for e in weights):
            return
        if signal is not None and not signal.size:  # an expert that was given nothing
            return
        self._claimed.update(layer.stored)
        for each in layer.stored:
            each.keep_original()

        def measured() -> Values:
            layer.push()
            return output()

        if layer.kind == "opaque":
            self._opaque(role, measured)
        elif self._strength == "mend":
            self._mend(role)
        elif layer.kind == "norm":
            self._norm(role)
        elif layer.kind == "embedding":
            self._embedding(layer)
        else:
            for matrix in layer.matrices:
                self._clear_bias(layer, matrix)
            start = {"linear": self._linear, "attention": self._attention}
            start.get(layer.kind, self._recurrent)(role, signal, measured)
        layer.push()

    def _note(self, change: Change, layer: Layer) -> None:
        if self.changes[change][-1:] != [layer.name]:
            self.changes[change].append(layer.name)

    def _mend(self, role: Role) -> None:
        layer = role.layer
        for matrix in layer.matrices:
            if has_large_bias(matrix):
                self._clear_bias(layer, matrix)
            if layer.kind == "norm" or (role.is_head and not matrix.weight.any()):
                continue
            if self._redraw_if_degenerate(layer, matrix.weight):
                rectified = any(is_mirrored(part.activation) for part in role.parts)
                if layer.kind == "embedding":
                    matrix.weight *= self._unit / size_of(matrix.weight)
                elif role.ends_branch:
                    matrix.weight *= branch_size(self._branches)
                elif rectified:
                    matrix.weight *= math.sqrt(2)

    def _clear_bias(self, layer: Layer, matrix: Matrix) -> None:
        if matrix.bias is not None and matrix.bias.any():
            matrix.bias[...] = 0
            self._note("biases", layer)

    def _redraw_if_degenerate(self, layer: Layer, weight: Values) -> bool:
        if degenerate := is_degenerate(weight):
            weight[...] = self._random.standard_normal(weight.shape) / math.sqrt(weight[0].size)
            self._note("redrawn", layer)
        return degenerate

    def _draw(self, layer: Layer, matrix: Matrix, wiring: Wiring, like: object = None) -> None:
        """With a gain of 1. Matrices that are `like` each other get the same draw."""
        weight = matrix.weight
        if self._strength == "isometric":
            index = self._draws.setdefault(like or matrix, len(self._draws))
            weight[...] = isometry(weight.shape, wiring, self._seed, index)
            self._note("isometric", layer)
        elif not self._redraw_if_degenerate(layer, weight):
            _scale(weight, 1 / math.sqrt(weight[0].size), size_of(weight))
            self._note("scaled", layer)

    def _size(self, role: Role, part: Part) -> float:
        """What the output's root mean square should be."""
        if role.ends_branch:
            self._note("branches", role.layer)
            return min(self._unit * branch_size(self._branches), _HEAD if role.is_head else 1)
        if role.is_head:
            return _HEAD
        if part.attention is not None:
            return self._query_size(role)
        if part.is_normalised or not role.on_trunk:
            return 1.0
        return signal_size(part.activation, self._depth)

    def _query_size(self, role: Role) -> float:
        self._note("attention", role.layer)
        return _SELF_QUERY if role.on_trunk and self._strength == "isometric" else _QUERY

    def _norm(self, role: Role) -> None:
        for matrix in role.layer.matrices:
            self._clear_bias(role.layer, matrix)
            # Some norms multiply by 1 + gain, and some residual branches start at zero.
            if matrix.weight.any():
                size = self._size(role, role.parts[0])
                if (matrix.weight != size).any():
                    matrix.weight[...] = size
                    self._note("scaled", role.layer)

    def _embedding(self, layer: Layer) -> None:
        for matrix in layer.matrices:
            self._redraw_if_degenerate(layer, matrix.weight)
            _scale(matrix.weight, self._unit, size_of(matrix.weight))
            self._note("scaled", layer)

    def _linear(self, role: Role, signal: Values | None, output: Output) -> None:
        layer, (whole,) = role.layer, role.layer.matrices
        parts = [(part, part.matrix or whole) for part in role.parts]
        self._draw_linear(role, parts, output)
        if signal is not None and not signal.any():  # the first state of a hand-written loop
            whole.weight *= _MEMORY
            return
        if not role.writers and signal is not None and role.call.entry is not None:
            self._standardise(whole, signal, output)
        found = size_of(output())
        for part, matrix in parts:
            gated = part.gate and role.on_trunk and matrix.bias is not None
            size = self._open(layer, part) if gated else self._size(role, part)
            _scale(matrix.weight, size, found)
            if matrix.bias is not None and not gated:
                _scale(matrix.bias, size, found)

    def _draw_linear(self, role: Role, parts: list[tuple[Part, Matrix]], output: Output) -> None:
        (whole,), plain = role.layer.matrices, not role.on_trunk or role.is_head
        wirings = [
            Wiring(groups=whole.groups) if plain else self._wiring(role, part, matrix)
            for part, matrix in parts
        ]

        def draw(tap: Callable[[tuple[int, ...]], tuple[int, ...] | None]) -> None:
            for (part, matrix), wiring in zip(parts, wirings, strict=True):
                wiring = wiring._replace(tap=wiring.tap and tap(wiring.tap))
                attends = part.attention is not None and role.on_trunk
                rows, width = matrix.weight.shape[:2]
                blocks = row_blocks(matrix.weight, 3 if attends and rows == 3 * width else 1)
                for weight in blocks:
                    own = matrix if len(blocks) == 1 else Matrix(weight)
                    self._draw(role.layer, own, wiring, part.attention if attends else None)

        draw(lambda centre: centre)
        if self._strength == "isometric" and any(wiring.tap for wiring in wirings):
            # The tap that reads each position itself loses nothing to the padding. In a causal
            # convolution that is the last, and a mask may hide both.
            last = tuple(side - 1 for side in whole.weight.shape[2:])
            at_centre = size_of(output())
            draw(lambda _: last)
            if size_of(output()) <= 1.01 * at_centre:
                draw(lambda centre: centre if at_centre else None)

    def _wiring(self, role: Role, part: Part, matrix: Matrix) -> Wiring:
        units, inputs = matrix.weight.shape[:2]
        widths = [self._paired.get(writer, 0) for writer in role.writers if not writer.ends_branch]
        paired = bool(widths) and all(widths) and inputs * matrix.groups in (sum(widths), *widths)
        if inputs == 1 and units == matrix.groups:  # depthwise, so pairs pass through
            wiring, keeps_pairs = Wiring(groups=matrix.groups), paired
        else:
            mirrored = is_mirrored(part.activation) and not part.gate
            keeps_pairs = bool(mirrored) and units >= 4 * matrix.groups
            wiring = Wiring(paired and inputs > 1, keeps_pairs, matrix.groups)
        if keeps_pairs:
            self._paired[role] = units
        tap = None if matrix.resamples else centre_tap(matrix.weight.shape, wiring)
        return wiring._replace(tap=tap or None)

    def _standardise(self, matrix: Matrix, signal: Values, output: Output) -> None:
        """The first layer takes out the inputs' offset, and the lead of any very large feature."""
        if signal.ndim == 2 == matrix.weight.ndim and len(signal) > 1:
            spreads = signal.std(0)
            if usual := np.median(spreads):
                matrix.weight /= np.where(spreads > 5 * usual, spreads / usual, 1)
        if matrix.bias is not None and len(signal) > 1:
            axis = 1 if matrix.weight.ndim > 2 and self._model.channels_first else -1
            values = np.moveaxis(output(), axis, -1)
            if values.shape[-1] == len(matrix.bias) and values.std(0).any():
                matrix.bias -= values.reshape(-1, len(matrix.bias)).mean(0)

    def _open(self, layer: Layer, part: Part) -> float:
        """Sets a gate's bias so that the signal passes. Returns the size of what varies it."""
        assert part.matrix and part.matrix.bias is not None
        opening = math.log(1 + self._gates) if part.activation == "sigmoid" else 1.0
        part.matrix.bias[...] = -opening - 1 if part.gate == "shut" else opening
        self._note("gates", layer)
        return 1.0 if part.gate == "shut" else _GATES / math.sqrt(self._gates)

    def _attention(self, role: Role, signal: Values | None, output: Output) -> None:
        layer, entering = role.layer, 1.0 if signal is None else size_of(signal)
        for matrix in layer.matrices:
            is_query = matrix.use in ("query", "key")
            self._draw(layer, matrix, Wiring(), role if is_query and role.on_trunk else None)
            if matrix.use != "output":
                _scale(matrix.weight, self._query_size(role) if is_query else 1.0, entering)
        size = self._size(role, role.parts[0])
        _scale(layer.matrices[-1].weight, size, size_of(output()))

    def _recurrent(self, role: Role, signal: Values | None, output: Output) -> None:
        """The more layers there are in a row, the less each may bend and delay the signal."""
        layer, cells = role.layer, max(1, self._cells) if role.on_trunk else 1
        size = signal_size(layer.activation, cells)
        if role.ends_branch:
            size = min(size, 2 * self._size(role, role.parts[0]))
        for matrix in layer.matrices:
            self._draw(layer, matrix, Wiring())
            if matrix.is_recurrent:
                matrix.weight *= _MEMORY / math.sqrt(cells)
                continue
            entering = size if matrix.level or signal is None else size_of(signal)
            _scale(matrix.weight, size, entering)
            if matrix.use == "carry" and matrix.bias is not None:
                matrix.bias[...] = math.log(_DELAY / cells)
                self._note("gates", layer)
        if inner := [e.weight for e in layer.matrices if e.level and not e.is_recurrent]:
            # Only the top layer can be seen, so all get the gain that would suit one above it.
            _solve(inner, lambda gain: gain * size_of(output()) / size)

    def _opaque(self, role: Role, output: Output) -> None:
        call, layer = role.call, role.layer
        steps = self._roles.steps[call.first : call.stop]
        shapes = {tuple(each.shape) for step in steps for each in step.weights or ()}
        weights = [each.values for each in layer.stored if each.values.shape in shapes]
        redrawn = [self._redraw_if_degenerate(layer, weight) for weight in weights]
        if weights and (any(redrawn) or self._strength != "mend"):
            size = self._size(role, role.parts[0])
            _solve(weights, lambda _: size_of(output()) / size)
            self._note("scaled", layer)


def _levels(layer: Layer) -> int:
    return 1 + max((matrix.level for matrix in layer.matrices), default=0)


def _scale(values: Values, wanted: float, found: float) -> None:
    if 0 < found < math.inf:
        values *= wanted / found


def _solve(weights: list[Values], ratio: Callable[[float], float]) -> None:
    """Scales `weights` by the gain at which `ratio` is 1, by bisection of its logarithm.

    They are left as they were if no gain in reach gives that.
    """
    originals, low, high = [weight.copy() for weight in weights], -8.0, 8.0

    def apply(gain: float) -> float:
        for weight, original in zip(weights, originals, strict=True):
            weight[...] = original * gain
        return gain

    for _ in range(11):
        middle = (low + high) / 2
        low, high = (middle, high) if ratio(apply(math.exp(middle))) < 1 else (low, middle)
    apply(math.exp(low) if -8 < low < high < 8 else 1.0)
