"""What every screen has: the table's actions, a footer, help, and a frugal clock."""

import time
from itertools import groupby
from pathlib import Path
from typing import ClassVar, Protocol, cast

from textual.screen import Screen

from critlab.errors import CritlabError
from critlab.runs.feed import Feed
from critlab.session.records import Session
from critlab.tui.actions import ACTIONS, Action, Scope
from critlab.tui.drawing.canvas import Canvas, Span, length
from critlab.tui.drawing.widget import Drawing
from critlab.tui.screens.dialogs import Help

# Training keeps every core busy, so the viewer rests until its share of one is this small.
_SHARE_OF_A_CORE = 0.025
_LONGEST_REST = 3.0


class Host(Protocol):
    """What a screen may ask of the app, which alone knows the other screens."""

    def open(self, *paths: Path) -> None: ...
    def open_browser(self) -> None: ...
    def open_form(self, like: Session | None) -> None: ...
    def refused(self, screen: Screen[None], feed: Feed, error: CritlabError) -> None: ...
    def complain(self, problem: str) -> None: ...
    def next_theme(self) -> None: ...


class BenchScreen(Screen[None], inherit_bindings=False):
    SCOPES: ClassVar[tuple[Scope, ...]]
    AUTO_FOCUS = ""

    _cpu_seen = 0.0

    @property
    def bench(self) -> Host:
        return cast(Host, self.app)

    def offers(self, action: str) -> bool:
        """Whether an action makes sense just now."""
        return action != "back" or len(self.app.screen_stack) > 2

    def poll(self) -> float:
        """Take in what has changed on disk, and return the seconds until the next poll."""
        return _LONGEST_REST

    def explanation(self) -> tuple[str, str]:
        """The title and the paragraphs of the help."""
        raise NotImplementedError

    def session_in_view(self) -> Session | None:
        return None

    def live_run(self) -> Path | None:
        """The live session, or sweep folder, that this screen may pause and stop."""
        return None

    def redraw(self, *ids: str) -> None:
        """Bring these drawings up to date; by default, all."""
        for drawing in self.children:
            if isinstance(drawing, Drawing) and (not ids or drawing.id in ids):
                drawing.redraw()

    def actions(self) -> list[Action]:
        return [a for a in ACTIONS if a.scope in self.SCOPES and self.check_action(a.name, ())]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self.offers(action)

    def on_mount(self) -> None:
        self.set_timer(0.05, self._tick)

    def on_screen_resume(self) -> None:
        self.redraw()

    def _tick(self) -> None:
        self.set_timer(self.poll() if self.is_current else _LONGEST_REST / 6, self._tick)

    def rest_earned(self) -> float:
        """The seconds to leave a live run's cores alone, for the work since this was last asked."""
        spent = time.process_time() - self._cpu_seen
        self._cpu_seen += spent
        return min(spent / _SHARE_OF_A_CORE, _LONGEST_REST)

    def draw_footer(self, canvas: Canvas) -> None:
        """The keys that fit. Help and quit always stay."""
        entries = []
        for word, same in groupby((a for a in self.actions() if a.footer), lambda a: a.footer):
            actions = list(same)
            joint = "" if len(actions[0].key) == 1 else "/"
            keys = joint.join(action.key for action in actions)
            entries.append((actions[-1], [(f" {keys}", "bold accent"), (f" {word} ", "muted")]))
        kept = [entry for entry in entries if entry[0].name in ("help", "quit")]
        end = canvas.width - sum(length(spans) for _, spans in kept)
        _place(canvas.part(width=end), [entry for entry in entries if entry not in kept])
        _place(canvas.part(end), kept)

    def action_back(self) -> None:
        self.app.pop_screen()

    def action_help(self) -> None:
        self.app.push_screen(Help(*self.explanation(), self.actions()))

    def action_new_run(self) -> None:
        self.bench.open_form(self.session_in_view())

    def action_browse(self) -> None:
        self.bench.open_browser()

    def action_next_theme(self) -> None:
        self.bench.next_theme()

    def action_palette(self) -> None:
        self.app.action_command_palette()

    async def action_quit(self) -> None:
        await self.app.action_quit()


def _place(canvas: Canvas, entries: list[tuple[Action, list[Span]]]) -> None:
    x = 0
    for action, spans in entries:
        if x + length(spans) > canvas.width:
            break
        canvas.part(x, 0, length(spans)).link(action.call)
        x = canvas.spans(x, 0, spans)
