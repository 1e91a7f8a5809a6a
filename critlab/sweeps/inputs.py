"""What a sweep learns from its files before any run: their checksums, their kind and notes."""

import itertools
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from critlab.config import NAMED_DATA, OPTIONS, Config, make_config
from critlab.data import load_dataset
from critlab.errors import InputError
from critlab.runs.inputs import checksum_of
from critlab.session.records import Input
from critlab.session.sweep import Sweep


def with_inputs(sweep: Sweep, announce: Callable[[str], None], named_too: bool) -> Sweep:
    """Raises what would fail every run. Loading a named set makes its download happen once."""
    varies = any(not axis.keyword and OPTIONS[axis.name].group == "Data" for axis in sweep.axes)
    notes, architectures = [], set()
    for config in _one_for_each_reading(sweep):
        if config.data == "noise" or (config.data in NAMED_DATA and not named_too):
            architectures.add("conv")
            continue
        try:
            data = load_dataset(config, announce)
        except InputError:
            if varies:
                continue  # the runs that it concerns will say so
            raise
        architectures.add("mlp" if data.shape[:2] == (1, 1) else "conv")
        about = f"{Path(config.data).name}: " if len(sweep.values_of("data")) > 1 else ""
        notes += [about + note for note in data.notes]
    options = sweep.options
    is_unsettled = sweep.values_of("arch") in ([None], ["auto"]) and _first(sweep).arch == "auto"
    if is_unsettled and len(architectures) == 1 and not _first(sweep).model:
        options = options | {"arch": architectures.pop()}
    inputs = {file: Input(file, checksum_of(file)) for file in sweep.files()}
    return replace(sweep, options=options, inputs=inputs, notes=list(dict.fromkeys(notes)))


def _first(sweep: Sweep, **settings: object) -> Config:
    first = sweep.given_at(tuple(axis.values[0] for axis in sweep.axes))
    return make_config(first | settings, {"seed": sweep.seeds[0]})


def _one_for_each_reading(sweep: Sweep) -> list[Config]:
    axes = [
        axis for axis in sweep.axes if not axis.keyword and axis.name in ("data", "label", "drop")
    ]
    return [
        _first(sweep, **{axis.name: value for axis, value in zip(axes, values, strict=True)})
        for values in itertools.product(*(axis.values for axis in axes))
    ]
