"""Numbers as spreadsheets spell them."""

import re
from collections.abc import Iterable

_SWAP_MARKS = str.maketrans(",.", ".,")
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[ '’\u00a0\u202f](?=\d{3}(?!\d))")
_CURRENCY = str.maketrans("−", "-", "$€£¥")
_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_MISSING = {"", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none", "inf", "-inf"}


def swap_marks(text: str) -> str:
    """1.234,5 to 1,234.5, and back."""
    return text.translate(_SWAP_MARKS)


def parse_number(cell: str, grouped: bool = True) -> float | None:
    """The value of a cell with a decimal point; `grouped` allows commas between thousands."""
    text = cell.strip().lower()
    if _PLAIN.fullmatch(text):
        return float(text)
    text = _SPACED_THOUSANDS.sub("", text.translate(_CURRENCY))
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    scale = 0.01 if text.endswith("%") else 1
    text = text.removesuffix("%").strip()
    if _PLAIN.fullmatch(text) or (grouped and _GROUPED.fullmatch(text)):
        return float(text.replace(",", "")) * scale
    return None


def parse_truth(cell: str) -> float | None:
    return _TRUTH.get(cell.strip().lower())


def is_number(cell: str) -> bool:
    """With either decimal mark."""
    return parse_number(cell) is not None or parse_number(swap_marks(cell)) is not None


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def proven_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of most cells that can be read in only one way: 0,5 can, 1,234 cannot."""
    lead = 0
    for cell in cells:
        if "," in cell or "." in cell:
            lead += (parse_number(swap_marks(cell)) is None) - (parse_number(cell) is None)
    return None if lead == 0 else "." if lead > 0 else ","
