"""What to measure in a model: which tensors bound its blocks, and what to tell its user."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from critlab.errors import InputError
from critlab.formatting import listed
from critlab.measure.subject import Image
from critlab.models.interface import Choices, ModelOutline
from critlab.models.names import distinct, matching_names, measured_note
from critlab.models.tracing.blocks import Block, BlockFinder
from critlab.models.tracing.cost import traced_cost
from critlab.models.tracing.cuts import CutFinder, TracedCut
from critlab.models.tracing.dataflow import (
    Dataflow,
    Key,
    Step,
    Tensor,
    ancestors,
    descendants,
    each_once,
    segments,
)
from critlab.models.tracing.notes import input_notes, skipped_notes
from critlab.models.tracing.roots import choose_root, roots_in
from critlab.models.tracing.structure import (
    activation_of,
    holds_tokens,
    is_attention,
    is_convolved,
    is_product,
    structure_of,
)
from critlab.models.tracing.taps import Observed, Tap
from critlab.session.records import Layer

_MOST_CHANNELS = 4


class NoSamples(InputError):
    """The input, the output or every block lacks an axis of samples."""


@dataclass(frozen=True)
class Plan:
    outline: ModelOutline
    root: Key  # what must take part in differentiation
    origin: Tap  # the network's input
    starts: list[Tap]
    ends: list[Tap]
    output: Tap
    # For each block, the weights of the operations whose scale sets its gain.
    weights: list[list[tuple[Tensor, ...]]]
    # For each block and then the head: its matrices and kernels, and its norms' gammas.
    matrices: list[list[Tensor]]
    gammas: list[list[Tensor]]
    observed: list[Observed]
    attention: dict[Key, int]  # the steps that hold an attention's softmax, and their blocks
    batch_norms: list[Tap]
    cuts: list[TracedCut]
    bridged: set[Key]  # the steps to differentiate as if they cut nothing and did not round
    visits: Mapping[tuple[str, str], int]  # how often each place in the code ran

    @property
    def places(self) -> list[Tap]:
        """The input, each block's end, and the output if there is a head."""
        return list(dict.fromkeys([self.origin, *self.ends, self.output]))

    def holds_for(self, flow: Dataflow, rows: int) -> bool:
        """Whether another pass took the same course wherever it is read."""
        sizes = {step.key: math.prod(step.shape) for step in flow.steps}
        return all(
            sizes.get(tap.key) == rows * tap.size
            and flow.visits[tap.key[:2]] == self.visits[tap.key[:2]]
            for tap in (self.origin, *self.starts, *self.ends, self.output)
        )

    @property
    def keys(self) -> set[Key]:
        return {tap.key for tap in (self.origin, *self.starts, *self.ends, self.output)}


def make_plan(
    flow: Dataflow, result: int | None, rows: int, choices: Choices, channel_axis: int
) -> Plan:
    """From a pass over `rows` samples that returned the tensor of step `result`.

    `channel_axis` is where the framework's convolutions put their channels.
    """
    if result is None:
        raise InputError(
            "There is nothing to measure: the model returns no tensor that depends smoothly on its"
            " inputs. Pass a model that returns logits or features, and real numbers or tokens."
        )
    steps, layers = flow.steps, choices.layers
    output = _logits(steps, result)
    feeding = ancestors(steps, output)
    root = choose_root(steps, feeding, choices.input)
    finder = BlockFinder(flow, feeding & descendants(steps, root))
    origin, roots = finder.origin, roots_in(steps, feeding)
    for other in roots:
        if other != root and steps[other].batch_axis is not None:
            decoder = BlockFinder(flow, feeding & descendants(steps, other))
            finder.go_on_in(decoder, descendants(steps, origin))
    blocks = finder.blocks if layers is None else _select(flow, finder.blocks, layers)
    if not blocks and steps[root].kind == "embedding":  # as in a matrix factorisation
        name = steps[root].key[0] or "embedding"
        origin, blocks = root, [Block(root, output, [root], name=name)]
    if layers is not None and any(block.end <= origin for block in blocks):
        origin = root

    reached = descendants(steps, origin)
    usable = [
        block
        for block in blocks
        if block.end in reached and all(_tap(steps[i], rows) for i in (block.start, block.end))
    ]
    origin_tap, output_tap = _tap(steps[origin], rows), _tap(steps[output], rows)
    if not (origin_tap and output_tap):
        raise NoSamples(
            "The model gives only one number: pass one that returns logits, not a loss."
        )
    if not usable:
        raise (NoSamples if blocks else InputError)(_nothing_to_measure(flow))

    starts = [tap for block in usable if (tap := _tap(steps[block.start], rows))]
    ends = [tap for block in usable if (tap := _tap(steps[block.end], rows))]
    names = distinct([block.name for block in usable])
    notes = [
        measured_note(names),
        *input_notes(steps, roots, root, origin),
        *skipped_notes(steps, feeding, usable, chosen=layers is not None),
    ]
    outline = ModelOutline(
        layers=[Layer(n, a.size, b.size) for n, a, b in zip(names, starts, ends, strict=True)],
        n_input=origin_tap.size,
        n_output=output_tap.size,
        normalised=any(steps[i].normalises for i in reached & ancestors(steps, usable[-1].end)),
        structure=structure_of(steps, feeding & reached, usable, result),
        image=_image(steps[origin], steps[output], rows),
        starts_at_input=starts[0] == origin_tap,
        cost=traced_cost(steps, rows, channel_axis),
        notes=notes,
    )
    weights = [_gain_weights(steps, block) for block in usable]
    spans = [(block.start, block.end) for block in usable] + [(usable[-1].end, output)]
    inside = [
        [i for i in range(max(start, before) + 1, end + 1) if i in feeding]
        for (_, before), (start, end) in pairwise([(0, 0), *spans])
    ]
    cut_finder = CutFinder(steps, ancestors(steps, result) & descendants(steps, root))
    return Plan(
        outline,
        steps[root].key,
        origin_tap,
        starts,
        ends,
        output_tap,
        weights,
        matrices=[each_once(w for i in own for w in steps[i].weights or ()) for own in inside],
        gammas=[each_once(g for i in own for g in steps[i].gammas) for own in inside],
        observed=[
            Observed(0, "input", origin_tap),
            *_outputs(steps, [end for _, end in spans], [*ends, output_tap]),
            *_inner_tensors(steps, inside, rows, channel_axis),
        ],
        attention={
            steps[i].key: layer
            for layer, own in enumerate(inside)
            for i in own
            if is_attention(steps, i)
        },
        batch_norms=[tap for step in steps if step.is_batch_norm and (tap := _tap(step, rows))],
        cuts=cut_finder.cuts([block.end for block in usable]),
        bridged=cut_finder.bridged,
        visits=flow.visits,
    )


