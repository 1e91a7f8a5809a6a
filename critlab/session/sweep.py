"""A sweep's folder: `sweep.json` says which runs belong to it, and each is a session beside it."""

import itertools
import math
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from critlab.config import FILE_OPTIONS, keywords
from critlab.errors import InputError
from critlab.session.codec import DAMAGE
from critlab.session.inputs import describe_input, locate_input, locate_moved
from critlab.session.kinds import is_sweep_file
from critlab.session.records import Input, Values
from critlab.session.storage import replacing

FORMAT = 2
MANIFEST = "sweep.json"
MOST_RUNS = 100_000
SCALE_OPTIONS = ("sigma_w2", "alpha")

Value = bool | int | float | str | None
Point = tuple[Value, ...]  # one value for each axis

_PLAIN_NAME = re.compile(r"[\w.,=+-]{1,180}", re.ASCII)


class Axis(msgspec.Struct, frozen=True, omit_defaults=True):
    """An option that is swept."""

    name: str
    values: list[Value]
    keyword: bool = False  # it is one of the function that --model names

    @property
    def numeric(self) -> bool:
        return not any(value is None or isinstance(value, bool | str) for value in self.values)

    @property
    def places(self) -> list[float]:
        """Where each value lies: at itself, or if there are words at its index."""
        return [float(v or 0) for v in self.values] if self.numeric else [*range(len(self.values))]

    def renamed(self, files: dict[Any, str]) -> "Axis":
        return (
            self if self.keyword else replace(self, values=[files.get(v, v) for v in self.values])
        )


class Run(NamedTuple):
    file: str  # its session, in the sweep's folder
    point: Point
    seed: Value  # in a user's own options it can be anything


class Sweep(msgspec.Struct, frozen=True, kw_only=True):
    """The manifest."""

    format: int = FORMAT
    axes: list[Axis]
    seeds: list[int]
    options: dict[str, Any] = {}  # given for every run
    inputs: dict[str, Input] = {}  # users' files, by the value that stands for each above
    notes: list[str] = []  # on how the data was read
    # Where mean-field theory puts chi = 1 on the scale axis: one value for each of the other
    # axis's, or just one if there is no other. Empty where there is no such line.
    critical: Values = []
    # In a sweep over the scale and the depth: scales, each with the depth that theory says can be
    # trained, or None where it sets no limit.
    trainable: list[tuple[float, float | None]] = []
    # Of a sweep that was not planned but found in a folder: its runs, which need not fill the grid.
    members: list[Run] = []

    @property
    def scale_axis(self) -> int | None:
        """Which axis, if any, is the scale of the weights."""
        if self.members:  # a user's alpha can be anything
            return None
        scales = (axis.name in SCALE_OPTIONS and not axis.keyword for axis in self.axes)
        return next((index for index, is_scale in enumerate(scales) if is_scale), None)

    @property
    def run_count(self) -> int:
        return len(self.members) or math.prod(len(a.values) for a in self.axes) * len(self.seeds)

    @property
    def seed_counts(self) -> tuple[int, int]:
        """The fewest and the most runs at a point."""
        counts = Counter(run.point for run in self.members).values() or [len(self.seeds)]
        return min(counts), max(counts)

    def points(self) -> list[Point]:
        if self.members:
            return list(dict.fromkeys(run.point for run in self.members))
        return list(itertools.product(*(axis.values for axis in self.axes)))

    def settings(self, point: Point) -> dict[str, Value]:
        return {axis.name: value for axis, value in zip(self.axes, point, strict=True)}

    def given_at(self, point: Point) -> dict[str, Any]:
        """The options of a run, but for its seed. Its keywords are in `set`."""
        options, passed = dict(self.options), {}
        for axis, value in zip(self.axes, point, strict=True):
            if axis.keyword:
                passed[axis.name] = keywords.parse_value(value) if isinstance(value, str) else value
            else:
                options[axis.name] = value
        if passed:
            options["set"] = keywords.spell(keywords.parse(options.get("set")) | passed)
        return options

    def values_of(self, name: str) -> list[Any]:
        swept = [v for a in self.axes if a.name == name and not a.keyword for v in a.values]
        return swept or [self.options.get(name)]

    def files(self) -> list[str]:
        """The absolute paths among the values, which a manifest does not keep."""
        values = (value for name in FILE_OPTIONS for value in self.values_of(name))
        return [value for value in values if isinstance(value, str) and value.startswith("/")]

    def inputs_at(self, point: Point) -> dict[str, Input]:
        """By option, as a session has them."""
        if not self.inputs:
            return {}
        options = self.given_at(point)
        values = {name: str(options.get(name)) for name in FILE_OPTIONS}
        return {name: self.inputs[value] for name, value in values.items() if value in self.inputs}

    def options_at(self, point: Point, folder: Path) -> dict[str, Any]:
        """With the files where they are now."""
        files = {name: locate_input(file, folder) for name, file in self.inputs_at(point).items()}
        return self.given_at(point) | files

    def placed_in(self, folder: Path) -> "Sweep":
        """With each file named as a manifest in `folder` names it."""
        names: dict[Any, str] = {}
        inputs: dict[str, Input] = {}
        for file, found in self.inputs.items():
            stored = describe_input(found.path, folder, found.checksum)
            # Files outside the project may share a name.
            name = f"{stored.path} ({len(inputs) + 1})" if stored.path in inputs else stored.path
            names[file], inputs[name] = name, stored
        axes = [axis.renamed(names) for axis in self.axes]
        files = {name: str(self.options.get(name)) for name in FILE_OPTIONS}
        options = self.options | {name: names[f] for name, f in files.items() if f in names}
        return replace(self, axes=axes, options=options, inputs=inputs)

    def runs(self) -> list[Run]:
        """A run keeps its file's name when seeds are added."""
        if self.members:
            return self.members
        runs = []
        # Names are in lower case, which a function's keywords need not be.
        spelt = [{str(value).lower() for value in axis.values} for axis in self.axes]
        clash = any(len(each) < len(a.values) for each, a in zip(spelt, self.axes, strict=True))
        for index, point in enumerate(self.points()):
            stem = "".join(f"{name}={value}," for name, value in self.settings(point).items())
            names_a_file = any(value in self.inputs for value in point)
            if clash or names_a_file or (stem and not _PLAIN_NAME.fullmatch(stem)):
                stem = f"point={index + 1},"
            runs += [Run(f"{stem.lower()}seed={seed}.json", point, seed) for seed in self.seeds]
        return runs


