"""What to tell the user about where the gain is measured from, and what was left out."""

from collections.abc import Sequence

from critlab.formatting import listed
from critlab.models.tracing.blocks import Block
from critlab.models.tracing.dataflow import Step, ancestors


def input_notes(steps: Sequence[Step], roots: list[int], root: int, origin: int) -> list[str]:
    before = ancestors(steps, origin)
    notes = []
    if steps[root].kind == "embedding":
        notes.append("Gain and singular values are measured from the embeddings, not the tokens.")
    elif rescaled := [steps[i].kind for i in sorted(before) if _rescales(steps[i].kind)]:
        notes.append(f"Gain is measured from after the input's preparation ({listed(rescaled)}).")
    # An embedding with no samples, as of positions, is no input of the user's.
    others = [steps[i].name for i in roots if i not in before and steps[i].batch_axis is not None]
    if others := [name for name in dict.fromkeys(others) if name != steps[root].name]:
        notes.append(
            f"Gain is measured from the input {steps[root].name}, with {listed(others)} held"
            " fixed. The option `input` names another."
        )
    return notes


def _rescales(kind: str) -> bool:
    return any(word in kind for word in ("scal", "norm", "mul", "div", "sub", "resiz"))


def skipped_notes(
    steps: Sequence[Step], feeding: set[int], blocks: list[Block], chosen: bool
) -> list[str]:
    measured = {index for block in blocks for index in block.weighted}
    if not chosen:  # with what a block does to another input, as cross-attention does
        measured.update(index for block in blocks for index in range(block.weighted[0], block.end))
    skipped = [i for i in sorted(feeding - measured) if steps[i].weights is not None]
    notes = []
    for reason, indices in (
        ("but counted in the gain", [i for i in skipped if i < blocks[-1].end]),
        (
            "after the last block" if chosen else "as the head",
            [i for i in skipped if i > blocks[-1].end],
        ),
    ):
        if names := list(dict.fromkeys(steps[i].key[0] or steps[i].kind for i in indices)):
            notes.append(f"Skipped {reason}: {listed(names)}.")
    return notes
