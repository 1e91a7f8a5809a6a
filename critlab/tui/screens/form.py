"""The form for a new run. Its fields are the options, and an empty one takes the preset's value."""

from collections.abc import Callable
from itertools import groupby

from rich.cells import cell_len
from textual.app import ComposeResult
from textual.containers import Container, HorizontalGroup, VerticalGroup
from textual.suggester import SuggestFromList
from textual.widgets import Input, Label, Select

from critlab.config import (
    NAMED_DATA,
    OPTIONS,
    Config,
    Option,
    changed_options,
    command_line,
    given_config,
    make_config,
)
from critlab.diagnose.remedies import run_config
from critlab.errors import InputError
from critlab.runs.control import launch
from critlab.session.records import Session
from critlab.tui import status
from critlab.tui.actions import bindings
from critlab.tui.drawing.box import Box
from critlab.tui.drawing.canvas import Canvas, wrap
from critlab.tui.drawing.widget import Drawing
from critlab.tui.screens.base import BenchScreen

_ABOUT = """Each field is an option of the command line. An empty one takes the value shown in grey,
which follows the preset. The box below has the same run as a command, or says what is wrong.

The run trains in the background and outlives this viewer."""
_COLUMNS = (("Preset", "Network"), ("Start", "Data"), ("Training", "Probing", "Place"))
# Letters are for typing here.
_NOT_OFFERED = ("new_run", "browse", "next_theme", "quit", "help")


class Choice(Select[str], inherit_bindings=False):
    """The arrows and Enter stay the form's."""


class Text(Input):
    """Where its text is too long, the end shows, since that is where paths differ."""

    def on_resize(self) -> None:
        self._show_end()

    def on_blur(self) -> None:
        self._show_end()

    def _show_end(self) -> None:
        if not self.has_focus:
            self.scroll_to(x=cell_len(self.value) - self.size.width, animate=False, force=True)


