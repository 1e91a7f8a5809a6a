"""The one description of a run. Flags, TOML keys, the form and the docs all come from it."""

from critlab.config.option import Option
from critlab.config.resolve import changed_options, command_line, make_config
from critlab.config.schema import NAMED_DATA, OPTIONS, PRESETS, Config

__all__ = [
    "NAMED_DATA",
    "OPTIONS",
    "PRESETS",
    "Config",
    "Option",
    "changed_options",
    "command_line",
    "make_config",
]
