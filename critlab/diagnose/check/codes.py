"""The findings that only `check` makes, since they need the loss or the optimiser."""

from typing import NamedTuple


class Code(NamedTuple):
    title: str
    meaning: str


CODES = {
    "loss_mismatch": Code(
        "The loss expects another kind of output",
        "The loss takes probabilities or their logarithms, and the model gives something else.",
    ),
    "target_shape": Code(
        "The targets have the wrong shape",
        "The loss broadcasts the output against the targets, and so compares the wrong pairs.",
    ),
    "target_scale": Code(
        "The targets are out of scale",
        "The targets are far from the output's size, or outside the range that the loss takes.",
    ),
    "sorted_targets": Code(
        "The batches are not mixed",
        "All samples of a batch have the same label, as in sorted data that is not shuffled.",
    ),
    "no_gradient": Code(
        "Parameters get no gradient",
        "The loss does not depend on some parameters that are meant to train.",
    ),
    "not_optimised": Code(
        "The optimiser lacks parameters",
        "Some parameters get a gradient, and the optimiser was not given them.",
    ),
}
