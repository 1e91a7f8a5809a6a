"""Numbers and users' text as they are shown. Everything written here is ASCII."""

import math
import sys
import unicodedata
from collections.abc import Sequence
from contextlib import suppress

MISSING = "-"


class Update(str):
    """An announcement that only brings the last one up to date, as a download's share does."""


def number(value: float | None, digits: int = 3) -> str:
    """`digits` significant digits: 0.970, 18.3, 1,022, 1.2e-7. Three fit in eight characters."""
    if value is None or not math.isfinite(value):
        return MISSING
    if value == 0:
        return "0"
    # The exponent after rounding, so that 9.996 is 10.0 and not 10.00.
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])
    if -3 <= exponent < 5:
        return f"{value:,.{max(0, digits - 1 - exponent)}f}"
    mantissa, _, power = f"{value:.{max(0, digits - 2)}e}".partition("e")
    return f"{mantissa}e{int(power)}"


def percent(fraction: float | None) -> str:
    return MISSING if fraction is None or not math.isfinite(fraction) else f"{fraction:.1%}"


def duration(seconds: float | None) -> str:
    """The two largest units: 0.4s, 42s, 3m 05s, 2h 10m, 3d 04h."""
    if seconds is None or not math.isfinite(seconds):
        return MISSING
    if seconds < 9.95:
        return f"{max(seconds, 0):.1f}s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours:02}h"
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {whole_seconds:02}s" if minutes else f"{whole_seconds}s"


def counted(count: float, noun: str) -> str:
    """1 layer, 2.5 epochs, 1,200 steps."""
    return f"{count:,.2f}".rstrip("0").rstrip(".") + f" {noun}" + ("" if count == 1 else "s")


def capitalised(text: str) -> str:
    """With its other letters as they are, unlike `str.capitalize`."""
    return text[:1].upper() + text[1:]


def option_value(value: object) -> str:
    """The value of an option as a user would type it."""
    if value is None:
        return MISSING
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.6g}" if isinstance(value, float) else printable(str(value))


def printable(text: str, ascii: bool = False) -> str:
    """Users' text with control codes spelt out. Show it as `rich.text.Text`, never as markup."""
    if text.isprintable() and (not ascii or text.isascii()):
        return text
    return "".join(
        character.encode("unicode_escape").decode()
        if unicodedata.category(character)[0] == "C"
        or character in "\u2028\u2029"
        or (ascii and not character.isascii())
        else character
        for character in text
    )


def shortened(text: str, width: int) -> str:
    """Printable text of at most `width` characters. The end of a dotted name or a path is kept."""
    text = printable(text)
    return text if len(text) <= width else ".." + text[len(text) - max(0, width - 2) :]


def listed(names: Sequence[str]) -> str:
    """A few names, or the first two and the last."""
    if len(names) > 4:
        names = [*names[:2], "...", names[-1]]
    return ", ".join(names)


def tell(line: str) -> None:
    """One line on stderr for the user, who may be gone: a closed terminal must not end a run."""
    with suppress(OSError):
        print(printable(line), file=sys.stderr, flush=True)
