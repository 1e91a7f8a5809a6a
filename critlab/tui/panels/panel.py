"""What a panel is."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import cleandoc
from typing import Any, Generic, Protocol, TypeVar

from critlab.tui.drawing.box import Box

V = TypeVar("V")  # what is on view: sessions, or a sweep


@dataclass(frozen=True, eq=False)
class Panel(Generic[V]):
    name: str
    about: str  # what `?` says, in paragraphs
    draw: Callable[[Box, V], None]
    rows: Callable[[V], int] | None = None  # a fixed height inside the frame
    shows: Callable[[V], bool] | None = None  # with nothing to show, it gives up its room


class _Decorator(Protocol):
    def __call__(self, draw: Callable[[Box, V], None], /) -> Panel[V]: ...


def panel(
    name: str,
    about: str,
    rows: Callable[[Any], int] | None = None,
    shows: Callable[[Any], bool] | None = None,
) -> _Decorator:
    """Make a panel of the function that draws it."""
    return lambda draw: Panel(name, cleandoc(about), draw, rows, shows)
