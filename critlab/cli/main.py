"""The `critlab` command: finds the subcommand, and turns failures into one line and a status."""

import argparse
import importlib
import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from critlab import __version__
from critlab.config.option import did_you_mean
from critlab.errors import CritlabError, InputError

# Each has a module of its name here, with configure(parser) and run(args) -> exit status.
COMMANDS = {
    "check": "say whether a run would train, and at what rate, without making it",
    "replay": "play a saved session, or browse them all",
    "attach": "watch a live run",
    "stop": "end a live run, keeping its session and checkpoint",
    "list": "list live runs, saved sessions and the examples",
    "resume": "continue a run from its checkpoint",
    "compare": "overlay sessions",
    "export": "write a session or a sweep as a table, a figure or weights",
    "sweep": "run a grid of options, with several seeds",
    "doctor": "say which device a run would use, and check its results",
    "probe": "measure your own Keras, PyTorch or NumPy model",
}
_ABOUT = (
    "Train a network and see, layer by layer, whether it is ordered, critical or chaotic.\n"
    "With no command, start a run and show it live. It goes on if the terminal closes."
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")

    def parse_strictly(self, words: Sequence[str]) -> argparse.Namespace:
        # So that -1e-3 is refused as a value, not taken for a flag.
        self._negative_number_matcher = re.compile(r"-\.?\d")
        args, unknown = self.parse_known_intermixed_args(words)
        if not unknown:
            return args
        word = unknown[0].partition("=")[0]
        if word in COMMANDS:
            raise InputError(f"Put the command first: critlab {word} ...")
        is_flag = word.startswith("-")
        known = self._option_string_actions if is_flag else COMMANDS
        hint = did_you_mean(word, known) or f" See {self.prog} --help."
        raise InputError(f"Unknown {'option' if is_flag else 'argument'} {word!r}.{hint}")


def main(argv: Sequence[str] | None = None) -> int:
    # Either is None if a scheduler or a script has closed it.
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115
    sys.stderr = sys.stderr or Path(os.devnull).open("w")  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except CritlabError as error:
        status = _complain(str(error), error.exit_status)
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except BrokenPipeError:
        status = 128 + signal.SIGPIPE
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        status = _complain(f"{where}{error.strerror or error}.", 1)
    except MemoryError:
        status = _complain("Out of memory.", 1)
    _drop_unwritable_output()
    return status


def _dispatch(words: list[str]) -> int:
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    if words and words[0] in COMMANDS:
        name = words.pop(0)
        summary = f"{COMMANDS[name][0].upper()}{COMMANDS[name][1:]}."
        parser = _parser(f"critlab {name}", summary)
    else:
        name = "start"
        table = "\n".join(f"  {command:<10}{does}" for command, does in COMMANDS.items())
        parser = _parser("critlab", f"{_ABOUT}\n\ncommands:\n{table}")
        parser.usage = "critlab [OPTIONS]\n       critlab COMMAND [--help] ..."
        parser.add_argument("--version", action="version", version=f"critlab {__version__}")
    command = importlib.import_module(f"critlab.cli.{name}")
    command.configure(parser)
    return int(command.run(parser.parse_strictly(words)))


def _parser(prog: str, description: str) -> _Parser:
    return _Parser(
        prog,
        description=description,
        allow_abbrev=False,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )


def _complain(message: str, status: int) -> int:
    from critlab.formatting import tell

    tell(f"critlab: {message}")
    return status


def _drop_unwritable_output() -> None:
    """Or Python would try again at exit, complain, and change the exit status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
