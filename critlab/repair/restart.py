"""A new start for a user's model: one pass that sets each layer as the signal reaches it."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from critlab.models.layers import Layer, Layers, Matrix, Stored, Values
from critlab.repair.drawing import Drawing, Output
from critlab.repair.inspection import has_large_bias, is_set_by_hand, scale_to, size_of
from critlab.repair.isometry import (
    Wiring,
    is_mirrored,
    signal_size,
)
from critlab.repair.roles import Part, Role, Roles
from critlab.repair.sizes import Sizes

# `mend` redraws only weights that cannot work and clears only large biases. `rescale` also sets
# every scale and bias, and keeps the weights' directions. `isometric` draws them anew.
Strength = Literal["mend", "rescale", "isometric"]

_GATES = 0.5  # what varies all the gates together

_SAME = 0.1  # a share by which sizes differ
_OFFSET = 0.3  # of an output's size: any less is left in it
_RAW = 30  # inputs this large are in units of their own
_UNEVEN = 10  # the widest column's deviation over the median's
_NARROWEST = 0.1  # a deviation: that of a rare category
# A step of Adam is the same for a weight of any size, so no one layer can take raw inputs down to
# 1 with weights that survive it. The first leaves this power of their size to the next.
_RAW_KEPT = 0.6

_MEMORY = 0.9  # the gain of a lone layer's recurrence
_DELAY = 3  # the steps for which a whole stack's carry gates hold a state
_LIFT = 1.5  # a shift that puts a normalised signal on a rectifier's straight side
_REACH, _HALVINGS = 8.0, 11  # of a search for the logarithm of a gain


class Restart:
    def __init__(self, model: Layers, roles: Roles, strength: Strength, seed: int) -> None:
        self._model, self._roles, self._strength = model, roles, strength
        self._drawing = Drawing(strength == "isometric", seed)
        self.changes, self._note = self._drawing.changes, self._drawing.note
        self._claimed: set[Stored] = set()

        self._sizes = Sizes(roles, self._drawing.isometric)
        trunk = [role for role in roles.by_layer.values() if role.on_trunk]
        self._gates = sum(part.gate is not None for role in trunk for part in role.parts)
        self._cells = sum(_levels(role.layer) for role in trunk if role.layer.kind == "recurrent")

    def run(self) -> None:
        with np.errstate(all="ignore"):
            self._model.visit(self._visit)

    def _visit(self, layer: Layer, inputs: list[Values], output: Output) -> None:
        role = self._roles.by_layer.get(layer)
        weights = [each for each in layer.stored if each.values.ndim > 1] or layer.stored
        # Tied weights belong to the first layer that uses them.
        if not role or not weights or any(e in self._claimed or not e.trains for e in weights):
            return
        if inputs and not inputs[0].size:  # an expert that was given nothing
            return
        if layer.kind == "linear" and is_set_by_hand(layer.matrices[0]):
            return
        self._claimed.update(layer.stored)
        for each in layer.stored:
            each.keep_original()

        def measured() -> Values:
            layer.push()
            return output()

        for matrix in layer.matrices:
            has_bias = matrix.bias is not None and matrix.bias.any()
            if has_bias and (self._strength != "mend" or has_large_bias(matrix)):
                matrix.bias[...] = 0  # type: ignore[index]
                self._note("biases", layer)
        if layer.kind == "opaque":
            self._opaque(role, measured)
        elif layer.kind == "norm":
            self._norm(role, measured)
        elif layer.kind == "embedding":
            self._embedding(layer)
        elif self._strength == "mend":
            self._mend(role)
        elif inputs:
            start = {"linear": self._linear, "attention": self._attention}
            start.get(layer.kind, self._recurrent)(role, inputs, measured)
        layer.push()

    def _mend(self, role: Role) -> None:
        rectified = any(is_mirrored(part.activation) for part in role.parts)
        for matrix in role.layer.matrices:
            may_be_zero = (role.is_head or role.ends_branch) and not rectified
            if may_be_zero and not matrix.weight.any():
                continue
            if self._drawing.redraw_if_degenerate(role.layer, matrix.weight):
                he = math.sqrt(2) if rectified else 1.0
                matrix.weight *= self._sizes.branch if role.ends_branch else he

    def _size(self, role: Role, part: Part) -> float:
        if role.ends_branch:
            self._note("branches", role.layer)
        elif part.attention is not None and not role.is_head:
            self._note("attention", role.layer)
        return self._sizes.of(role, part)

    def _norm(self, role: Role, output: Output) -> None:
        for matrix in role.layer.matrices:
            # Some norms multiply by 1 + gain, and some residual branches start at zero.
            is_shut = not matrix.weight.any() and not role.ends_branch and not output().any()
            if is_shut or (matrix.weight.any() and self._strength != "mend"):
                size = self._size(role, role.parts[0])
                if (matrix.weight != size).any():
                    matrix.weight[...] = size
                    self._note("scaled", role.layer)
            # Pairs that have been rectified once no longer mirror each other about zero.
            if matrix.bias is not None and any(map(self._drawing.passes_pairs, role.writers)):
                matrix.bias[...] = _LIFT

    def _embedding(self, layer: Layer) -> None:
        for matrix in layer.matrices:
            if self._drawing.redraw_if_degenerate(layer, matrix.weight) or self._strength != "mend":
                found = size_of(matrix.weight)
                if not math.isclose(found, self._sizes.embedding, rel_tol=_SAME):
                    scale_to(matrix.weight, self._sizes.embedding, found)
                    self._note("scaled", layer)

    def _linear(self, role: Role, inputs: list[Values], output: Output) -> None:
        (whole,) = role.layer.matrices
        parts = [(part, part.matrix or whole) for part in role.parts]
        self._drawing.draw_linear(role, parts, output)
        if not inputs[0].any():  # the first state of a hand-written loop
            whole.weight *= _MEMORY
            return
        if role.is_first and size_of(inputs[0]) > _RAW:
            self._even_out(role.layer, whole, inputs[0])
        if role.is_first or role.is_head or (self._drawing.isometric and role.on_trunk):
            self._centre(whole, output())
        found = size_of(output())
        for part, matrix in parts:
            if part.gate and role.on_trunk and (matrix.bias is not None or part.is_share):
                self._open(part, matrix, found)
                self._note("gates", role.layer)
                continue
            size = self._size(role, part)
            for values in (matrix.weight, matrix.bias):
                if values is not None:
                    scale_to(values, size, found)

    def _by_unit(self, matrix: Matrix, values: Values) -> Values:
        """A row for each of a layer's inputs, or for each of its outputs."""
        axis = 1 if matrix.weight.ndim > 2 and self._model.channels_first else -1
        return np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)

    def _even_out(self, layer: Layer, matrix: Matrix, inputs: Values) -> None:
        """So that a table's widest columns do not drown the others."""
        columns = self._by_unit(matrix, inputs)
        deviations = columns.std(1)
        if len(columns) != matrix.weight.shape[1] or not deviations.any():
            return
        if deviations.max() > _UNEVEN * np.median(deviations[deviations > 0]):
            sizes = np.where(deviations > 0, deviations, 1 + abs(columns[:, 0]))
            np.moveaxis(matrix.weight, 1, -1)[...] /= sizes.clip(min=_NARROWEST)
            self._sizes.first = size_of(inputs) ** _RAW_KEPT
            self._note("columns", layer)

    def _centre(self, matrix: Matrix, output: Values) -> None:
        """Takes out what all inputs share, so that its scale is set by what tells them apart."""
        by_unit = self._by_unit(matrix, output)
        if matrix.bias is None or len(by_unit) != len(matrix.bias) or not by_unit.std(1).any():
            return
        if size_of(offset := by_unit.mean(1)) > _OFFSET * size_of(output):
            matrix.bias -= offset

    def _open(self, part: Part, matrix: Matrix, found: float) -> None:
        """The more gates there are in a row, the wider each must stand."""
        opening = math.log(1 + self._gates) if part.activation == "sigmoid" else 1.0
        is_shut = part.gate == "shut"
        if matrix.bias is not None:
            matrix.bias[...] = -opening - 1 if is_shut else opening
        scale_to(matrix.weight, 1.0 if is_shut else _GATES / math.sqrt(self._gates), found)

    def _attention(self, role: Role, inputs: list[Values], output: Output) -> None:
        """The queries come first, and then what they attend to, if that differs."""
        context = next((each for each in inputs[1:2] if each.ndim == inputs[0].ndim), inputs[0])
        self._note("attention", role.layer)
        for matrix in role.layer.matrices:
            is_query = matrix.use in ("query", "key")
            like = role if is_query and role.on_trunk else matrix
            self._drawing.draw(role.layer, matrix.weight, Wiring(), like)
            if matrix.use == "output":
                scale_to(matrix.weight, self._size(role, role.parts[0]), size_of(output()))
            else:
                entering = size_of(inputs[0] if matrix.use == "query" else context)
                scale_to(matrix.weight, self._sizes.query(role) if is_query else 1.0, entering)

    def _recurrent(self, role: Role, inputs: list[Values], output: Output) -> None:
        """The more layers there are in a row, the less each may bend and delay the signal."""
        layer, cells = role.layer, max(1, self._cells) if role.on_trunk else 1
        size = signal_size(layer.activation, cells)
        if role.ends_branch:
            size = min(size, 2 * self._size(role, role.parts[0]))
        for matrix in layer.matrices:
            self._drawing.draw(layer, matrix.weight, Wiring(), matrix)
            if matrix.is_recurrent:
                matrix.weight *= _MEMORY / math.sqrt(cells)
                continue
            scale_to(matrix.weight, size, size if matrix.level else size_of(inputs[0]))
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
        redrawn = [self._drawing.redraw_if_degenerate(layer, weight) for weight in weights]
        if weights and (any(redrawn) or self._strength != "mend"):
            size = self._size(role, role.parts[0])
            if _solve(weights, lambda _: size_of(output()) / size):
                self._note("scaled", layer)


def _levels(layer: Layer) -> int:
    return 1 + max((matrix.level for matrix in layer.matrices), default=0)


def _solve(weights: list[Values], ratio: Callable[[float], float]) -> bool:
    """Scales `weights` by the gain at which `ratio` is 1, if one in reach gives that."""
    originals, low, high = [weight.copy() for weight in weights], -_REACH, _REACH

    def apply(gain: float) -> float:
        for weight, original in zip(weights, originals, strict=True):
            weight[...] = original * gain
        return gain

    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if ratio(apply(math.exp(middle))) < 1 else (low, middle)
    found = -_REACH < low < high < _REACH
    apply(math.exp(low) if found else 1.0)
    return found
