"""From `KEY=VALUES` and a run's options to a sweep, and to the folder that is that sweep's."""

import dataclasses
import hashlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from critlab.config import OPTIONS, Config, changed_options, keywords, make_config
from critlab.config.resolve import given_options, parse_options, refuse_idle
from critlab.config.schema import BUILT_IN_ONLY
from critlab.errors import InputError
from critlab.session.claim import locking
from critlab.session.live import Busy, LiveFile
from critlab.session.records import Session, Values, recorded
from critlab.session.storage import StrPath, session_path, sessions_folder
from critlab.session.sweep import (
    MANIFEST,
    MOST_RUNS,
    SCALE_OPTIONS,
    Axis,
    Point,
    Sweep,
    Value,
    is_sweep,
    read_sweep,
    write_sweep,
)
from critlab.sweeps.axes import EXAMPLES, Listed, keyword_axis, listings, option_axis
from critlab.sweeps.inputs import with_inputs
from critlab.sweeps.model import keys_for_the_function, one_axis_of_models

_STEPS_A_CELL = 8  # of a curve over a diagram


def plan_sweep(
    swept: Sequence[str] | Mapping[str, object],
    sources: Sequence[Mapping[str, object]],
    seed_count: int | None = None,
    announce: Callable[[str], None] = lambda _: None,
    load_named: bool = False,
) -> Sweep:
    """`sources` are as for `make_config`, the flags last. Every run's options are checked.

    A user's own files are read, and with `load_named` a named set too. A --model is imported.
    """
    axes, options = _axes_and_options(listings(swept), sources)
    taken = [_setting(axis.name) for axis in axes if not axis.keyword]
    sweep = Sweep(
        axes=[axis for axis in axes if axis.name != "seed"],
        seeds=_seeds(axes, options.get("seed", Config.seed), seed_count),
        options={
            name: value
            for name, value in options.items()
            if name not in (*taken, "seed") and OPTIONS[name].group != "Place"
        },
    )
    if sweep.run_count > MOST_RUNS:
        raise InputError(
            f"This sweep has {sweep.run_count:,} runs, and the limit is {MOST_RUNS:,}: split it."
        )
    given = given_options(sources)
    _check_runs(sweep, given)
    sweep = with_inputs(sweep, announce, load_named)
    if sweep.inputs:  # the data may have settled --arch
        _check_runs(sweep, given)
    notes = [
        f"{axis.name} goes to your function, and not to {OPTIONS[axis.name].flag}."
        for axis in axes
        if axis.keyword and axis.name in OPTIONS and axis.name not in BUILT_IN_ONLY
    ]
    critical, trainable = _critical_line(sweep), _trainable_line(sweep)
    return replace(sweep, notes=[*sweep.notes, *notes], critical=critical, trainable=trainable)


def _axes_and_options(
    swept: list[Listed], sources: Sequence[Mapping[str, object]]
) -> tuple[list[Axis], dict[str, Any]]:
    parsed = [parse_options(source) for source in sources] or [{}]
    options = {name: value for source in parsed for name, value in source.items()}
    if sets := [{"set": source["set"]} for source in parsed if source.get("set")]:
        options["set"] = make_config(*sets).set
    for index, each in enumerate(swept):
        if each.option == "model" and "model" not in parsed[-1]:
            swept[index], half = one_axis_of_models(each)
            options |= half
    passed = keys_for_the_function(swept, options)
    axes = [keyword_axis(each) if each.key in passed else option_axis(each) for each in swept]
    names = [axis.name if axis.keyword else _setting(axis.name) for axis in axes]
    for axis, name in zip(axes, names, strict=True):
        fixed = keywords.parse(parsed[-1].get("set")) if axis.keyword else parsed[-1]
        if names.count(name) > 1 or name in fixed:
            raise InputError(f"{axis.name} is swept and also set a second time: keep one.")
    return axes, options


def _check_runs(sweep: Sweep, given: frozenset[str]) -> None:
    configs = {point: run_config(sweep, point, sweep.seeds[-1]) for point in sweep.points()}
    refuse_idle(given, list(configs.values()))
    for index, axis in enumerate(sweep.axes):
        if axis.keyword:
            continue
        by_value = defaultdict(list)
        for point, config in configs.items():
            by_value[point[index]].append(config)
        for runs in by_value.values():
            refuse_idle([axis.name], runs, swept=True)


def _setting(name: str) -> str:
    return "sigma_w2" if name in SCALE_OPTIONS else name


