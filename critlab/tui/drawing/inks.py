"""Inks: names for styles, so that drawings do not depend on the theme.

An ink is words as in a Rich style, with a theme's roles for colours: "bold critical",
"heat:3 on heat:-1". The functions here name the shades of the theme's scales.
"""

import math

from rich.color import Color, blend_rgb
from rich.style import Style

from critlab.tui.themes import Theme

STEPS = 8  # shades on each side of a scale's middle
_SERIES_SHADES = {"series": 1.0, "haze": 0.4, "band": 0.16}

# For each health and each severity. Nothing else is red or yellow, but for a run that ended badly.
HEALTH_INKS: dict[str | None, str] = {
    None: "muted",
    "healthy": "healthy",
    "doubtful": "warning",
    "failing": "failing",
    "note": "foreground",
    "warning": "warning",
    "fault": "failing",
}
HEALTH_SIGNS: dict[str | None, str] = {
    None: "?",
    "healthy": "✓",
    "doubtful": "!",
    "failing": "✕",
    "note": "·",
    "warning": "!",
    "fault": "✕",
}


def level(fraction: float) -> int:
    """The shade, from -STEPS to STEPS, for a value from -1 to 1."""
    return round(max(-1.0, min(1.0, fraction)) * STEPS)


def heat(fraction: float) -> str:
    """From the ordered colour at -1, through the background, to the chaotic colour at 1."""
    return f"heat:{level(fraction)}"


def tone(value: float | None, factor: float) -> str:
    """The critical colour at 1, turning ordered by 1/factor and chaotic by `factor`."""
    if value is None:
        return "muted"
    return f"tone:{level(math.log(value, factor) if value > 0 else -1)}"


def grey(fraction: float) -> str:
    return f"grey:{level(fraction)}"


def over(ink: str, background: str) -> str:
    """Inks are made to show on the theme's background, which a strong grey is far from."""
    scale, _, step = background.partition(":")
    return f"bold {grey(0)}" if scale == "grey" and int(step) > STEPS / 2 else ink


def ramp(index: int, count: int) -> str:
    """The colour of one of `count` ordered curves."""
    return f"ramp:{level(index / max(count - 1, 1))}"


def series(index: int) -> str:
    """The colour of one of several unrelated curves."""
    return f"series:{index}"


def haze(index: int) -> str:
    """For dots behind a curve in the colour of `series(index)`."""
    return f"haze:{index}"


def band(index: int) -> str:
    """A pale background in the colour of `series(index)`."""
    return f"band:{index}"


class Inks:
    """Turns inks into styles for one theme."""

    def __init__(self, theme: Theme, true_colour: bool = True) -> None:
        self.theme = theme
        # Among 256 colours, a shade has to be strong to keep its hue, which is its sign.
        self._weakest = 0.12 if true_colour else 0.55
        self._styles: dict[str, Style] = {}

    def style(self, ink: str) -> Style:
        if ink not in self._styles:
            words = [self._colour(word) for word in ink.split()]
            if "muted" in ink.split() and self.theme.muted == self.theme.foreground:
                words.insert(0, "dim")
            base = Style(color=self.theme.foreground, bgcolor=self.theme.background)
            self._styles[ink] = base + Style.parse(" ".join(words))
        return self._styles[ink]

    def text(self, ink: str) -> Style:
        """Without a background, for a widget that has its own."""
        style = self.style(ink)
        return Style(color=style.color, bold=style.bold, dim=style.dim)

    def _colour(self, word: str) -> str:
        theme = self.theme
        scale, _, number = word.partition(":")
        if not number:
            return theme.roles.get(word, word)
        if scale == "pale":
            return self._mix([theme.background, theme.roles[number]], 0.55)
        if scale == "haze" and not theme.blends:
            return theme.faint
        if scale in _SERIES_SHADES:
            colour = theme.series[int(number) % len(theme.series)]
            return self._mix([theme.background, colour], _SERIES_SHADES[scale])
        fraction = int(number) / STEPS
        side = theme.chaotic if fraction > 0 else theme.ordered
        if scale == "heat":
            strength = self._weakest + (1 - self._weakest) * abs(fraction) if fraction else 0
            return self._mix([theme.surface, side], strength)
        stops = {
            "tone": [theme.critical, side],
            "grey": [theme.surface, theme.foreground],
            "ramp": [theme.accent, theme.ordered, theme.muted],
        }
        return self._mix(stops[scale], abs(fraction))

    def _mix(self, stops: list[str], fraction: float) -> str:
        position = fraction * (len(stops) - 1)
        if not self.theme.blends:
            return stops[round(position)]
        below = min(int(position), len(stops) - 2)
        low, high = (Color.parse(stop).get_truecolor() for stop in stops[below : below + 2])
        return blend_rgb(low, high, position - below).hex
