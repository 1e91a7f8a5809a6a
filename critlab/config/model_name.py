"""How `--model` names a user's function: by a file or a module, and the function's name."""

import inspect
import re
from typing import Any

from critlab.errors import InputError

_DOTTED = r"[^\W\d]\w*(\.[^\W\d]\w*)*"
MAIN = "__main__"


def split(given: Any) -> tuple[Any, str | None]:
    """The file or module, and the function if it is named too. `given` may be the function."""
    if callable(given):
        return _of_function(given)
    if isinstance(given, str) and (named := re.fullmatch(rf"(.+):({_DOTTED})", given.strip())):
        return named[1], named[2]
    return given, None


def is_module(name: str) -> bool:
    return not name.endswith(".py") and re.fullmatch(_DOTTED, name) is not None


def _of_function(function: Any) -> tuple[str, str]:
    name, module = getattr(function, "__qualname__", "<"), inspect.getmodule(function)
    if "<" in name or module is None:
        raise InputError(
            "`model` must be a function or a class at the top level of a file or a notebook, which"
            " makes the model afresh. Pass its arguments as set={'depth': 8}. For a model that you"
            " have made already, use critlab.watch."
        )
    # A script is not imported a second time, and a package's module may need its package.
    if module.__name__ == MAIN or module.__package__ or not getattr(module, "__file__", None):
        return module.__name__, name
    return str(module.__file__), name
