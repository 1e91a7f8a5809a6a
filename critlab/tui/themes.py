"""Colour themes from TOML files, and the user's remembered choice. Nothing here needs Textual."""

import contextlib
import re
from pathlib import Path
from typing import Annotated, Any

import msgspec
from platformdirs import user_config_path

from critlab.config.option import did_you_mean
from critlab.errors import InputError
from critlab.paths import THEMES

DEFAULT = "dark"
TERMINAL = "terminal"

_COLOUR = re.compile(
    r"#[0-9a-f]{6}|default|(bright_)?(black|red|green|yellow|blue|magenta|cyan|white)"
)


class Theme(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A theme file. Each colour is `#rrggbb`, `default` or one of the terminal's sixteen names."""

    dark: bool
    background: str
    surface: str
    foreground: str
    muted: str
    faint: str
    accent: str
    ordered: str
    critical: str
    chaotic: str
    healthy: str
    warning: str
    failing: str
    series: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]

    @property
    def roles(self) -> dict[str, str]:
        """The single colours, by name."""
        fields = msgspec.structs.asdict(self)
        return {name: value for name, value in fields.items() if isinstance(value, str)}

    @property
    def blends(self) -> bool:
        """Whether shades can be mixed: the terminal's own colours have no known values."""
        return all(colour.startswith("#") for colour in (*self.roles.values(), *self.series))


def user_folder() -> Path:
    return user_config_path("critlab") / "themes"


def load_themes() -> tuple[dict[str, Theme], list[str]]:
    """The themes that can be used, and one sentence for each file that cannot."""
    themes, problems = {}, []
    for name, path in _files().items():
        try:
            themes[name] = _read(path)
        except InputError as error:
            problems.append(str(error))
            if (THEMES / f"{name}.toml").exists():
                themes[name] = _read(THEMES / f"{name}.toml")
    return themes, problems


def check_theme(name: str | None) -> None:
    """Raise InputError unless `--theme name` would work."""
    if name is None:
        return
    files = _files()
    if name.lower() not in files:
        hint = did_you_mean(name.lower(), files)
        raise InputError(f"--theme must be one of {', '.join(files)}, not {name!r}.{hint}")
    _read(files[name.lower()])


def remembered_theme() -> str:
    try:
        return _choice_file().read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return DEFAULT


def remember_theme(name: str) -> None:
    with contextlib.suppress(OSError):  # a read-only home must not end the viewer
        _choice_file().parent.mkdir(parents=True, exist_ok=True)
        _choice_file().write_text(name + "\n", encoding="utf-8")


def _choice_file() -> Path:
    return user_config_path("critlab") / "theme"


def _files() -> dict[str, Path]:
    paths = [*sorted(THEMES.glob("*.toml")), *sorted(user_folder().glob("*.toml"))]
    return {path.stem.lower(): path for path in paths}


def _read(path: Path) -> Theme:
    """A theme file, with whatever it leaves out taken from the dark or the light theme."""
    try:
        given = _table(path)
        base = _table(THEMES / ("light.toml" if given.get("dark") is False else "dark.toml"))
        theme = msgspec.convert(base | given, Theme)
        for colour in (*theme.roles.values(), *theme.series):
            if not _COLOUR.fullmatch(colour):
                raise ValueError(f"{colour!r} is no colour: write #rrggbb or a name such as red")
    except (OSError, ValueError, msgspec.MsgspecError) as error:
        raise InputError(f"The theme {path} cannot be used: {error}.") from None
    return theme


def _table(path: Path) -> dict[str, Any]:
    # Keys, colour names and hex digits all mean the same in either case.
    return msgspec.toml.decode(path.read_text(encoding="utf-8-sig").lower(), type=dict[str, Any])
