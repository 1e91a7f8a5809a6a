"""The activations and attentions inside a model's blocks, and the facts of how it is built."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Literal

from critlab.activations import BOUNDS, RECTIFIERS
from critlab.models.tracing.blocks import Block
from critlab.models.tracing.dataflow import Step, ancestors, descendants, segments
from critlab.session.records import Structure

_PRODUCT = re.compile(r"matmul|mm$|einsum")
_RECURRENT = re.compile(r"lstm|gru|rnn")
_COMPOUND = re.compile(r"lstm|gru|rnn|attention|bidirectional")


def activation_of(step: Step) -> str | None:
    """Keras names a layer together with its activation, as in "dense relu"."""
    name = step.kind.rpartition(" ")[2].replace("hard_", "hard")
    known = name in RECTIFIERS or name in BOUNDS or name == "softmax"
    return name if known and not _RECURRENT.search(step.kind) else None


def is_attention(steps: Sequence[Step], index: int) -> bool:
    """A library's attention, or a softmax over the products of two signals."""
    if "attention" in steps[index].kind:
        return True
    if not steps[index].kind.endswith("softmax") or len(steps[index].shape) < 3:
        return False
    # Terms for relative positions may have been added last, so every source is followed.
    front, seen = [index], set[int]()
    while front:
        step = steps[at := front.pop()]
        if at not in seen and step.weights is None and not step.normalises:
            if is_product(step):
                return True
            seen.add(at)
            front += step.sources
    return False


def is_product(step: Step) -> bool:
    return bool(_PRODUCT.search(step.kind))


def is_convolved(steps: Sequence[Step], index: int) -> bool:
    """Whether the latest weights before this step were a convolution's."""
    weighted = (step for step in _upstream(steps, index) if step.weights is not None)
    return any("conv" in step.kind for step in islice(weighted, 1))


def holds_tokens(steps: Sequence[Step], index: int) -> bool:
    return len(steps[index].shape) == 3 and not is_convolved(steps, index)


def _upstream(steps: Sequence[Step], index: int) -> Iterator[Step]:
    """This step and those that lead to it, always by way of the latest source."""
    yield steps[index]
    while steps[index].sources:
        index = max(steps[index].sources)
        yield steps[index]


def structure_of(
    steps: Sequence[Step], path: set[int], blocks: Sequence[Block], result: int
) -> Structure:
    """`path` runs from the input to the logits. `mixing` is the cause, should samples mix."""
    last = next(step for step in _upstream(steps, result) if step.kind)
    has_batch_norm = any(steps[index].is_batch_norm for index in path)
    skips = [index for index, block in enumerate(blocks) if _has_skip(steps, block)]
    first, shape = [steps[index] for index in blocks[0].weighted], steps[result].shape
    classes = shape[-1] if len(shape) == 2 or holds_tokens(steps, result) else None
    embedded = any(steps[index].kind == "embedding" for index in ancestors(steps, min(path)))
    return Structure(
        normalised_layers=_normalised_layers(steps, path, blocks),
        skips=skips,
        has_global_skip=not embedded and _has_global_skip(steps, path, blocks),  # tables learn
        convolutional=sum(is_convolved(steps, block.end) for block in blocks) > len(blocks) / 2,
        has_head=any(steps[i].weights is not None for i in path if i > blocks[-1].end),
        embedded=embedded,
        input_stage=len(first) == 1 and not _COMPOUND.search(first[0].kind) and 0 not in skips,
        classes=classes,
        gives_scores=(classes or 1) > 1
        and (embedded or math.prod(shape) != math.prod(steps[min(path)].shape)),
        per_token=holds_tokens(steps, result),
        output_activation=activation_of(last),
        undropped=_undropped(steps, path),
        mixing="batch_norm"
        if has_batch_norm
        else other_mixing(any(is_attention(steps, i) for i in path)),
    )


def other_mixing(has_attention: bool) -> Literal["attention", "other"]:
    """The likely cause of mixing that no batch norm explains."""
    return "attention" if has_attention else "other"


def _undropped(steps: Sequence[Step], path: set[int]) -> float:
    """Along the route with the least dropout, so that a skip goes around it."""
    kept: dict[int, float] = {}
    for index in sorted(path):
        before = (kept[source] for source in steps[index].sources if source in kept)
        kept[index] = max(before, default=1.0) * (1 - steps[index].dropped)
    return float(f"{kept[max(path)]:.3g}")


def _has_skip(steps: Sequence[Step], block: Block) -> bool:
    """Whether the signal can reach the block's end without passing through any of its weights."""
    reached = {block.start}
    for index in range(block.start + 1, block.end + 1):
        if steps[index].weights is None and reached.intersection(steps[index].sources):
            reached.add(index)
    return block.end in reached


def _has_global_skip(steps: Sequence[Step], path: set[int], blocks: Sequence[Block]) -> bool:
    """As in a denoiser, or a forecaster that gives its outputs the units of its inputs."""
    first = blocks[0].end
    body, before = path & descendants(steps, first), ancestors(steps, first)
    weighted = [i for i in path - before if steps[i].weights is not None]
    joins = [
        i for i in body - {first} if any(e in path and e not in body for e in steps[i].sources)
    ]
    if not joins or not body.issuperset(weighted) or min(joins) < max(weighted, default=0):
        return False
    trunk = {piece[-1] for piece in segments(steps, body)}
    return all(block.end in trunk for block in blocks)


def _normalised_layers(steps: Sequence[Step], path: set[int], blocks: Sequence[Block]) -> int:
    """The blocks before the last norm, and the one that holds it unless its weights come after.

    A block with a skip adds to a stream that its norm reads, so its scale is the stream's.
    """
    last_norm = max((index for index in path if steps[index].normalises), default=-1)
    return sum(
        block.end < last_norm
        or (
            block.start < last_norm
            and (
                max(block.weighted, default=0) < last_norm
                or block.has_skip
                or _has_skip(steps, block)
            )
        )
        for block in blocks
    )
