"""The one description of a run. Flags, TOML keys, the form and the docs all come from it."""

from critlab.config.option import Option
from critlab.config.resolve import (
    changed_options,
    command_line,
    for_data,
    given_config,
    input_files,
    make_config,
    without_idle,
)
from critlab.config.schema import FILE_OPTIONS, NAMED_DATA, OPTIONS, PRESETS, Config

__all__ = [
    "FILE_OPTIONS",
    "NAMED_DATA",
    "OPTIONS",
    "PRESETS",
    "Config",
    "Option",
    "changed_options",
    "command_line",
    "for_data",
    "given_config",
    "input_files",
    "make_config",
    "without_idle",
]
