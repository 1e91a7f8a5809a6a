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

from critlab.config import OPTIONS, Config, changed_options, make_config
from critlab.config.resolve import given_options, parse_options, refuse_idle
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
from critlab.sweeps.inputs import with_inputs

_EXAMPLES = "Write depth=1,3,5, or alpha=0.5:1.5:11 for 11 even steps."
_STEPS_A_CELL = 8  # of a curve over a diagram


def parse_axis(word: str) -> Axis:
    """`depth=1,3,5`, `alpha=0.5:1.5:11` or `lr=1e-4:1e-1:4:log`. Numbers end up in order."""
    key, equals, text = word.partition("=")
    name = key.strip().lower().replace("-", "_")
    if not equals:
        raise InputError(f"{word!r} is not KEY=VALUES. {_EXAMPLES}")
    if name not in OPTIONS:
        parse_options({key: text})  # raises, with the nearest name
    option = OPTIONS[name]
    if option.group == "Place":
        raise InputError(f"{name} cannot be swept: give {option.flag} once for the whole sweep.")
    numeric = option.kind in (int, float)
    typed = [part.strip() for part in text.split(",") if part.strip()]
    if not typed:
        raise InputError(f"{word!r} has no values. {_EXAMPLES}")
    spelt = [
        v for part in typed for v in (_steps(name, part) if numeric and ":" in part else [part])
    ]
    # Paths and names are made canonical as for one run, but alpha stays alpha.
    values = [option.parse(v) if numeric else parse_options({name: v})[name] for v in spelt]
    distinct = list(dict.fromkeys(values))
    return Axis(name, sorted(distinct) if numeric else distinct)


def _steps(name: str, text: str) -> list[str]:
    option, parts = OPTIONS[name], [part.strip().lower() for part in text.split(":")]
    logarithmic = parts[3:] == ["log"]
    if len(parts) != (4 if logarithmic else 3) or not parts[2].isdecimal() or len(parts[2]) > 9:
        raise InputError(f"{name}={text} is not FIRST:LAST:COUNT. {_EXAMPLES}")
    first, last, count = option.parse(parts[0]), option.parse(parts[1]), int(parts[2])
    if not 2 <= count <= MOST_RUNS:
        raise InputError(f"{name}={text}: the count of steps must be from 2 to {MOST_RUNS:,}.")
    if logarithmic and min(first, last) <= 0:
        raise InputError(f"{name}={text}: logarithmic steps need ends above 0.")
    shares = [index / (count - 1) for index in range(count)]
    values = [
        first ** (1 - share) * last**share if logarithmic else first + (last - first) * share
        for share in shares
    ]
    if option.kind is int and any(abs(value - round(value)) > 1e-6 for value in values):
        raise InputError(f"{name}={text} does not step by whole numbers: list them, as in 1,3,5.")
    return [str(round(value)) if option.kind is int else f"{value:.7g}" for value in values]


def plan_sweep(
    words: Sequence[str],
    sources: Sequence[Mapping[str, object]],
    seed_count: int | None = None,
    announce: Callable[[str], None] = lambda _: None,
    load_named: bool = False,
) -> Sweep:
    """`sources` are as for `make_config`, the flags last. Every run's options are checked.

    A user's own files are read, and with `load_named` a named set too.
    """
    axes = [parse_axis(word) for word in words]
    swept = [_setting(axis.name) for axis in axes]
    flags = parse_options(sources[-1]) if sources else {}
    for axis, name in zip(axes, swept, strict=True):
        if swept.count(name) > 1 or name in flags:
            raise InputError(f"{axis.name} is swept and also set a second time: keep one.")
    options: dict[str, Any] = {}
    for source in sources:
        options |= parse_options(source)
    sweep = Sweep(
        axes=[axis for axis in axes if axis.name != "seed"],
        seeds=_seeds(axes, options.get("seed", Config.seed), seed_count),
        options={
            name: value
            for name, value in options.items()
            if name not in (*swept, "seed") and OPTIONS[name].group != "Place"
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
    return replace(sweep, critical=_critical_line(sweep), trainable=_trainable_line(sweep))


def _check_runs(sweep: Sweep, given: frozenset[str]) -> None:
    configs = {point: run_config(sweep, point, sweep.seeds[-1]) for point in sweep.points()}
    refuse_idle(given, list(configs.values()))
    for index, axis in enumerate(sweep.axes):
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
        raise InputError(f"There is nothing to sweep. {_EXAMPLES}")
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
    axes = [Axis(axis.name, [marks.get(v, v) for v in axis.values]) for axis in sweep.axes]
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
