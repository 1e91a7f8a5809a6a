"""What a column's name says about it."""

import re

_LABEL = re.compile(r"((class|target) )?(labels?|class(es)?|targets?)( (id|name))?")
_LIKELY_LABEL = re.compile(r"(y|category|species|variety|digit|outcome|diagnosis)( id)?")
_IDENTIFIER = re.compile(r"(.* )?id|index|idx|unnamed 0|row|(row|sample) (no|nr|number)|nr|#")
_REMARK = re.compile(r"(remark|note|comment|description|date|timestamp)s?")
_PIXEL = re.compile(r"(pixel|pix|px) ?\d+( \d+)?|\d+x\d+")


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=I[dD]\b)", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold())) or name.strip()


def names_label(name: str) -> bool:
    return bool(_LABEL.fullmatch(_words(name)))


def suggests_label(name: str) -> bool:
    return bool(_LIKELY_LABEL.fullmatch(_words(name)))


def names_identifier(name: str) -> bool:
    meaningful = names_label(name) or suggests_label(name)
    return not meaningful and bool(_IDENTIFIER.fullmatch(_words(name)))


def names_remark(name: str) -> bool:
    return bool(_REMARK.fullmatch(_words(name)))


def pixel_position(name: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,9}", name)]


def names_pixel(name: str) -> bool:
    return bool(_PIXEL.fullmatch(_words(name)))
