"""From a table's columns to inputs and labels."""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.data.labels import identify
from critlab.data.memory import require_memory
from critlab.data.source import Samples, Source
from critlab.data.table.cells import Column
from critlab.data.table.spelling import GAPS_AMONG_NUMBERS, is_gap, is_number
from critlab.errors import InputError

_FEWEST_UNNAMED_PIXELS = 14 * 14
_MOST_CATEGORIES = 1_000
_ROWS_IN_CACHE = 2_000


def make_source(
    label: Column, features: list[Column], left_out: list[Column], regression: bool
) -> Source:
    layout = label.layout
    are_pixels = all(column.meaning == "pixel" for column in features)
    if are_pixels:  # sorted as text, pixel10 comes before pixel2
        features.sort(key=lambda column: [*map(int, re.findall(r"\d{1,9}", column.name))])
    encoded = {column: _inputs(column) for column in features}
    names, inputs = zip(*(pair for pairs in encoded.values() for pair in pairs), strict=True)
    firsts = {column: pairs[0][1] for column, pairs in encoded.items()}
    gaps = {c: n for c, v in firsts.items() if v.dtype.kind == "f" and (n := np.isnan(v).sum())}
    labels, known = _targets(label) if regression else _labels(label, has_gaps=bool(gaps))
    is_text = labels.dtype.kind == "T"
    # A table of bytes is held as bytes. The checksums in checkpoints depend on exactly when.
    others = [c.values for c in left_out if c.meaning != "identifier" and c.words != [""]]
    held = (*inputs, label.codes if is_text else labels, *others)
    x = np.empty((len(labels), len(inputs)), np.uint8 if all(map(_are_bytes, held)) else np.float32)
    for start in range(0, len(x), _ROWS_IN_CACHE):
        rows = slice(start, start + _ROWS_IN_CACHE)
        x[rows] = np.array([values[rows] for values in inputs]).T
    notes = [
        f"Not used as features: {_listed(left_out)}." if left_out else "No column is left out."
    ]
    if any(map(is_number, layout.names)) or (layout.skipped_lines and not any(layout.names)):
        notes.append(f"The samples are read from line {layout.skipped_lines + 1}.")
    if not known.all():
        x, labels = x[known], labels[known]
        notes.append(f"Rows left out for having no label: {np.sum(~known):,}.")
    if one_hot := [column for column in features if column.non_numbers]:
        notes.append(f"One-hot, with an input for each word: {_listed(one_hot)}.")
    if count := sum(gaps.values()):
        notes.append(f"Gaps filled with the training set's mean: {count:,}, in {_listed([*gaps])}.")
    labels = labels if is_text or regression else labels.astype(x.dtype)
    side = math.isqrt(len(inputs))
    samples = Samples(x[:, None, None], labels)
    is_grid = side * side == len(inputs) and len(x) and not gaps and not one_hot
    if is_grid and (are_pixels or (len(inputs) >= _FEWEST_UNNAMED_PIXELS and _are_bytes(x))):
        samples = Samples(x.reshape(-1, side, side, 1), labels, 255 if _are_bytes(x) else 1)
        scaled, names = ", divided by 255" if samples.divisor == 255 else "", ()
        notes.append(f"Its {len(inputs):,} features are read as {side}×{side} images{scaled}.")
    elif are_pixels:
        notes.append(f"Its {len(inputs):,} pixels make no full square, and are read as a table.")
    return Source(str(layout.path), (samples,), None, tuple(notes), names, str(label))


def _inputs(column: Column) -> list[tuple[str, NDArray[Any]]]:
    """A column's inputs with their names: its numbers, or a 0/1 input for each of its words."""
    name, values, odd = column.name or str(column), column.values, column.non_numbers
    if not odd:
        if values.dtype.kind == "f" and (huge := np.abs(values) > np.finfo(np.float32).max).any():
            place = f"{column.layout.path}: {column} holds {values[huge][0]:g}"
            raise InputError(f"{place}, which is too large for float32. Mend or rescale it.")
        return [(name, values)]
    column.refuse_flawed_numbers()
    found = [
        identify(w) if w.lower() in GAPS_AMONG_NUMBERS or not is_gap(w) else None
        for w in column.words
    ]
    kinds = dict(filter(None, reversed(found)))
    if len(kinds) > _MOST_CATEGORIES:
        raise column.refusal(odd[0], f"is one of {len(kinds):,} different words. --drop the column")
    require_memory(8 * len(kinds) * len(values), f"{column.layout.path}: {column}", "--drop it.")
    flags = {key: [word[0] == key if word else np.nan for word in found] for key in sorted(kinds)}
    return [(f"{name}={kinds[key]}", np.array(flags[key], np.float32)[values]) for key in flags]


def _targets(column: Column) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Each row's number, and whether it has one."""
    if column.non_numbers:
        is_flawed = any(map(is_number, column.words))
        remedy = "Mend it" if is_flawed else "Leave out --loss squared, or give another --label"
        raise column.refusal(column.non_numbers[0], f"is no number. {remedy}")
    values = column.values.astype(np.float64)
    return values, ~np.isnan(values)


def _labels(column: Column, has_gaps: bool) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Each row's label, and whether it has one."""
    words, values = column.words, column.values
    column.refuse_flawed_numbers(is_label=True)
    if (
        words
        and column.meaning != "label"
        and all(map(is_number, words))
        and not column.non_numbers
    ):
        exact = np.abs(values).max() < 2**24
        if exact and len(np.unique(np.float32(values))) == len(dict(map(identify, words))):
            words = []  # as numbers, no two of them merge
    if not words:
        return values, ~np.isnan(values)
    # NA may well be North America, unless the table has gaps.
    classes = GAPS_AMONG_NUMBERS if has_gaps else (*GAPS_AMONG_NUMBERS, "na")
    is_words = column.non_numbers or len(words) < 3
    known = np.array([not is_gap(w) or (bool(is_words) and w.lower() in classes) for w in words])
    return np.take(np.array(words, np.dtypes.StringDType()), column.codes), known[column.codes]


def _are_bytes(x: NDArray[Any]) -> bool:
    return x.dtype == np.uint8 or bool(x.min() >= 0 and x.max() <= 255 and (x == x.round()).all())


def _listed(columns: list[Column]) -> str:
    more = f" and {len(columns) - 10:,} more" if len(columns) > 10 else ""
    return ", ".join(map(str, columns[:10])) + more
