"""Calling a user's code: finding their function, and saying where in their file it failed."""

import contextlib
import inspect
import operator
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from critlab.config import Config, keywords
from critlab.config.model_name import MAIN, is_module
from critlab.config.option import did_you_mean
from critlab.errors import CritlabError, InputError
from critlab.models.loading import import_users_module
from critlab.models.memory import is_out_of_memory

_LONGEST_QUOTE = 400
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class Builder:
    """The function that --model names. Making one imports its file."""

    def __init__(self, config: Config) -> None:
        model, self._keywords = str(config.model), keywords.parse(config.set)
        self.name = f"{Path(model).name}:{config.builder}"
        self._file = model
        if not is_module(model) and not (model.endswith(".py") and Path(model).is_file()):
            raise InputError(
                f"There is no Python file {model}. --model takes FILE.py:FUNCTION or"
                " package.module:function, which returns a PyTorch module."
            )
        with self.blamed(f"Cannot import {model}"):
            module = import_users_module(model)
        self._file = getattr(module, "__file__", None) or model
        try:
            self._function: Callable[..., Any] = operator.attrgetter(config.builder)(module)
        except AttributeError:
            raise InputError(_no_such_function(config, module)) from None
        if not (inspect.isroutine(self._function) or inspect.isclass(self._function)):
            raise InputError(
                f"{self.name} is a {type(self._function).__name__}: name a function or a class that"
                " makes the model afresh, so that --seed decides its weights."
            )
        with self.blamed(f"Cannot call {self.name}"):
            self._parameters = inspect.signature(self._function).parameters

    @property
    def keywords(self) -> list[str]:
        return [name for name, each in self._parameters.items() if each.kind in _BY_NAME]

    @property
    def takes_any_keyword(self) -> bool:
        return any(each.kind == each.VAR_KEYWORD for each in self._parameters.values())

    def build(self, offered: Mapping[str, Any]) -> Any:
        """It gets what is `offered` only where it asks for that by name."""
        given = {key: value for key, value in offered.items() if key in self.keywords}
        with self.blamed(f"{self.name} failed"):
            return self._function(**given | self._keywords)

    def check_keywords(self, offered: Collection[str]) -> None:
        known = self.keywords
        for key in self._keywords:
            if key not in known and not self.takes_any_keyword:
                hint = did_you_mean(key, known) or f" It takes {', '.join(known) or 'none'}."
                raise InputError(f"{self.name} has no keyword {key!r}.{hint}")
        for key in known:
            is_needed = self._parameters[key].default is inspect.Parameter.empty
            if is_needed and key not in (*self._keywords, *offered):
                raise InputError(f"{self.name} needs `{key}`: give --set {key}=VALUE.")

    @contextlib.contextmanager
    def blamed(self, what: str, remedy: str = "") -> Iterator[None]:
        """Around their code, whose prints must also stay out of a run's JSON."""
        try:
            with contextlib.redirect_stdout(sys.stderr):
                yield
        except SystemExit:
            raise InputError(
                f"{what}: it tried to end the program, as a script that reads its arguments does."
                ' Put that part under `if __name__ == "__main__":`.'
            ) from None
        except CritlabError:
            raise
        except Exception as error:
            if is_out_of_memory(error):
                raise MemoryError from error
            said = " ".join(str(error).split())[:_LONGEST_QUOTE].rstrip(".")
            cause = f"{type(error).__name__}: {said}"
            raise InputError(f"{what}{self._line_of(error)} ({cause}). {remedy}".strip()) from error

    def _line_of(self, error: Exception) -> str:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame.lineno for frame in frames if frame.filename == self._file]
        return f", at line {own[-1]} of {Path(self._file).name}" if own else ""


def _no_such_function(config: Config, module: Any) -> str:
    if config.model == MAIN:
        return (
            f"{config.builder} was defined in a script or a notebook, and is known only there. Put"
            " it in a file of its own, and give that as --model FILE.py:FUNCTION."
        )
    own = [
        name
        for name, value in vars(module).items()
        if callable(value) and getattr(value, "__module__", None) == module.__name__
    ]
    hint = did_you_mean(config.builder, own) or f" It has {', '.join(own) or 'none'}."
    return f"{config.model} has no function {config.builder!r}.{hint}"
