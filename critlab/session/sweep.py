"""A sweep's folder: `sweep.json` says which runs belong to it, and each is a session beside it."""

import itertools
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from critlab.errors import InputError
from critlab.session.codec import DAMAGE
from critlab.session.records import Values
from critlab.session.storage import replacing

FORMAT = 1
MANIFEST = "sweep.json"
MOST_RUNS = 100_000
SCALE_OPTIONS = ("sigma_w2", "alpha")

Value = bool | int | float | str
Point = tuple[Value, ...]  # one value for each axis

_PLAIN_NAME = re.compile(r"[\w.,=+-]{1,180}", re.ASCII)


class Axis(msgspec.Struct, frozen=True):
    """An option that is swept."""

    name: str
    values: list[Value]

    @property
    def numeric(self) -> bool:
        return not any(isinstance(value, bool | str) for value in self.values)


class Run(NamedTuple):
    file: str  # its session, in the sweep's folder
    point: Point
    seed: int


class Sweep(msgspec.Struct, frozen=True, kw_only=True):
    """The manifest."""

    format: int = FORMAT
    axes: list[Axis]
    seeds: list[int]
    options: dict[str, Any] = {}  # given for every run
    # Where mean-field theory puts chi = 1 on the scale axis: one value for each of the other
    # axis's, or just one if there is no other. Empty where there is no such line.
    critical: Values = []

    @property
    def scale_axis(self) -> int | None:
        """Which axis, if any, is the scale of the weights."""
        return next((i for i, axis in enumerate(self.axes) if axis.name in SCALE_OPTIONS), None)

    @property
    def run_count(self) -> int:
        return math.prod(len(axis.values) for axis in self.axes) * len(self.seeds)

    def points(self) -> list[Point]:
        return list(itertools.product(*(axis.values for axis in self.axes)))

    def settings(self, point: Point) -> dict[str, Value]:
        return {axis.name: value for axis, value in zip(self.axes, point, strict=True)}

    def runs(self) -> list[Run]:
        """A run keeps its file's name when seeds are added."""
        runs = []
        for index, point in enumerate(self.points()):
            stem = "".join(f"{name}={value}," for name, value in self.settings(point).items())
            if stem and not _PLAIN_NAME.fullmatch(stem):
                stem = f"point={index + 1},"
            runs += [Run(f"{stem.lower()}seed={seed}.json", point, seed) for seed in self.seeds]
        return runs


class _Version(msgspec.Struct):
    format: int


def is_sweep(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def read_sweep(folder: Path) -> Sweep:
    path = folder / MANIFEST
    try:
        text = path.read_bytes()
        if msgspec.json.decode(text, type=_Version).format > FORMAT:
            raise InputError(f"{path} is from a newer critlab. Upgrade critlab to open it.")
        sweep = msgspec.json.decode(text, type=Sweep)
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Name a folder that `critlab sweep` made."
        ) from None
    except DAMAGE as damage:
        raise _damaged(path, str(damage)) from None
    if not 0 < sweep.run_count <= MOST_RUNS:
        raise _damaged(path, f"it lists no runs or more than {MOST_RUNS:,}")
    if len({axis.name for axis in sweep.axes}) < len(sweep.axes):
        raise _damaged(path, "it lists an option twice")
    return sweep


def _damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is damaged: {cause}. Copy it again from where the sweep was made.")


def write_sweep(sweep: Sweep, folder: Path) -> None:
    with replacing(folder / MANIFEST) as file:
        file.write(msgspec.json.encode(sweep) + b"\n")
