"""A framed rectangle, with a title and notes on its border."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar, cast

from critlab.tui.drawing.canvas import Canvas, Span, fitting, length, shorten, wrap

T = TypeVar("T")


class Memo:
    """Keeps one slow result from frame to frame."""

    _depends_on: object = None
    _result: object = None

    def get(self, depends_on: tuple[object, ...], compute: Callable[[], T]) -> T:
        if depends_on != self._depends_on:
            self._result, self._depends_on = compute(), depends_on
        return cast(T, self._result)


class Box:
    """Draws the frame at once, and offers the `canvas` inside it."""

    def __init__(
        self,
        outer: Canvas,
        focused: bool = False,
        flipped: bool = False,
        scroll: int = 0,
        memo: Memo | None = None,
    ) -> None:
        self.memo = memo or Memo()
        self.flipped = flipped  # the user swapped the y axis between linear and log
        self.overflow = 0  # lines of `text` that do not fit
        self.first_line = 0  # of them in view
        self.focused = focused
        self._outer, self._scroll = outer, scroll
        self._stamped = 0  # columns of the lower border
        ink, inside = "accent" if focused else "faint", outer.width - 2
        outer.put(0, 0, "╭" + "─" * inside + "╮", ink)
        for y in range(1, outer.height - 1):
            outer.paste(0, y, "│", [ink])
            outer.paste(inside + 1, y, "│", [ink])
        outer.put(0, outer.height - 1, "╰" + "─" * inside + "╯", ink)
        self.canvas = outer.part(2, 1, outer.width - 4, outer.height - 2)

    def title(self, title: str, *notes: Sequence[Span]) -> None:
        """The title, and on the right as many notes as fit."""
        line = self._outer.part(1, 0, self._outer.width - 2, 1)
        text = f" {shorten(title, line.width - 3)} "
        x = line.put(1, 0, text, "bold accent" if self.focused else "bold")
        if self.focused:
            line.put(0, 0, "▸", "accent")
        if spans := fitting(notes, line.width - x - 4):
            line.spans(line.width - length(spans) - 3, 0, [(" ", ""), *spans, (" ", "")])

    def stamp(self, text: str) -> None:
        """On the right of the lower border. A legend that follows leaves room for it."""
        if len(text) + 6 <= self._outer.width:
            self._stamped = len(text) + 3
            line = self._outer.part(width=self._outer.width - 2)
            line.right(line.height - 1, [(f" {text} ", "bold")])

    def legend(self, *groups: Sequence[Span]) -> None:
        """As many groups as fit on the lower border."""
        room = self._outer.width - self._stamped
        if spans := fitting(groups, room - 4):
            x = 2 if length(spans) < room - 5 else 1
            self._outer.spans(x, self._outer.height - 1, [(" ", ""), *spans, (" ", "")])

    def text(self, paragraphs: Iterable[Span]) -> None:
        """Wrapped paragraphs, which scroll if they do not fit."""
        canvas = self.canvas
        wrapped = [[(line, ink) for line in wrap(text, canvas.width)] for text, ink in paragraphs]
        lines = [line for lines in wrapped for line in [*lines, ("", "")]][:-1]
        if len(lines) > canvas.height >= len(lines) - len(wrapped) + 1:
            lines = [line for lines in wrapped for line in lines]
        self.lines([[line] for line in lines])

    def lines(self, lines: Sequence[Sequence[Span]]) -> None:
        """Ready lines, which scroll if they do not fit."""
        self.overflow = max(0, len(lines) - self.canvas.height)
        first = self.first_line = min(self._scroll, self.overflow)
        for y, spans in enumerate(lines[first : first + self.canvas.height]):
            self.canvas.spans(0, y, spans)
        if first < self.overflow:
            self.legend([(f"↓ {self.overflow - first} more", "muted")])


def reading(label: str, value: str, ink: str = "", key: str = "") -> list[Span]:
    """A labelled value for a border, after the character that stands for it in the drawing."""
    parts = [(key, ink), (label, "muted"), (value, "" if key else ink)]
    spans = [(text + " ", ink) for text, ink in parts if text]
    return [*spans[:-1], (spans[-1][0][:-1], spans[-1][1])]
