"""Which of a model's inputs carries its signal."""

import math
from collections.abc import Sequence

from critlab.config.option import did_you_mean
from critlab.errors import InputError
from critlab.formatting import listed
from critlab.models.tracing.dataflow import Step, descendants, segments


def roots_in(steps: Sequence[Step], feeding: set[int]) -> list[int]:
    return [index for index in sorted(feeding) if steps[index].role == "root"]


def choose_root(steps: Sequence[Step], feeding: set[int], name: str | None = None) -> int:
    """The input that most weights act on. An adjacency or a mask may reach as many, but it joins
    in at every layer, or is square, or is the smaller."""

    def merit(root: int) -> tuple[int, int, bool, int]:
        path, shape = feeding & descendants(steps, root), steps[root].shape
        weighted = {index for index in path if steps[index].weights is not None}
        layers = sum(not weighted.isdisjoint(piece) for piece in segments(steps, path))
        is_square = len(shape) in (2, 3) and shape[-1] == shape[-2]
        return len(weighted), layers, not is_square, math.prod(shape)

    roots = roots_in(steps, feeding)
    if name is not None:
        names = list(dict.fromkeys(steps[root].name for root in roots))
        roots = [root for root in roots if steps[root].name == name]
        if not roots:
            hint = did_you_mean(name, names) or f" Choose from {listed(names)}."
            raise InputError(f"No input named {name!r} reaches the model's output.{hint}")
    return max(roots, key=merit) if len(roots) > 1 else roots[0]


def trunk_of(steps: Sequence[Step], feeding: set[int]) -> list[int]:
    """The steps that the whole signal passes through."""
    path = feeding & descendants(steps, choose_root(steps, feeding))
    return [piece[-1] for piece in segments(steps, path)]
