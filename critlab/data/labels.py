"""From labels as a file has them to class indices and names."""

import math
import re
import unicodedata
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.data.source import Source
from critlab.errors import InputError

# More kinds of fraction than this are measurements; fewer may be grades such as 3.5 stars.
_MOST_FRACTIONS = 20
# Class names reach terminals, which would obey these, and JSON, which cannot hold surrogates.
_CONTROLS = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def encode_labels(source: Source) -> tuple[NDArray[np.int32], tuple[str, ...]]:
    """The class of every sample of all parts, and the classes in order: by value, else by name."""
    parts = [part.labels for part in source.parts]
    if source.class_names and all(_are_indices(y, len(source.class_names)) for y in parts):
        return np.concatenate(parts).astype(np.int32), source.class_names
    spellings = [np.unique(labels, return_inverse=True) for labels in parts]
    names: dict[tuple[float, str], str] = {}
    for values, _ in spellings:
        for value in values.tolist():
            key, name = _identify(value)
            names.setdefault(key, name)
    index = {key: position for position, key in enumerate(sorted(names))}
    classes = tuple(names[key] for key in index)
    fractions = [name for key, name in names.items() if key[0] < math.inf and key[0] % 1]
    if len(fractions) > _MOST_FRACTIONS:
        raise InputError(
            f"{source.name}: the labels are {len(classes):,} different numbers such as "
            f"{fractions[0]}, not classes. critlab trains classifiers: group them into classes."
        )
    if len(classes) < 2:
        raise InputError(
            f"{source.name}: every sample has the label {classes[0]!r}. Give two classes or more."
        )
    encoded = [
        np.array([index[_identify(value)[0]] for value in values.tolist()], np.int32)[inverse]
        for values, inverse in spellings
    ]
    return np.concatenate(encoded), classes


def _are_indices(labels: NDArray[Any], count: int) -> bool:
    return labels.dtype.kind in "iu" and 0 <= labels.min() <= labels.max() < count


def _identify(value: Any) -> tuple[tuple[float, str], str]:
    """A key under which 1, 1.0 and "01" are one class, as are "Cat" and "cat "; and its name."""
    text = unicodedata.normalize("NFC", " ".join(_CONTROLS.sub(" ", str(value)).split()))
    try:
        # Whole numbers stay exact: as floats, long identifiers would merge.
        number = int(text) if text.removeprefix("-").isdecimal() else float(text)
        if math.isfinite(number) and "_" not in text:
            return (number, ""), str(int(number)) if number % 1 == 0 else f"{number:.7g}"
    except (ValueError, OverflowError):
        pass
    return (math.inf, text.casefold()), text
