"""From labels as a file has them to class indices and names."""

import math
import re
import unicodedata
from collections import Counter
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.data.source import Source
from critlab.errors import InputError

# More kinds of number than this may be measurements; fewer are grades, such as 3.5 stars.
MOST_GRADES = 20
# Class names reach terminals, which would obey these, and JSON, which cannot hold surrogates.
_CONTROLS = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_WORD = Decimal("inf")
Key = tuple[Decimal, str]


def encode_labels(source: Source) -> tuple[NDArray[np.int32], tuple[str, ...]]:
    """The class of every sample of all parts, and the classes in order: by value, else by name."""
    parts = [part.labels for part in source.parts]
    if source.class_names and all(_are_indices(y, len(source.class_names)) for y in parts):
        return np.concatenate(parts).astype(np.int32), source.class_names
    names: dict[Key, str] = {}
    spellings = []
    for labels in parts:
        values, inverse = np.unique(labels, return_inverse=True)
        # A file's float 0.1 is the same label in either precision.
        found = [
            identify(value) for value in (values if values.dtype.kind == "f" else values.tolist())
        ]
        names = dict(reversed(found)) | names
        spellings.append((found, inverse))
    index = {key: position for position, key in enumerate(sorted(names))}
    y = np.concatenate(
        [np.array([index[key] for key, _ in found], np.int32)[rows] for found, rows in spellings]
    )
    uses = Counter(names.values())
    classes = tuple(names[key] if uses[names[key]] == 1 else key[1] or names[key] for key in index)
    subject = f"{source.name}: {source.label or 'the label'}"
    other = ", or choose another column with --label" if source.label else ""
    if _are_measurements([number for number, _ in index], np.bincount(y)):
        raise InputError(
            f"{subject} holds {len(classes):,} different numbers from {classes[0]} to "
            f"{classes[-1]}, which are measurements, not classes. Give --loss squared to "
            f"predict them, or group them into classes numbered from 0{other}."
        )
    if len(classes) < 2:
        found_only = f"is {classes[0]!r} for every sample" if classes else "is blank throughout"
        raise InputError(f"{subject} {found_only}. Give two classes or more{other}.")
    return y, classes


def identify(value: object) -> tuple[Key, str]:
    """A key under which 1, 1.0 and "01" are one class, as are "Cat" and "cat "; and its name.

    Nothing is rounded. Fractions also keep their spelling, since 1.1 and 1.10 may be two codes.
    """
    text = unicodedata.normalize("NFC", " ".join(_CONTROLS.sub(" ", str(value)).split()))
    try:
        if math.isfinite(float(text)) and "_" not in text:
            number = Decimal(text)
            if number == int(number):
                return (number, ""), str(int(number))
            return (number, text), f"{float(text):.7g}"
    except (ValueError, ArithmeticError):
        pass
    return (_WORD, text.casefold()), text


def _are_indices(labels: NDArray[Any], count: int) -> bool:
    return labels.dtype.kind in "iu" and 0 <= labels.min() <= labels.max() < count


def _are_measurements(values: list[Decimal], sizes: NDArray[np.intp]) -> bool:
    """Many fractions; or many whole numbers that are no numbering, and often come only once."""
    numbers = [value for value in values if value != _WORD]
    if sum(number != int(number) for number in numbers) > MOST_GRADES:
        return True
    if len(numbers) <= MOST_GRADES or len(numbers) < len(values) - 1:
        return False
    is_numbering = numbers[0] in (0, 1) and numbers[-1] < 1.25 * len(numbers)
    return bool(np.mean(sizes == 1) > (0.8 if is_numbering else 0.1))
