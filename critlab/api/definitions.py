"""A function of a notebook or a script, written out with all that it uses, for workers to import.

Source, and not a pickle: the file can be read, and its checksum says which model a sweep was of.
"""

import ast
import dis
import hashlib
import inspect
import linecache
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType
from typing import Any

from critlab.config.model_name import MAIN
from critlab.errors import InputError
from critlab.session.storage import replacing


def write_definitions(functions: list[Any], folder: Path) -> Path:
    """The file's name follows from its text."""
    definitions = _Definitions(vars(sys.modules[MAIN]))
    for function in functions:
        definitions.expression(function, function.__name__)
    text = definitions.text().encode()
    path = folder / f"{functions[0].__name__}_{hashlib.sha256(text).hexdigest()[:8]}.py"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(text)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another `out`.") from None
    return path


class _Definitions:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._imports: set[str] = set()
        self._statements: list[str] = []
        self._bound: dict[str, Any] = {}
        self._later: list[str] = []  # names that are looked up only in a call

    def text(self) -> str:
        while self._later:
            self._bind(self._later.pop(0))
        return "\n\n\n".join(["\n".join(sorted(self._imports)), *self._statements]).lstrip() + "\n"

    def _bind(self, name: str) -> None:
        if name not in self._namespace or name == "__name__":
            return
        value = self._namespace[name]
        if name in self._bound:
            if self._bound[name] is not value:
                raise _defined_twice(name)
        elif _is_defined_here(value) and value.__name__ == name:
            self._define(value, name)
        else:
            self._bound[name] = value
            if inspect.ismodule(value):
                self._imports.add(
                    f"import {value.__name__} as {name}".replace(f"t {name} as ", "t ")
                )
            else:
                self._statements.append(f"{name} = {self.expression(value, name)}")

    def expression(self, value: Any, holder: str) -> str:
        kind = type(value)
        if value is None or kind in (bool, int, str, bytes, range):
            return repr(value)
        if kind is float:
            return repr(value) if abs(value) <= sys.float_info.max else f"float('{value}')"
        if kind in (list, tuple):
            items = "".join(f"{self.expression(item, holder)}, " for item in value).rstrip()
            return f"[{items}]" if kind is list else f"({items})"
        if kind is dict:
            pairs = ([self.expression(each, holder) for each in pair] for pair in value.items())
            return "{" + ", ".join(map(": ".join, pairs)) + "}"
        if _is_defined_here(value):
            return self._define(value, holder)
        module, name = getattr(value, "__module__", None), getattr(value, "__name__", "")
        if module and module != MAIN and getattr(sys.modules.get(module), name, None) is value:
            self._imports.add(f"import {module}")
            return f"{module}.{name}"
        raise _cannot(holder, f"it holds a {kind.__name__}")

    def _define(self, value: Any, holder: str) -> str:
        name: str = value.__name__
        if name in self._bound:
            if self._bound[name] is not value:
                raise _defined_twice(name)
            return name
        if value.__qualname__ != name or not name.isidentifier():
            raise _cannot(holder, "it holds a lambda, or a function from within another")
        self._bound[name] = value
        node = _definition(value, holder)
        self._check_defaults(node, value)
        source = ast.unparse(node)
        for step in _steps(compile(source, name, "exec", dont_inherit=True)):
            if step.opname == "LOAD_NAME":
                self._bind(step.argval)
            elif step.opname == "LOAD_GLOBAL":
                self._later.append(step.argval)
        self._statements.append(source)
        return name

    def _check_defaults(self, node: ast.stmt, value: Any) -> None:
        """`width=WIDTH` took the value that WIDTH had then, and the file has the one it has now."""
        if isinstance(node, ast.ClassDef):
            for inner in node.body:
                if isinstance(inner, ast.FunctionDef):
                    self._check_defaults(inner, vars(value).get(inner.name))
        elif isinstance(node, ast.FunctionDef) and inspect.isfunction(value):
            function = inspect.unwrap(value)
            taken = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
            written = filter(None, [*node.args.defaults, *node.args.kw_defaults])
            for default, then in zip(written, taken, strict=False):
                if isinstance(default, ast.Name):
                    now = self._namespace.get(default.id, then)
                    if repr(now) != repr(then):
                        raise _defined_twice(default.id)


def _is_defined_here(value: Any) -> bool:
    return (inspect.isfunction(value) or inspect.isclass(value)) and value.__module__ == MAIN


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _steps(inner)


def _definition(value: Any, holder: str) -> ast.stmt:
    """`inspect` cannot find a class in a notebook's cell, but its methods know where they are."""
    is_class = inspect.isclass(value)
    for function in vars(value).values() if is_class else [value]:
        if not inspect.isfunction(function):
            continue
        code = inspect.unwrap(function).__code__
        text = "".join(linecache.getlines(code.co_filename))
        for node in ast.walk(ast.parse(text)):
            if not isinstance(node, ast.ClassDef | ast.FunctionDef) or node.name != value.__name__:
                continue
            first = min(each.lineno for each in (node, *node.decorator_list))
            if first <= code.co_firstlineno <= (node.end_lineno or first):
                return node
    raise _cannot(holder, "its source cannot be found")


def _defined_twice(name: str) -> InputError:
    return InputError(
        f"The model uses an older definition of `{name}` as well as the latest: run the cells that"
        " mention it again."
    )


def _cannot(name: str, why: str) -> InputError:
    return InputError(
        f"A sweep's workers cannot be given `{name}`, since {why}. They get a notebook's or a"
        " script's imports, functions, classes, numbers and text, and lists and dicts of those."
        " Make it inside your function, or move both to a file and import the function from there."
    )
