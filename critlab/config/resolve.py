"""From what a user gave to a `Config`, and back to a command line."""

import math
import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from critlab.config.option import did_you_mean
from critlab.config.schema import NAMED_DATA, OPTIONS, PRESETS, STACK_CUT, Config
from critlab.errors import InputError


def make_config(*sources: Mapping[str, object]) -> Config:
    """Defaults, then the preset, then each source in turn (a file's options, then flags)."""
    given: dict[str, Any] = {}
    for source in sources:
        given |= parse_options(source)
    preset = given.get("preset", Config.preset)
    values = PRESETS[preset] | given
    if preset == "stack" and values.get("data", Config.data) in ("fashion", "mnist"):
        values = STACK_CUT | values
    config = Config(**values)
    if config.arch == "lenet" and config.residual:
        raise InputError("--residual needs blocks of one size: use it with --arch conv or mlp.")
    if config.sigma_w2 == 0 and (config.fan or config.init == "critical"):
        raise InputError("Weights of zero cannot be rescaled: give --sigma-w2 a value above 0.")
    return config


def parse_options(source: Mapping[str, object]) -> dict[str, Any]:
    """One source's options under their proper names and types, with alpha as sigma_w2."""
    values: dict[str, Any] = {}
    for key, value in source.items():
        name = key.strip().lower().replace("-", "_")
        if name not in OPTIONS:
            hint = did_you_mean(name, OPTIONS) or " See critlab --help for the options."
            raise InputError(f"Unknown option {key!r}.{hint}")
        if name in values:
            raise InputError(f"Option {name!r} is given twice: keep one.")
        values[name] = OPTIONS[name].parse(value)
    if "alpha" in values:
        sigma_w2 = 2 * values.pop("alpha")
        if not math.isclose(values.setdefault("sigma_w2", sigma_w2), sigma_w2):
            raise InputError("--alpha and --sigma-w2 set the same thing and disagree: give one.")
    # Absolute paths let a run be resumed or repeated from any folder.
    if "data" in values:
        named = values["data"].lower()
        values["data"] = named if named in NAMED_DATA else _absolute(values["data"])
    if values.get("weights"):
        values["weights"] = _absolute(values["weights"])
    return values


def _absolute(path: str) -> str:
    return str(Path(os.path.expanduser(path)).absolute())  # noqa: PTH111  (it raises on ~nobody)


def changed_options(config: Config) -> dict[str, Any]:
    """The fewest options that give `config` again, those of the Place group aside."""
    plain = make_config({"preset": config.preset})
    same_data = make_config({"preset": config.preset, "data": config.data})
    baseline = same_data.to_dict() | {"preset": Config.preset, "data": plain.data}
    return {
        name: value
        for name, value in config.to_dict().items()
        if value != baseline[name] and name != "alpha" and OPTIONS[name].group != "Place"
    }


def command_line(config: Config) -> str:
    """The shell command that starts this run."""
    words = ["critlab"]
    for name, value in changed_options(config).items():
        flag = OPTIONS[name].flag
        if isinstance(value, bool):
            words.append(flag if value else flag.replace("--", "--no-", 1))
        elif value is not None:
            words += [
                flag,
                str(value).removesuffix(".0") if isinstance(value, float) else str(value),
            ]
    return shlex.join(words)
