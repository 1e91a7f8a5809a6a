"""Where a model keeps its samples, and whether its batch may be cut, from how it behaves."""

from collections.abc import Callable
from dataclasses import replace

from msgspec import structs

from critlab.models.inputs import ProbeInputs
from critlab.models.interface import Choices, NotDivisible
from critlab.models.tracing.dataflow import Dataflow, Step, ancestors
from critlab.models.tracing.plan import NoSamples, Plan, make_plan
from critlab.models.tracing.roots import trunk_of

# A pass over some rows: its dataflow, and the step that it returned.
Traced = tuple[Dataflow, int | None]

_FEW, _MORE = 2, 5  # rows in the two traces
_TURNS = ("transpose", "permute", "swapaxes", "movedim")


def find_plan(
    trace: Callable[[range], Traced],
    inputs: ProbeInputs,
    choices: Choices,
    channel_axis: int,
    mixes: Callable[[Plan], bool],
    sequence_first: bool = False,
) -> Plan:
    """Leaves `inputs` arranged as the plan needs them.

    `mixes` says whether one row moves another by more than a batch norm. Where a batch cannot be
    cut and its rows do that, as a graph's nodes do, all of it is one sample.
    `sequence_first` says that the model has layers which expect their samples second.
    """

    def planned(traced: Traced, rows: int) -> Plan:
        plan = make_plan(*traced, rows, choices, channel_axis)
        notes = plan.outline.notes + inputs.notes()
        return replace(plan, outline=replace(plan.outline, divisible=inputs.divisible, notes=notes))

    def along(axis: int) -> Plan | None:
        if axis not in inputs.possible_axes():
            return None
        inputs.cut_along(axis)
        try:
            plan = planned(_at_two_sizes(trace), _MORE)
        except (NotDivisible, NoSamples):
            return None
        return None if axis and mixes(plan) else plan

    first = along(0)
    if first and not (sequence_first and mixes(first)):
        return first
    if second := along(1):
        structure = structs.replace(second.outline.structure, mixes_first_axis=first is not None)
        return replace(second, outline=replace(second.outline, structure=structure))
    if first:
        inputs.cut_along(0)
        return first

    inputs.keep_whole()
    flow, result = traced = trace(range(inputs.count))
    _mark(flow, lambda step: _axis_of_length(flow, step, inputs.count))
    try:
        plan = planned(traced, inputs.count)
        if not mixes(plan):
            return plan
    except NoSamples:
        pass
    inputs.keep_whole(as_one_sample=True)
    _mark(flow, lambda step: 0 if step.shape else None)
    return planned((flow, result), 1)


def _at_two_sizes(trace: Callable[[range], Traced]) -> Traced:
    """The samples' axis is the one that grows with their number."""
    small = {step.key: step.shape for step in trace(range(_FEW))[0].steps}
    flow, result = trace(range(_MORE))
    if result is None:
        return flow, result

    def grown(step: Step) -> list[int] | None:
        """None where the shape depends on the data."""
        before = small.get(step.key)
        if before is None or len(before) != len(step.shape) or "pack" in step.kind:
            return None
        axes = [axis for axis, size in enumerate(before) if size != step.shape[axis]]
        return axes if all(before[a] * _MORE == step.shape[a] * _FEW for a in axes) else None

    # Samples may be folded into one axis with channels or windows, which is of use only if each
    # sample's stay together. These are the steps where they do, and their axes.
    in_order: dict[int, int] = {}
    for index, step in enumerate(flow.steps):
        if (axes := grown(step)) and len(axes) == 1:
            (axis,), length = axes, step.shape[axes[0]]
            before = [(flow.steps[i].shape, in_order[i]) for i in step.sources if i in in_order]
            kept = any(shape[at] == length or at == axis == 0 for shape, at in before)
            if kept or length == _MORE or not step.sources:
                in_order[index] = axis
    usable = {
        flow.steps[index].key: axis
        for index, axis in in_order.items()
        if not axis or flow.steps[index].shape[axis] == _MORE or not flow.steps[index].sources
    }

    feeding = ancestors(flow.steps, result)
    if any(grown(flow.steps[index]) is None for index in trunk_of(flow.steps, feeding)):
        raise NotDivisible
    _mark(flow, lambda step: usable.get(step.key))
    return flow, result


def _axis_of_length(flow: Dataflow, step: Step, rows: int) -> int | None:
    """For a batch that has only one size. `mixes` finds a wrong guess out."""
    axes = [axis for axis, size in enumerate(step.shape) if size == rows]
    before = flow.steps[max(step.sources)].batch_axis if step.sources else 0
    if step.kind in _TURNS:
        axes.sort(key=lambda axis: axis == before)
    elif before in axes:
        return before
    return next(iter(axes), None)


def _mark(flow: Dataflow, axis_of: Callable[[Step], int | None]) -> None:
    for index, step in enumerate(flow.steps):
        flow.steps[index] = replace(step, batch_axis=axis_of(step))
