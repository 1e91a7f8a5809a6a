"""How tables spell numbers, gaps and the names of special columns."""

import re
from functools import lru_cache

GAPS = ("", "?", ".", "NA", "N/A", "NaN", "nan", "NULL", "null", "<NA>", "#N/A")
GAPS_AMONG_NUMBERS = ("none", "-")  # among words, these are words
TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}

_NAMES = re.compile(
    r"(?P<label>((class|target) )?(labels?|class(es)?|targets?)( (id|name))?)"
    r"|(?P<likely_label>(y|category|species|variety|digit|outcome|diagnosis)( id)?)"
    r"|(?P<identifier>(.* )?id|index|idx|unnamed 0( \d+)?|level 0|row ?(names)?"
    r"|(row|sample) (no|nr|number)|nr|#)"
    r"|(?P<remark>(remark|note|comment|description|date|timestamp)s?)"
    r"|(?P<pixel>(pixel|pix|px) ?\d+( \d+)?|\d+x\d+)"
)
_GAP = re.compile(
    "|".join(map(re.escape, GAPS + GAPS_AMONG_NUMBERS)) + r"|#[a-z/0]+[!?]", re.IGNORECASE
)
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_ORNAMENT = re.compile(r"[$€£¥]|(?<=\d)[ '’\u00a0\u202f](?=\d{3}(?!\d))")
_SWAP_MARKS = str.maketrans(",.", ".,")


def plain_name(name: str) -> str:
    """Lower-case words: AnimalID gives `animal id`."""
    spaced = re.sub(r"(?<=[a-z])(?=I[dD]\b)", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold())) or name


def meaning(name: str) -> str | None:
    """What a column's name says that it holds: one of the groups in `_NAMES`."""
    match = _NAMES.fullmatch(plain_name(name)) if name else None
    return match.lastgroup if match else None


def parse_number(cell: str, decimal: str = ".", grouped: bool = True) -> float | None:
    """`grouped` lets the other mark separate thousands."""
    text = (cell if decimal == "." else cell.translate(_SWAP_MARKS)).lower()
    if _NUMBER.fullmatch(text):
        return float(text)
    text = re.sub(r"^\((.*)\)$", r"-\1", _ORNAMENT.sub("", text).replace("−", "-"))
    scale = 0.01 if text.endswith("%") else 1
    text = text.removesuffix("%").strip()
    if _NUMBER.fullmatch(text) or (grouped and _GROUPED.fullmatch(text)):
        return float(text.replace(",", "")) * scale
    return None


@lru_cache(4_096)
def is_number(cell: str) -> bool:
    return parse_number(cell, ".") is not None or parse_number(cell, ",") is not None


def is_gap(cell: str) -> bool:
    return bool(_GAP.fullmatch(cell))