class Form(BenchScreen):
    SCOPES = ("every", "form")
    BINDINGS = bindings(SCOPES)
    AUTO_FOCUS = "Choice, Input"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (72, "-wide")]  # noqa: RUF012 (Textual's own type)

    def __init__(self, like: Session | None, to_mend: bool = False) -> None:
        """Prefilled from a session. Only a refused run's file is still free to be written."""
        super().__init__()
        config = run_config(like) if like else None
        given = changed_options(config) if config else {}
        if config and config.device != Config.device:
            given["device"] = config.device
        if config and to_mend:
            given["out"] = config.out
        self._texts = {name: _text(value) for name, value in given.items()}
        self._prefilled = {name: text for name, text in self._texts.items() if text}
        self._config: Config | None = None
        self._problem = ""

    def compose(self) -> ComposeResult:
        yield Drawing(lambda canvas: status.draw_title(canvas, "new run", []), id="title")
        groups = {name: list(same) for name, same in groupby(OPTIONS.values(), lambda o: o.group)}
        with Container(id="options"):
            for names in _COLUMNS:
                with VerticalGroup(classes="column"):
                    for name in names:
                        yield Label(name, classes="group")
                        yield from (self._field(o) for o in groups[name] if o.name != "theme")
        yield Drawing(self._draw_outcome, id="outcome")
        yield Drawing(self.draw_footer, id="footer")

    def _field(self, option: Option) -> HorizontalGroup:
        name, choices = option.name, _choices(option)
        field: Choice | Text
        if option.choices or option.kind is bool:
            value = self._texts.get(name) or Select.NULL
            field = Choice(zip(choices, choices, strict=True), value=value, name=name, compact=True)
        else:
            suggester = SuggestFromList(choices, case_sensitive=False)
            field = Text(self._texts.get(name), name=name, suggester=suggester)
            field.cursor_blink = False
        return HorizontalGroup(Label(option.flag.removeprefix("--")), field, classes="field")

    def on_mount(self) -> None:
        self._validate()

    def explanation(self) -> tuple[str, str]:
        return "New run", _ABOUT

    def offers(self, action: str) -> bool:
        if action == "list_choices":
            return isinstance(self.focused, Choice)
        if action == "choose":
            return bool(self._option and _choices(self._option))
        return action not in _NOT_OFFERED

    @property
    def _option(self) -> Option | None:
        nodes = self.focused.ancestors_with_self if self.focused else []
        return next((OPTIONS[node.name] for node in nodes if node.name in OPTIONS), None)

    def on_input_changed(self, event: Input.Changed) -> None:
        self._texts[event.input.name or ""] = event.value.strip()
        self._validate()

    def on_select_changed(self, event: Select.Changed) -> None:
        self._texts[event.select.name or ""] = str(event.select.selection or "")
        self._validate()

    def on_descendant_focus(self) -> None:
        for field in self.query(".field"):
            field.set_class(field.has_focus_within, "-current")
        self.redraw()

    def on_input_submitted(self) -> None:
        self.action_start()

    def _validate(self) -> None:
        given = {name: text for name, text in self._texts.items() if text}
        # As with --config, a change may leave the session's own options without an effect.
        typed = {name: text for name, text in given.items() if text != self._prefilled.get(name)}
        sources = ({name: text for name, text in self._prefilled.items() if name in given}, typed)
        wrong = {name: _problem(make_config, {name: text}) for name, text in given.items()}
        self._problem = next(filter(None, wrong.values()), "") or _problem(given_config, *sources)
        self._config = None if self._problem else given_config(*sources)
        for field in self.query(Input):
            field.set_class(bool(wrong.get(field.name or "")), "-wrong")
            field.placeholder = self._unset(field.name) or field.placeholder
        for choice in self.query(Choice):
            choice.prompt = self._unset(choice.name) or choice.prompt
        self.redraw()

    def _unset(self, name: str | None) -> str:
        """The value that an empty field stands for, if the options are valid."""
        return (_text(getattr(self._config, name or "")) or "-") if self._config else ""

    def _draw_outcome(self, canvas: Canvas) -> None:
        box, option = Box(canvas), self._option
        box.title(option.flag if option else "Command")
        width = box.canvas.width
        about = f"{option.help.capitalize()}: {option.accepts}." if option else ""
        outcome = (command_line(self._config), "bold accent") if self._config else None
        text, ink = outcome or (self._problem, "bold failing")
        lines = [[(line, ink)] for line in wrap(text, width)]
        hints = [[(line, "muted")] for line in wrap(about, width)]
        box.lines([*[*hints, []][: max(0, box.canvas.height - len(lines))], *lines])

    def action_move(self, step: int) -> None:
        (self.focus_next if step > 0 else self.focus_previous)("Choice, Input")

    def action_choose(self, step: int) -> None:
        if isinstance(field := self.focused, Input | Choice) and (option := self._option):
            choices, now = (
                _choices(option),
                self._texts.get(option.name) or self._unset(option.name),
            )
            index = choices.index(now) + step if now in choices else 0
            field.value = choices[index % len(choices)]

    def action_list_choices(self) -> None:
        if isinstance(self.focused, Choice):
            self.focused.action_show_overlay()

    def action_start(self) -> None:
        try:
            if self._config is None:
                raise InputError(self._problem)
            path = launch(self._config)
        except InputError as error:
            self.bench.complain(str(error))
        else:
            self.app.pop_screen()
            self.bench.open(path)


def _problem(make: Callable[..., Config], *sources: dict[str, str]) -> str:
    try:
        make(*sources)
    except InputError as error:
        return str(error)
    return ""


def _text(value: object) -> str:
    """Exactly as it would be typed: a rounded number would be another run."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return "" if value is None else str(value)


def _choices(option: Option) -> tuple[str, ...]:
    others = {"data": NAMED_DATA, "device": ("auto", "cpu", "gpu")}
    return ("true", "false") if option.kind is bool else others.get(option.name, option.choices)
