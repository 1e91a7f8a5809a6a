"""The directions of a user's weights: drawn anew as an isometry, or kept wherever they can work."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Literal

import numpy as np

from critlab.models.layers import Layer, Matrix, Values, row_blocks
from critlab.repair.inspection import is_degenerate, scale_to, size_of
from critlab.repair.isometry import SIGMOIDS, Wiring, centre_tap, is_mirrored, isometry
from critlab.repair.roles import Part, Role

Change = Literal[
    "redrawn", "isometric", "scaled", "columns", "biases", "branches", "attention", "gates"
]
Output = Callable[[], Values]  # of a layer, with its weights as they are now
Tap = tuple[int, ...] | None

_STREAM = 13
_FEWEST_PAIRED = 4  # units: half of them is what a mirrored layer can carry


class Drawing:
    """Leaves each matrix with a gain of 1."""

    def __init__(self, isometric: bool, seed: int) -> None:
        self.isometric, self._seed = isometric, seed
        self._random = np.random.default_rng([seed, _STREAM])
        self.changes: dict[Change, dict[str, None]] = defaultdict(dict)  # the layers, in order
        self._paired: dict[Role, int] = {}  # the layers whose units are in pairs, and how many
        self._numbers: dict[object, int] = {}

    def note(self, change: Change, layer: Layer) -> None:
        self.changes[change][layer.name] = None

    def redraw_if_degenerate(self, layer: Layer, weight: Values) -> bool:
        if degenerate := is_degenerate(weight):
            weight[...] = self._random.standard_normal(weight.shape) / math.sqrt(weight[0].size)
            self.note("redrawn", layer)
        return degenerate

    def draw(self, layer: Layer, weight: Values, wiring: Wiring, like: object) -> None:
        """Weights that are `like` the same thing get the same draw."""
        if self.isometric:
            number = self._numbers.setdefault(like, len(self._numbers))
            weight[...] = isometry(weight.shape, wiring, self._seed, number)
            self.note("isometric", layer)
        elif not self.redraw_if_degenerate(layer, weight):
            scale_to(weight, 1 / math.sqrt(weight[0].size), size_of(weight))
            self.note("scaled", layer)

    def draw_linear(self, role: Role, parts: list[tuple[Part, Matrix]], output: Output) -> None:
        """A branch or a head need not pass the signal unchanged, so it keeps its nonlinearity."""
        exact = self.isometric and role.on_trunk and not role.is_head
        wirings = [
            self._wiring(role, part, matrix) if exact else Wiring(groups=matrix.groups)
            for part, matrix in parts
        ]

        def draw(move: Callable[[Tap], Tap]) -> None:
            for (part, matrix), wiring in zip(parts, wirings, strict=True):
                wiring = wiring._replace(tap=wiring.tap and move(wiring.tap))
                if not exact or part.attention is None:
                    self.draw(role.layer, matrix.weight, wiring, matrix)
                    continue
                # With no skip, attention passes a token on only if its query matches its own key.
                is_fused = len(matrix.weight) == 3 * matrix.weight.shape[1]
                for weight in row_blocks(matrix.weight, 3 if is_fused else 1):
                    self.draw(role.layer, weight, wiring, part.attention)

        draw(lambda centre: centre)
        if any(wiring.tap for wiring in wirings):
            # The tap that reads each position itself loses nothing to the padding. In a causal
            # convolution that is the last, and a mask may hide both.
            at_centre, sides = size_of(output()), parts[0][1].weight.shape[2:]
            draw(lambda _: tuple(side - 1 for side in sides))
            if size_of(output()) <= 1.01 * at_centre:
                draw(lambda centre: centre if at_centre else None)

    def passes_pairs(self, role: Role) -> bool:
        """Whether it is a depthwise layer that hands a mirrored layer's units on."""
        return role in self._paired and _is_depthwise(role.layer.matrices[0])

    def _wiring(self, role: Role, part: Part, matrix: Matrix) -> Wiring:
        (units, inputs), groups = matrix.weight.shape[:2], matrix.groups
        writers = [each for each in role.writers if not each.ends_branch and not each.is_gate]
        widths = [self._paired.get(writer, 0) for writer in writers]
        reads_pairs = all(widths) and inputs * groups in (sum(widths), *widths)
        if _is_depthwise(matrix):
            wiring, has_pairs = Wiring(groups=groups), reads_pairs
        else:
            # The next bias can take out a sigmoid's offset, which leaves all units to the signal.
            is_centred = part.activation in SIGMOIDS and matrix.bias is not None
            mirrored = is_mirrored(part.activation) and not part.gate and not is_centred
            has_pairs = mirrored and units >= _FEWEST_PAIRED * groups
            wiring = Wiring(reads_pairs and inputs > 1, has_pairs, groups)
        if has_pairs:
            self._paired[role] = units
        tap = None if matrix.resamples else centre_tap(matrix.weight.shape, wiring)
        return wiring._replace(tap=tap or None)


def _is_depthwise(matrix: Matrix) -> bool:
    return matrix.weight.shape[:2] == (matrix.groups, 1)
