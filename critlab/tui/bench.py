"""The Textual app: themes, the palette, moving between screens, and leaving."""

import os
import signal
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from textual.app import App, SystemCommand
from textual.binding import Binding, BindingType
from textual.filter import LineFilter
from textual.markup import escape
from textual.screen import Screen
from textual.theme import Theme as TextualTheme

from critlab.errors import CritlabError
from critlab.formatting import printable
from critlab.runs.feed import Feed
from critlab.session.kinds import has_many_runs
from critlab.session.records import Session
from critlab.tui import themes
from critlab.tui.drawing.ascii import AsciiOnly
from critlab.tui.drawing.inks import Inks
from critlab.tui.screens.base import BenchScreen
from critlab.tui.screens.dashboard import Dashboard
from critlab.tui.screens.dialogs import Choice, Question

_PREFIX = "critlab-"  # keeps users' theme names apart from Textual's own


class Bench(App[None]):
    CSS_PATH = "bench.tcss"
    TITLE = "critlab"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+c", "interrupt", priority=True),
        Binding("ctrl+z", "suspend_process"),
    ]
    VERTICAL_BREAKPOINTS = [(0, "-low"), (14, "-high"), (30, "-tall")]  # noqa: RUF012 (Textual's own type)

    def __init__(self, first: BenchScreen, theme: str | None = None, ascii: bool = False) -> None:
        self._ascii = [AsciiOnly()] if ascii else []
        # Textual would answer NO_COLOR with shades of grey, where the terminal's own are wanted.
        super().__init__(ansi_color=True if "NO_COLOR" in os.environ else None)
        self.animation_level = "none"
        self.watched: dict[Path, None] = {}  # the runs that were live on screen, in order
        self.to_stop: Path | None = None
        self.signal: int | None = None
        self.error: CritlabError | None = None
        self._first = first
        self._themes, self._theme_problems = themes.load_themes()
        self._many_colours = self.console.color_system != "standard" and not self.no_color
        for name, colours in self._themes.items():
            self.register_theme(_textual_theme(_PREFIX + name.encode().hex(), colours))
        if not self._many_colours and (theme is None or self.no_color):
            theme = themes.TERMINAL
        chosen = (theme or themes.remembered_theme()).lower()
        self._use_theme(chosen if chosen in self._themes else themes.DEFAULT)

    @property
    def shaded(self) -> bool:
        """Whether pictures can be drawn in shades of colour, and not only in signs."""
        return self._many_colours and self.inks.theme.blends and not self._ascii

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), *self._ascii]

    def on_mount(self) -> None:
        self.show(self._first)
        for problem in self._theme_problems:
            self.complain(problem)

    def show(self, screen: BenchScreen) -> None:
        if path := screen.live_run():
            self.watched[path] = None
        self.push_screen(screen)

    def open(self, *paths: Path) -> None:
        """Show a session, several to compare, or a sweep's folder."""
        try:
            self.show(screen_of(paths))
        except CritlabError as error:
            self.complain(str(error))

    def open_browser(self) -> None:
        from critlab.tui.screens.browser import Browser

        if browser := next((s for s in self.screen_stack if isinstance(s, Browser)), None):
            browser.pop_until_active()
        else:
            self.show(Browser())

    def open_form(self, like: Session | None, to_mend: bool = False) -> None:
        from critlab.tui.screens.form import Form

        self.show(Form(like, to_mend))

    def complain(self, problem: str) -> None:
        self.notify(printable(problem), severity="error", timeout=12, markup=False)

    def refused(self, screen: Screen[None], feed: Feed, error: CritlabError) -> None:
        """A run found bad input before it began."""
        self.watched.pop(feed.path, None)
        if screen is self.screen_stack[1]:
            self.error = error
            self.exit()
        elif screen.is_active:
            self.pop_screen()
            self.open_form(feed.session, to_mend=True)
            self.complain(str(error))

    def next_theme(self) -> None:
        names = list(self._themes)
        self.choose_theme(names[(names.index(self.theme_name) + 1) % len(names)])

    def choose_theme(self, name: str) -> None:
        self._use_theme(name)
        themes.remember_theme(name)
        self.clear_notifications()
        self.notify(f"Theme: {printable(name)}", timeout=1.5, markup=False)

    def _use_theme(self, name: str) -> None:
        self.theme_name = name
        self.inks = Inks(self._themes[name], self.console.color_system == "truecolor")
        self.theme = _PREFIX + name.encode().hex()

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for action in screen.actions() if isinstance(screen, BenchScreen) else []:
            run = partial(self.run_action, action.call, screen)
            yield SystemCommand(f"{action.about}  ({action.key})", "", run)
        for name in self._themes:
            title = f"Theme: {escape(printable(name))}"
            yield SystemCommand(title, "", partial(self.choose_theme, name))

    def live_run(self) -> Path | None:
        """The live run or sweep nearest the top of the screens."""
        screens = (s for s in reversed(self.screen_stack) if isinstance(s, BenchScreen))
        return next(filter(None, (screen.live_run() for screen in screens)), None)

    async def action_quit(self) -> None:
        path = self.live_run()
        if path is None:
            return self.exit()
        self.watched[path] = None

        def answered(key: str | None) -> None:
            if key:
                self.to_stop = path if key == "s" else None
                self.exit()

        detach = Choice("d", "Detach", "training goes on; come back with attach")
        stop = Choice("s", "Stop", "saves everything; it can be taken up again")
        if not isinstance(self.screen, Question):
            self.push_screen(Question(f"{path.stem} is still running", detach, stop), answered)
        return None

    def action_interrupt(self) -> None:
        self.leave_on(signal.SIGINT)

    def leave_on(self, number: int) -> None:
        self.signal = number
        self.exit()


def screen_of(paths: Sequence[Path], play: bool = False) -> BenchScreen:
    if len(paths) == 1 and has_many_runs(paths[0]):
        from critlab.tui.screens.sweep import SweepScreen

        return SweepScreen(paths[0])
    return Dashboard([Feed(path) for path in paths], play)


def _textual_theme(name: str, theme: themes.Theme) -> TextualTheme:
    """The same colours for Textual's own widgets: inputs, notices and the palette."""
    roles = {
        role: colour if colour.startswith("#") else f"ansi_{colour}"
        for role, colour in theme.roles.items()
    }
    return TextualTheme(
        name,
        primary=roles["accent"],
        warning=roles["warning"],
        error=roles["failing"],
        success=roles["healthy"],
        foreground=roles["foreground"],
        background=roles["background"],
        surface=roles["surface"],
        panel=roles["surface"],
        dark=theme.dark,
        ansi=not theme.blends,
        variables={
            "muted": roles["muted"],
            "faint": roles["faint"],
            "ansi-background": "ansi_default",
            "ansi-foreground": "ansi_default",
        },
    )