class _Version(msgspec.Struct):
    format: int


class _Kind(msgspec.Struct):
    format: Any = None
    snapshots: msgspec.Raw = msgspec.Raw()


def is_sweep(path: Path) -> bool:
    """Whether the folder has a manifest, be it damaged. Other files may be called sweep.json."""
    if not (path / MANIFEST).is_file() or is_sweep_file(path / MANIFEST):
        return False
    with suppress(OSError, *DAMAGE):
        kind = msgspec.json.decode((path / MANIFEST).read_bytes(), type=_Kind)
        return kind.format is not None and not kind.snapshots
    return True


def is_manifest(path: Path) -> bool:
    """A single run may be called sweep.json too."""
    with suppress(InputError):
        return path.name == MANIFEST and bool(read_sweep(path.parent))
    return False


def read_sweep(folder: Path) -> Sweep:
    path = folder / MANIFEST
    try:
        sweep = decode_sweep(path.read_bytes(), path)
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Name a folder that `critlab sweep` made."
        ) from None
    if sweep.format == 1:  # it has absolute paths, and no checksums
        inputs = {file: Input(locate_moved(file, folder)) for file in sweep.files()}
        return replace(sweep, format=FORMAT, inputs=inputs).placed_in(folder)
    return sweep


def decode_sweep(text: bytes, path: Path) -> Sweep:
    try:
        if msgspec.json.decode(text, type=_Version).format > FORMAT:
            raise InputError(f"{path} is from a newer critlab. Upgrade critlab to open it.")
        sweep = msgspec.json.decode(text, type=Sweep)
    except DAMAGE as damage:
        raise damaged(path, str(damage)) from None
    if problem := _inconsistency(sweep):
        raise damaged(path, problem)
    return sweep


def _inconsistency(sweep: Sweep) -> str | None:
    if not 0 < sweep.run_count <= MOST_RUNS:
        return f"it lists no runs or more than {MOST_RUNS:,}"
    if len({axis.name for axis in sweep.axes}) < len(sweep.axes):
        return "it lists an option twice"
    values = [set(axis.values) for axis in sweep.axes]
    if any(len(each) < len(axis.values) for each, axis in zip(values, sweep.axes, strict=True)):
        return "it lists a value twice"
    for file, point, _ in sweep.members:
        if len(point) != len(values) or not all(map(set.__contains__, values, point)):
            return f"the options of {file!r} are not on its axes"
        if {"", ".", ".."} & set(file.split("/")) or "\0" in file:
            return f"{file!r} is no name for a run"
    if len({run.file for run in sweep.members}) < len(sweep.members):
        return "it lists a run twice"
    return None


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is damaged: {cause}. Copy it again from where the sweep was made.")


def write_sweep(sweep: Sweep, folder: Path) -> None:
    with replacing(folder / MANIFEST) as file:
        file.write(msgspec.json.encode(sweep) + b"\n")
