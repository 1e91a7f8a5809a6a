"""What must hold between the parts of a session before anything is drawn from it."""

import math
from typing import Any

from critlab.session.measures import MEASURES, Measure
from critlab.session.records import Maps, Pictures, Session, Snapshot

_FIELDS = [key for key in Snapshot.__struct_fields__ if key in MEASURES]
_LARGEST = 2**53  # counts past this are no longer exact as floats


class Inconsistent(ValueError):
    """Parts of a session contradict each other."""


def check_session(session: Session) -> None:
    depth = len(session.layers)
    sizes = [size for layer in session.layers for size in (layer.n_in, layer.n_out)]
    sizes += [size for size in (session.n_input, session.steps_per_epoch) if size is not None]
    _require(all(0 < size < _LARGEST for size in sizes), "a size is zero, negative or too large")
    _require(0 <= (session.total_steps or 0) < _LARGEST, "total_steps is out of range")
    _require(len(session.scales) in (0, depth), "scales does not have one entry per layer")
    worst = session.verdict.worst_layer
    _require(worst is None or 0 <= worst < depth, "the verdict names a layer that is not there")
    if theory := session.theory:
        lengths = {len(theory.chi), len(theory.q)}
        _require(lengths <= {0, depth}, "theory does not have one entry per layer")
    if fan := session.fan:
        lengths = {len(q) for q in fan.q}
        _require(len(fan.q) == len(fan.alphas) and lengths <= {depth}, "fan has the wrong shape")
    check_recent(session)
    previous = None
    for snapshot in session.snapshots:
        check_snapshot(snapshot, depth, previous)
        previous = snapshot


def check_recent(session: Session) -> None:
    """The parts that change between snapshots."""
    for reading in filter(None, (session.light_reading, session.before_nan)):
        check_snapshot(reading, len(session.layers), None)
    for name, trace in session.traces.items():
        edges = [0, *(step for each in trace for step in (each.first, each.last)), _LARGEST]
        _require(edges == sorted(edges), f"the trace of {name!r} is out of order")


def check_snapshot(snapshot: Snapshot, depth: int, previous: Snapshot | None) -> None:
    where = f"the snapshot at step {snapshot.step}"
    _require(depth > 0, "it has snapshots but no layers")
    earliest = previous.step if previous else 0
    _require(earliest <= snapshot.step < _LARGEST, f"{where} is out of order")
    _require(min(snapshot.epoch, snapshot.seconds) >= 0, f"{where} has a negative time")
    for key, values in (
        snapshot.measures | {key: getattr(snapshot, key) for key in _FIELDS}
    ).items():
        measure = MEASURES.get(key)
        if measure and not measure.derive and (problem := _problem(measure, values, depth)):
            raise Inconsistent(f"{where} has {problem}")
    if fault := snapshot.range_fault:
        _require(0 <= fault.layer < depth, f"{where} names a layer that is not there")
    if not all(map(_maps_fit, snapshot.maps)):
        raise Inconsistent(f"{where} has maps of the wrong size")


def _problem(measure: Measure, values: Any, depth: int) -> str | None:
    if isinstance(values, list) != measure.per_layer:
        return f"{'no' if measure.per_layer else 'a'} list for {measure.key}"
    if not measure.per_layer:
        values = [values]
    elif len(values) not in (0, depth):
        return f"{len(values)} values of {measure.key} for {depth} layers"
    if not measure.signed and min(filter(None, values), default=0) < 0:
        return f"a negative {measure.key}"
    return None


def _maps_fit(maps: Maps) -> bool:
    pictures = filter(None, (maps.image, maps.sensitivity, maps.directions))
    return (
        all(map(_pictures_fit, pictures))
        and min(maps.label or 0, maps.predicted, *maps.classes) >= 0
        and len(maps.classes) == maps.sensitivity.shape[0]
        and len(maps.singular_values) == maps.directions.shape[0]
    )


def _pictures_fit(pictures: Pictures) -> bool:
    count, *sides = pictures.shape
    return count >= 0 and min(sides) > 0 and math.prod(pictures.shape) == len(pictures.data)


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise Inconsistent(problem)
