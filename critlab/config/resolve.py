"""From what a user gave to a `Config`, and back to a command line."""

import math
import os
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from critlab.config import keywords, model_name
from critlab.config.option import did_you_mean
from critlab.config.rates import default_rate
from critlab.config.schema import (
    BUILT_IN_ONLY,
    FILE_OPTIONS,
    MODEL_DEFAULTS,
    NAMED_DATA,
    OPTIONS,
    PRESETS,
    STACK_CUT,
    Config,
)
from critlab.errors import InputError


def make_config(*sources: Mapping[str, object]) -> Config:
    """Defaults, then the preset, then each source in turn (a file's options, then flags)."""
    config = _unchecked(sources)
    if config.model and config.init == "orthogonal":
        raise InputError(
            "Your function draws the weights: use --init critical or isometric, or none."
        )
    if config.arch == "lenet" and config.residual:
        raise InputError("--residual needs blocks of one size: use it with --arch conv or mlp.")
    if config.sigma_w2 == 0 and (config.fan or config.init == "critical"):
        raise InputError("Weights of zero cannot be rescaled: give --sigma-w2 a value above 0.")
    return config


def _unchecked(sources: Sequence[Mapping[str, object]]) -> Config:
    given: dict[str, Any] = {}
    for source in sources:
        options = parse_options(source)
        if given.get("set") and options.get("set"):
            merged = keywords.parse(given["set"]) | keywords.parse(options["set"])
            options["set"] = keywords.spell(merged)
        given |= options
    preset = given.get("preset", Config.preset)
    values = PRESETS[preset] | (MODEL_DEFAULTS if given.get("model") else {}) | given
    if preset == "stack" and values.get("data", Config.data) in ("fashion", "mnist"):
        values = STACK_CUT | values
    is_own_data = values.get("data", Config.data) not in NAMED_DATA
    if values.get("arch", "auto") == "auto":
        values["arch"] = "auto" if is_own_data else Config.arch
    config = Config(**values)
    return config if "lr" in values else replace(config, lr=default_rate(config))


def given_config(*sources: Mapping[str, object]) -> Config:
    """As `make_config`, for what a user asks for now: an option with no effect is refused."""
    config = make_config(*sources)
    given = given_options(sources)
    refuse_idle(given, [config])
    return replace(config, given=given)


def given_options(sources: Sequence[Mapping[str, object]]) -> frozenset[str]:
    """Those that must have an effect. A later source may leave a file's option without one."""
    given = set(parse_options(sources[-1])) if sources else set()
    for count, source in enumerate(sources[:-1], 1):
        as_written = _unchecked(sources[:count])
        given |= {name for name in parse_options(source) if not has_effect(name, as_written)}
    return frozenset(given)


def has_effect(name: str, config: Config, swept: bool = False) -> bool:
    if config.model and name in BUILT_IN_ONLY:
        return False
    need = OPTIONS[name].needs
    return need is None or (need.only_if_swept and not swept) or need.is_met(config)


def refuse_idle(names: Collection[str], configs: Sequence[Config], swept: bool = False) -> None:
    """Each option must have an effect on at least one of the runs."""
    for name, option in OPTIONS.items():
        if name not in names or any(has_effect(name, config, swept) for config in configs):
            continue
        flag = "--sigma-w2 or --alpha" if name == "sigma_w2" else option.flag
        subject = f"Sweeping {name}" if swept else flag
        if name in BUILT_IN_ONLY and any(config.model for config in configs):
            raise InputError(
                f"{subject} has no effect with --model. If your function takes such a keyword,"
                f" give --set {name}=VALUE."
            )
        if option.needs:
            raise InputError(f"{subject} has no effect {option.needs.otherwise}: leave it out.")


def without_idle(options: Mapping[str, Any]) -> dict[str, Any]:
    """A session holds every option, whether or not its run had any use for it."""
    config = make_config(options)
    return {name: value for name, value in options.items() if has_effect(name, config)}


def for_data(config: Config, is_table: bool) -> Config:
    """With `arch` settled: a convolution over a table's one pixel would be a narrow dense layer."""
    if config.arch != "auto" or config.model:
        return config
    settled = replace(config, arch="mlp" if is_table else "conv")
    try:
        refuse_idle(config.given, [settled])
    except InputError as error:
        kind = "a table" if is_table else "images"
        raise InputError(f"{error} For {kind}, --arch is {settled.arch} unless named.") from None
    return settled


def input_files(options: Mapping[str, Any]) -> dict[str, str]:
    """The options that name a user's file or folder."""
    files = {name: options.get(name) for name in FILE_OPTIONS}
    return {name: file for name, file in files.items() if isinstance(file, str) and file[:1] == "/"}


def parse_options(source: Mapping[str, object]) -> dict[str, Any]:
    """One source's options under their proper names and types, with alpha as sigma_w2."""
    values: dict[str, Any] = {}
    builder = None
    for key, value in source.items():
        name = key.strip().lower().replace("-", "_")
        if name not in OPTIONS:
            hint = did_you_mean(name, OPTIONS) or " See critlab --help for the options."
            raise InputError(f"Unknown option {key!r}.{hint}")
        if name in values:
            raise InputError(f"Option {name!r} is given twice: keep one.")
        if name == "model":
            value, builder = model_name.split(value)
        values[name] = OPTIONS[name].parse(value)
    if builder and values.setdefault("builder", builder) != builder:
        raise InputError("--model and --builder name different functions: give one.")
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
    if values.get("model") and not model_name.is_module(values["model"]):
        values["model"] = _absolute(values["model"])
    return values


def _absolute(path: str) -> str:
    whole = Path(os.path.expanduser(path)).absolute()  # noqa: PTH111  (it raises on ~nobody)
    # Links are kept as typed, unless going up from one makes its target matter.
    return os.path.realpath(whole) if os.pardir in whole.parts else str(whole)


def _as_typed(file: str) -> str:
    """Relative where the file is in the working folder, so that a command names no more of them."""
    here = Path(os.path.realpath(os.curdir))
    if here in Path.home().parents or not Path(file).is_relative_to(here):
        return file
    path = os.path.relpath(file, here)
    return f"./{path}" if path.lower() in NAMED_DATA or path.startswith(("-", "~")) else path


def changed_options(config: Config) -> dict[str, Any]:
    """The fewest options that give `config` again, those of the Place group aside."""
    plain = make_config({"preset": config.preset})
    same_data = make_config({"preset": config.preset, "data": config.data, "model": config.model})
    baseline = same_data.to_dict() | {"preset": Config.preset, "data": plain.data, "model": None}
    baseline["lr"] = default_rate(config)
    return {
        name: value
        for name, value in config.to_dict().items()
        if value != baseline[name]
        and name != "alpha"
        and OPTIONS[name].group != "Place"
        and has_effect(name, config)
    }


def command_line(config: Config) -> str:
    """The shell command that starts this run."""
    words = ["critlab"]
    options = changed_options(config)
    options |= {name: _as_typed(file) for name, file in input_files(options).items()}
    if config.model:
        options["model"] += f":{options.pop('builder', config.builder)}"
    for name, value in options.items():
        flag = OPTIONS[name].flag
        if name == "set":
            words += [
                each for pair in keywords.words(keywords.parse(value)) for each in (flag, pair)
            ]
        elif isinstance(value, bool):
            words.append(flag if value else flag.replace("--", "--no-", 1))
        elif value is not None:
            words += [
                flag,
                str(value).removesuffix(".0") if isinstance(value, float) else str(value),
            ]
    return shlex.join(words)
