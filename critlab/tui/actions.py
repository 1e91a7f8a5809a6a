"""The one table of actions. Key bindings, the footer, the help and the palette all come from it."""

from dataclasses import dataclass
from typing import Literal

from textual.binding import Binding, BindingType

Scope = Literal["every", "panels", "session", "sweep", "browser", "form"]

_KEY_NAMES = {
    "left": "←",
    "right": "→",
    "up": "↑",
    "down": "↓",
    "question_mark": "?",
    "slash": "/",
    "comma": ",",
    "full_stop": ".",
    "escape": "esc",
    "pageup": "pgup",
    "pagedown": "pgdn",
}


@dataclass(frozen=True)
class Action:
    """A screen offers an action while its `check_action` allows it, so two may share a key."""

    scope: Scope
    keys: str  # as Textual names them; the first is the one shown
    call: str
    about: str
    footer: str = ""  # neighbours with the same word share one entry in the footer

    @property
    def key(self) -> str:
        first = self.keys.split(",")[0]
        return _KEY_NAMES.get(first, first)

    @property
    def name(self) -> str:
        return self.call.partition("(")[0]


ACTIONS = (
    Action("panels", "space,p", "pause", "Pause training", "pause"),
    Action("panels", "space,p", "unpause", "Go on training", "go on"),
    Action("session", "space,p", "play", "Play the session", "play"),
    Action("session", "space,p", "halt", "Pause the replay", "pause"),
    Action("panels", "s", "stop", "Stop training and save", "stop"),
    Action("session", "end", "follow", "Back to live", "live"),
    Action("session", "left", "step(-1)", "Previous snapshot or alert", "time"),
    Action("session", "right", "step(1)", "Next snapshot or alert", "time"),
    Action("session", "pageup,shift+left", "leap(-1)", "Back a tenth of the run"),
    Action("session", "pagedown,shift+right", "leap(1)", "On a tenth of the run"),
    Action("session", "comma", "health_change(-1)", "Previous change of health"),
    Action("session", "full_stop", "health_change(1)", "Next change of health"),
    Action("session", "home", "seek(0)", "First snapshot"),
    Action("session", "end", "last", "Last snapshot"),
    Action("session", "i", "next_image", "Next recorded input", "input"),
    Action("session", "e", "enlarge_next", "Enlarge the next map", "enlarge"),
    Action("session", "up,k", "move(-1)", "Previous layer, or scroll", "layer"),
    Action("session", "down,j", "move(1)", "Next layer, or scroll", "layer"),
    Action("session", "enter", "open_finding", "Go to the finding"),
    Action("session", "f", "next_finding", "Next finding"),
    Action("session", "c", "copy_command", "Copy the finding's command"),
    Action("session", "enter", "layer_history", "The layer's own history"),
    Action("session", "g", "flip_seeds", "Group the seeds, or not", "seeds"),
    Action("sweep", "up,k", "move(-1)", "Previous run", "run"),
    Action("sweep", "down,j", "move(1)", "Next run", "run"),
    Action("sweep", "left", "stride(-1)", "Previous value of the first option"),
    Action("sweep", "right", "stride(1)", "Next value of the first option"),
    Action("sweep", "enter", "open", "Open the run", "open"),
    Action("sweep", "m", "next_metric", "Show the next metric", "metric"),
    Action("panels", "tab", "focus_panel(1)", "Next panel", "panel"),
    Action("panels", "shift+tab", "focus_panel(-1)", "Previous panel"),
    Action("panels", "z", "zoom", "Zoom the panel in or out", "zoom"),
    *(Action("panels", str(n + 1), f"page({n})", f"Page {n + 1}") for n in range(7)),
    Action("session", "u", "swap_unit", "Raw values, or per unit", "raw"),
    Action("panels", "l", "flip_axis", "Log or linear y axis", "log"),
    Action("session", "x", "flip_time", "Log or linear time"),
    Action("browser", "enter", "open", "Open the session", "open"),
    Action("browser", "slash", "filter", "Filter by any words", "filter"),
    Action("browser", "s", "next_order", "Sort by the next column", "sort"),
    Action("browser", "r", "reverse", "Reverse the order"),
    Action("browser", "space", "mark", "Mark for comparing", "mark"),
    Action("browser", "c", "compare", "Compare the marked sessions", "compare"),
    Action("browser", "up,k", "move(-1)", "Previous session"),
    Action("browser", "down,j", "move(1)", "Next session"),
    Action("form", "enter", "start", "Start the run", "start"),
    Action("form", "up,shift+tab", "move(-1)", "Previous option", "option"),
    Action("form", "down,tab", "move(1)", "Next option", "option"),
    Action("form", "space", "list_choices", "List the choices", "choices"),
    Action("form", "pageup", "choose(-1)", "Previous choice"),
    Action("form", "pagedown", "choose(1)", "Next choice"),
    Action("every", "escape", "back", "Go back", "back"),
    Action("every", "n", "new_run", "Start a new run", "new"),
    Action("every", "b", "browse", "Browse the sessions", "browse"),
    Action("every", "t", "next_theme", "Next theme", "theme"),
    Action("every", "ctrl+p", "palette", "Search the commands"),
    Action("every", "question_mark,f1", "help", "Explain the panel and keys", "help"),
    Action("every", "q", "quit", "Quit", "quit"),
)


def bindings(scopes: tuple[Scope, ...]) -> list[BindingType]:
    return [Binding(a.keys, a.call, a.about, show=False) for a in ACTIONS if a.scope in scopes]
