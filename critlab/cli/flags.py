"""Flags that several commands share. Those of a run are built from `critlab.config.OPTIONS`."""

import argparse
import os
import sys
from collections.abc import Collection
from typing import Any

from critlab.config import OPTIONS, Config, Option, make_config
from critlab.errors import InputError
from critlab.formatting import tell

VERBOSE_HELP = "no screen: print every table and the whole readout"


def add_run_options(
    parser: argparse.ArgumentParser, only: Collection[str] | None = None, **shown_defaults: str
) -> dict[str, Any]:
    """`--config` and every option but `--theme`, or `only` those named. Returns the groups."""
    defaults = make_config().to_dict() | shown_defaults
    names = [name for name in OPTIONS if (name != "theme" if only is None else name in only)]
    groups = {title: parser.add_argument_group(title) for title in _groups(names)}
    for name in names:
        option = OPTIONS[name]
        shown = "" if defaults[name] is None else f" [{_shown(defaults[name])}]"
        groups[option.group].add_argument(
            option.flag, default=argparse.SUPPRESS, help=option.help + shown, **_syntax(option)
        )
    if only is None:
        groups["Preset"].add_argument(
            "--config", metavar="FILE", help="options from a TOML file, or a session to run again"
        )
    return groups


def _groups(names: list[str]) -> list[str]:
    return list(dict.fromkeys(OPTIONS[name].group for name in names))


def _shown(default: object) -> str:
    if isinstance(default, bool):
        return "on" if default else "off"
    return f"{default:g}" if isinstance(default, float) else str(default)


def _syntax(option: Option) -> dict[str, Any]:
    if option.kind is bool:
        return {"action": argparse.BooleanOptionalAction}
    if option.repeatable:
        return {"action": "append", "metavar": option.metavar}
    number = "N" if option.kind is int else "X"
    return {"metavar": option.metavar or "|".join(option.choices) or number}


def option_sources(args: argparse.Namespace) -> list[dict[str, Any]]:
    """What `make_config` takes: the options of the `--config` file, then those of the flags."""
    from critlab.runs.task import file_options

    flags = {
        key: value for key, value in vars(args).items() if key in OPTIONS and value is not None
    }
    file = getattr(args, "config", None)
    if file is None:
        return [flags]
    sources = [file_options(file, tell), flags]
    if sources[0].get("model") and "model" not in flags:
        confirm_code(make_config(*sources), args)
    return sources


def confirm_code(config: Config, args: argparse.Namespace) -> None:
    """Says which code a file has named. A screen would hide that, so before one it asks."""
    from critlab.runs.task import code_to_run

    if notice := code_to_run(config):
        tell(notice)
        if hasattr(args, "batch") and not is_headless(args):
            print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise InputError("Nothing was run.")


def add_display_flags(parser: argparse.ArgumentParser, json: bool = True) -> None:
    group = parser.add_argument_group("Display")
    group.add_argument("--batch", action="store_true", help="no screen: print the readout")
    if json:
        group.add_argument("--json", action="store_true", help="no screen: print only JSON")
        group.add_argument("--verbose", action="store_true", help=VERBOSE_HELP)
    group.add_argument("--theme", metavar="NAME", help=OPTIONS["theme"].help)
    group.add_argument("--ascii", action="store_true", help="draw with ASCII characters only")


def add_export_flags(parser: argparse.ArgumentParser, required: bool) -> None:
    parser.add_argument(
        "--to",
        metavar="FILE",
        required=required,
        help="by its extension: .html, .csv, .svg, .png, .pdf, .json, .npz or .keras",
    )
    parser.add_argument("--plot", metavar="NAME", help="one plot, such as chi [all on one sheet]")
    parser.add_argument(
        "--table",
        metavar="NAME",
        help="layers, findings, alerts, traces, spectrum or fan; of several, runs; of a sweep,"
        " runs, findings or curves [layers, runs]",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")
    parser.add_argument("--each", action="store_true", help="in a comparison, do not group seeds")


def add_session_argument(parser: argparse.ArgumentParser, unset: str = "") -> None:
    """SESSION is optional if `unset` says what leaving it out means."""
    meaning = "a session's file, or its name in `critlab list`"
    if unset:
        parser.add_argument("session", metavar="SESSION", nargs="?", help=f"{meaning} [{unset}]")
    else:
        parser.add_argument("session", metavar="SESSION", help=meaning)


def is_headless(args: argparse.Namespace) -> bool:
    """Whether to print rather than open a screen: when asked to, or when there is no terminal."""
    terminal = os.isatty(0) and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    asked = any(getattr(args, flag, False) for flag in ("batch", "json", "verbose"))
    return asked or not terminal
