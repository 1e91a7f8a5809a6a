"""ASCII in place of everything else, cell for cell, for terminals without Unicode."""

import unicodedata

from rich.cells import cell_len
from rich.segment import Segment
from textual.color import Color
from textual.filter import LineFilter

_STAND_INS = {
    "-": "─╌–—−▔▁",
    "=": "━≈",
    "|": "│┃▏▕▎‖",
    "+": "╭╮╰╯┌┐└┘├┤┬┴┼±✓",
    "#": "█▉▊▋▌▍▐▀▄■",
    ">": "▸▶→›≥",
    "<": "←‹≤",
    "^": "↑▲",
    "v": "↓▼",
    "*": "●◆",
    "o": "○◇",
    ".": "·",
    "~": "…",
    "x": "×✕χξ",
    "a": "α",
    "s": "σ",
    "u": "μ",
    "'": "‘’",
    '"': "“”",
}
_BRAILLE = range(0x2800, 0x2900)
_BRAILLE_ROWS = (0x09, 0x12, 0x24, 0xC0)


class _Table(dict[int, str]):
    def __missing__(self, code: int) -> str:
        if code in _BRAILLE:
            rows = [row for row, mask in enumerate(_BRAILLE_ROWS) if code & mask]
            stand_in = " " if not rows else "*" if len(rows) > 2 else "'--."[rows[0]]
        else:
            plain = unicodedata.normalize("NFKD", chr(code))[0]
            stand_in = (plain if plain.isascii() else "?") * cell_len(chr(code))
        self[code] = stand_in
        return stand_in


_TABLE = _Table({ord(char): plain for plain, chars in _STAND_INS.items() for char in chars})


class AsciiOnly(LineFilter):
    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [
            segment
            if segment.text.isascii()
            else Segment(segment.text.translate(_TABLE), segment.style)
            for segment in segments
        ]
