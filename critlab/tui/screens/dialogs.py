"""Small windows over a screen: a question, and the help."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import ClassVar, NamedTuple

from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.screen import ModalScreen

from critlab.tui.actions import Action
from critlab.tui.drawing.box import Box
from critlab.tui.drawing.canvas import Canvas, Span, wrap
from critlab.tui.drawing.widget import Drawing

_KEY_COLUMN = 10
_KEYS_WIDTH = 38


class Choice(NamedTuple):
    key: str
    label: str
    consequence: str


class Question(ModalScreen[str | None]):
    """Ends with the key of a choice, or with None for Escape. Enter takes the marked choice."""

    BINDINGS: ClassVar[list[BindingType]] = [
        ("escape,n", "answer(None)", "Cancel"),
        ("up,left", "move(-1)", "Previous"),
        ("down,right,tab", "move(1)", "Next"),
    ]

    def __init__(self, question: str, *choices: Choice) -> None:
        super().__init__()
        self._question = question
        self._choices = [*choices, Choice("esc", "Cancel", "")]
        self._marked = 0

    def compose(self) -> ComposeResult:
        drawing = Drawing(self._draw)
        drawing.styles.height = len(self._choices) + 4
        yield drawing

    def on_key(self, event: events.Key) -> None:
        key = self._choices[self._marked].key if event.key == "enter" else event.key
        if any(key == choice.key for choice in self._choices):
            event.stop()
            self.action_answer(key)

    def action_answer(self, key: str | None) -> None:
        if self.is_active:  # keys that came at once are still queued after the first has answered
            self.dismiss(None if key == "esc" else key)

    def action_move(self, step: int) -> None:
        self._marked = (self._marked + step) % len(self._choices)
        self.query_one(Drawing).redraw()

    def _draw(self, canvas: Canvas) -> None:
        box = Box(canvas, focused=True)
        box.title(self._question)
        for index, (key, label, consequence) in enumerate(self._choices):
            line = box.canvas.part(0, index + 1, height=1)
            mark = "▸" if index == self._marked else " "
            spans = [(f"{mark} {key:<5}", "bold accent"), (f"{label:<8}", "bold")]
            line.spans(0, 0, [*spans, (consequence, "muted")])
            line.link(f"answer({key!r})")


class Help(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        ("escape,question_mark,q,enter,f1", "dismiss", "Close"),
        ("up,k", "move(-1)", "Up"),
        ("down,j", "move(1)", "Down"),
        ("pageup", "move(-10)", "Page up"),
        ("pagedown,space", "move(10)", "Page down"),
    ]

    def __init__(self, title: str, about: str, actions: Sequence[Action]) -> None:
        super().__init__()
        self._title, self._about = title, about
        self._keys = [(action.key, action.about) for action in actions if action.name != "page"]
        self._scroll = self._overflow = 0

    def compose(self) -> ComposeResult:
        yield Drawing(self._draw)

    def action_move(self, step: int) -> None:
        self._scroll = max(0, min(self._scroll + step, self._overflow))
        self.query_one(Drawing).redraw()

    def _draw(self, canvas: Canvas) -> None:
        box = Box(canvas, focused=True, scroll=self._scroll)
        box.title(self._title, [("esc", "bold accent"), (" close", "muted")])
        lines: list[list[Span]] = [[]]
        for paragraph in self._about.split("\n\n"):
            text = " ".join(paragraph.split())
            lines += [*([(line, "")] for line in wrap(text, box.canvas.width)), []]
        lines += self._key_lines(box.canvas.width)
        box.lines(lines)
        self._overflow = box.overflow

    def _key_lines(self, width: int) -> list[list[Span]]:
        columns = max(1, width // _KEYS_WIDTH)
        room = width // columns - _KEY_COLUMN
        entries = [
            [(key.rjust(_KEY_COLUMN - 1) + " ", "bold accent"), (about.ljust(room), "muted")]
            for key, about in self._keys
        ]
        rows = -(-len(entries) // columns)
        parts = [entries[start : start + rows] for start in range(0, len(entries), rows)]
        return [[span for e in row if e for span in e] for row in zip_longest(*parts)]