def _seeds(axes: list[Axis], first: int, count: int | None) -> list[int]:
    if listed := [int(seed) for axis in axes if axis.name == "seed" for seed in axis.places]:
        if count is not None:
            raise InputError("seed=... and --seeds both choose the seeds: keep one.")
        return listed
    if count is None and not axes:
        raise InputError(f"There is nothing to sweep. {EXAMPLES}")
    if count is not None and not 1 <= count <= MOST_RUNS:
        raise InputError(f"--seeds must be from 1 to {MOST_RUNS:,}, not {count}.")
    return list(range(first, first + (count or 1)))


def run_config(sweep: Sweep, point: Point, seed: Value, folder: Path = Path()) -> Config:
    """`folder` is the sweep's, once it has been placed in one."""
    return make_config(sweep.options_at(point, folder), {"seed": seed})


def _critical_line(sweep: Sweep) -> Values:
    scale = sweep.scale_axis
    if scale is None or len(sweep.axes) > 2:
        return []
    from critlab.measure.theory import critical_sigma_w2

    axis = sweep.axes[scale]
    points = (point for point in sweep.points() if point[scale] == axis.values[0])
    line = [critical_sigma_w2(run_config(sweep, point, 0)) for point in points]
    unit = 2 if axis.name == "alpha" else 1
    return [recorded(value and value / unit) for value in line] if any(line) else []


def _trainable_line(sweep: Sweep) -> list[tuple[float, float | None]]:
    scale = sweep.scale_axis
    if scale is None or len(sweep.axes) != 2 or sweep.axes[1 - scale].name != "depth":
        return []
    from critlab.measure.theory import trainable_depth

    values = sweep.axes[scale].places
    between = [
        low + (high - low) * step / _STEPS_A_CELL
        for low, high in itertools.pairwise(values)
        for step in range(_STEPS_A_CELL)
    ]
    config = run_config(sweep, sweep.points()[-1], 0)
    unit = 2 if sweep.axes[scale].name == "alpha" else 1
    line = [
        (
            float(f"{at:.6g}"),
            recorded(trainable_depth(dataclasses.replace(config, sigma_w2=unit * at))),
        )
        for at in [*between, values[-1]]
    ]
    return line if any(depth for _, depth in line) else []


def _identity(sweep: Sweep, checksums: bool = True) -> str:
    """The same for two commands that ask for the same runs, however they spell it. Seeds aside.

    A file counts by its contents, wherever it lies.
    """
    marks: dict[Any, str] = {k: v.checksum if checksums else "" for k, v in sweep.inputs.items()}
    axes = [axis.renamed(marks) for axis in sweep.axes]
    digest = hashlib.sha256(msgspec.json.encode(axes))
    for point in sweep.points():
        options = changed_options(run_config(sweep, point, 0))
        for name, file in sweep.inputs_at(point).items():
            options[name] = file.checksum if checksums else ""
        digest.update(msgspec.json.encode(options))
    return digest.hexdigest()


def folder_for(sweep: Sweep, out: StrPath | None) -> Path:
    """With no `out`, a name that the same command finds again, even with more seeds."""
    if out is not None:
        return session_path(out)
    names = "-".join(axis.name for axis in sweep.axes[:3]) or "seed"
    mark = hashlib.sha256(f"{_identity(sweep)} {sweep.seeds[0]}".encode()).hexdigest()[:8]
    return sessions_folder() / f"sweep-{names}-{mark}"


def claim_folder(sweep: Sweep, folder: Path) -> LiveFile:
    """Become the one process that works on `folder`, if it is this sweep's or holds no sessions."""
    try:
        with locking(folder / MANIFEST) as live:
            whole = _joined(sweep.placed_in(folder), folder)
            if not is_sweep(folder) or whole != read_sweep(folder):
                write_sweep(whole, folder)
            live.reset(Session())
    except Busy:
        raise InputError(
            f"A sweep is running in {folder}. Watch it with `critlab attach` or end it with "
            "`critlab stop`, giving that folder."
        ) from None
    return live


def _joined(sweep: Sweep, folder: Path) -> Sweep:
    if not is_sweep(folder):
        if any(folder.glob("*.json")):
            raise InputError(f"{folder} holds other JSON files: give --out a folder of its own.")
        return sweep
    there = read_sweep(folder)
    problem = "a different sweep"
    with suppress(InputError):  # options that this critlab does not know make it another sweep
        if _identity(there) == _identity(sweep):
            whole = replace(sweep, seeds=sorted({*there.seeds, *sweep.seeds}))
            if whole.run_count <= MOST_RUNS:
                return whole
        elif _identity(there, checksums=False) == _identity(sweep, checksums=False):
            known = {file.checksum for file in there.inputs.values()}
            new = [Path(f.path).name for f in sweep.inputs.values() if f.checksum not in known]
            problem = f"this sweep on other contents of {', '.join(new) or 'its files'}"
            if "" in known:
                problem = "a sweep by critlab 0.1, which did not record its files' checksums"
    raise InputError(f"{folder} holds {problem}: choose another --out.")