def _outputs(steps: Sequence[Step], ends: list[int], taps: list[Tap]) -> Iterator[Observed]:
    for layer, (end, tap) in enumerate(zip(ends, taps, strict=True)):
        has_tokens = holds_tokens(steps, end)
        yield Observed(layer, "tokens" if has_tokens else "output", tap)


def _inner_tensors(
    steps: Sequence[Step], inside: list[list[int]], rows: int, channel_axis: int
) -> Iterator[Observed]:
    for layer, own in enumerate(inside):
        for index in own:
            kind, tap = activation_of(steps[index]), _tap(steps[index], rows)
            if tap and not kind and (steps[index].weights is not None or is_product(steps[index])):
                yield Observed(layer, "product", tap)
            elif kind and kind != "softmax" and tap:
                convolved = is_convolved(steps, index) and len(steps[index].shape) > 2
                yield Observed(layer, "activation", tap, kind, channel_axis if convolved else -1)


def _logits(steps: Sequence[Step], result: int) -> int:
    """The step that a final softmax starts from, or else `result`."""
    last = result
    while not steps[last].kind:
        last = steps[last].sources[0]
    return steps[last].sources[0] if steps[last].kind.endswith("softmax") else result


def _image(origin: Step, output: Step, rows: int) -> Image | None:
    """For a model from pictures, with the channels first or last, to one vector of scores."""
    if (
        len(origin.shape) != 4
        or len(output.shape) != 2
        or origin.shape[0] != rows
        or origin.batch_axis
    ):
        return None
    shape = origin.shape[1:]
    channel_axis = 0 if shape[0] < shape[2] else 2
    return Image(shape, channel_axis) if shape[channel_axis] <= _MOST_CHANNELS else None


def _tap(step: Step, rows: int) -> Tap | None:
    """None for a tensor that has no batch axis, such as a loss."""
    if step.batch_axis is None:
        return None
    return Tap(step.key, step.batch_axis, math.prod(step.shape) // rows)


def _select(flow: Dataflow, found: list[Block], patterns: Sequence[str]) -> list[Block]:
    """The outermost modules, or blocks as `BlockFinder` names them, that match."""
    weighted = [index for index, step in enumerate(flow.steps) if step.weights is not None]
    candidates = [
        Block(
            call.entry,
            call.exit,
            [index for index in weighted if call.first <= index < call.stop],
            name=call.name,
        )
        for call in flow.calls
        if call.name and call.entry and call.exit
    ]
    modules = {block.name for block in candidates}
    candidates += [block for block in found if block.name not in modules]
    names = [block.name for block in candidates]
    suggested = [block.name for block in found] or names
    matching = [candidates[index] for index in matching_names(names, patterns, suggested)]
    chosen: list[Block] = []
    for block in sorted(matching, key=lambda block: (block.start, -block.end)):
        if not chosen or block.end > chosen[-1].end:
            chosen.append(block)
    return chosen


def _nothing_to_measure(flow: Dataflow) -> str:
    names = [call.name for call in flow.calls if call.name and call.entry and call.exit]
    remedy = f" To measure other modules, name them in `layers`: {listed(names)}." if names else ""
    return f"There is nothing to measure: the input passes through no layer with weights.{remedy}"


def _gain_weights(steps: Sequence[Step], block: Block) -> list[tuple[Tensor, ...]]:
    """In each part of the block, what ends its longest branch: weights, or the norm after them."""
    found = []
    for piece in segments(steps, ancestors(steps, block.end) & descendants(steps, block.start)):
        if weighted := [index for index in piece if steps[index].weights is not None]:
            last = max(
                weighted[::-1], key=lambda i: len(ancestors(steps, i).intersection(weighted))
            )
            after = descendants(steps, last).intersection(piece)
            norms = [steps[index].gammas for index in sorted(after) if steps[index].normalises]
            found.append(norms[-1] if norms else steps[last].weights or ())
    return found
