"""Which column of a table is the label, which are features, and whether those are pixels."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.data.source import Samples, Source
from critlab.data.table.cells import Cells
from critlab.data.table.layout import Layout
from critlab.data.table.names import (
    names_label,
    names_pixel,
    names_remark,
    pixel_position,
    suggests_label,
)
from critlab.data.table.numbers import is_missing, is_number, parse_truth
from critlab.errors import InputError

_FEWEST_UNNAMED_PIXELS = 14 * 14
_FAILED_CELLS = {"nan", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!"}
_REMEDY = "Name the right one 'label' in a header row."


def make_source(layout: Layout, cells: Cells) -> Source:
    names = layout.names
    filled = [i for i, name in enumerate(names) if cells.words.get(i) != [""] or names_label(name)]
    columns = [i for i in filled if not _describes_rows(layout, cells, i, leads=i == filled[0])]
    label = _label_column(layout, cells, columns)
    features = [i for i in columns if i != label]
    if not features:
        raise InputError(f"{layout.path} has only its label, {layout.column(label)}. Add features.")
    notes = list(layout.notes)
    if not names_label(names[label]):
        notes.append(f"The label is {layout.column(label)}; name another 'label' to use that.")
    if unused := sorted({*filled, *(i for i, name in enumerate(names) if name)} - {*columns}):
        notes.append(f"Not used as features: {', '.join(map(layout.column, unused[:10]))}.")
    labels = _labels(layout, cells, label)
    are_pixels = all(names_pixel(names[i]) for i in features)
    if are_pixels:
        # Sorted as text, pixel10 comes before pixel2.
        features.sort(key=lambda i: pixel_position(names[i]))
    x = _features(layout, cells, features)
    side = math.isqrt(len(features))
    is_square = side * side == len(features)
    if is_square and (are_pixels or (len(features) >= _FEWEST_UNNAMED_PIXELS and _are_bytes(x))):
        samples = Samples(x.reshape(-1, side, side, 1), labels, 255 if _are_bytes(x) else 1)
        scaled = ", divided by 255" if samples.divisor == 255 else ""
        notes.append(f"Its {len(features):,} features are read as {side}×{side} images{scaled}.")
    else:
        samples = Samples(x[:, None, None], labels)
        if are_pixels:
            notes.append(f"Its {len(features):,} pixels make no square, and are read as a table.")
    is_table = samples.x.shape[1:3] == (1, 1)
    inputs = tuple(names[i] or f"column {i + 1}" for i in features) if is_table else ()
    return Source(str(layout.path), (samples,), notes=tuple(notes), features=inputs)


def _describes_rows(layout: Layout, cells: Cells, index: int, leads: bool) -> bool:
    """Whether a column holds row numbers, names or remarks, which say nothing to learn from."""
    if index in layout.identifiers or (index in cells.words and names_remark(layout.names[index])):
        return True
    count = len(cells.values)
    if count < 5 or names_label(layout.names[index]) or suggests_label(layout.names[index]):
        return False
    if (words := cells.words.get(index)) is not None:
        # Numbers with units may all differ too, and are features to mend, not names to drop.
        return len(words) == count and all(word[:1].isalpha() for word in words)
    column = cells.values[:, index]
    return leads and column[0] in (0, 1) and np.array_equal(column, np.arange(count) + column[0])


def _label_column(layout: Layout, cells: Cells, columns: list[int]) -> int:
    names = layout.names
    text = [i for i in columns if i in cells.words]
    coordinates = "x" in map(str.lower, names)
    likely = [i for i in columns if suggests_label(names[i]) and (i in text or not coordinates)]
    words = [i for i in text if None in map(parse_truth, cells.words[i])]
    candidates = [i for i in columns if names_label(names[i])] or likely
    candidates = candidates or _labels_by_content(layout, cells, columns, words)
    if not candidates:
        raise InputError(f"{layout.path}: no column looks like a label of classes. {_REMEDY}")
    if len(candidates) > 1:
        first, second = map(layout.column, candidates[:2])
        both_named = names_label(names[candidates[0]])
        remedy = "Remove or rename the wrong one." if both_named else _REMEDY
        raise InputError(f"{layout.path}: the label may be {first} or {second}. {remedy}")
    return candidates[0]


def _labels_by_content(
    layout: Layout, cells: Cells, columns: list[int], words: list[int]
) -> list[int]:
    """Columns of words, and the first or last if it holds few whole numbers."""
    if words and words[-1] == columns[-1]:
        return words[-1:]
    is_wide = len(columns) > 64
    if words and is_wide:
        return words
    ends = columns[-1:] if words else sorted({*columns[:1], *columns[-1:]})
    ends = [i for i in ends if not names_pixel(layout.names[i]) and _may_be_classes(cells, i)]
    if len(ends) == 2 and is_wide:
        # An image's corner pixel has few values too, but not a short run of them.
        ends = [i for i in ends if _is_short_run(cells.values[:, i])] or ends
    return words + ends


def _may_be_classes(cells: Cells, index: int) -> bool:
    values = np.unique(cells.values[:, index])
    exact = (values % 1 == 0).all() and np.abs(values).max() < 2**24
    return bool(exact) and 2 <= len(values) <= max(10, len(cells.values) // 2)


def _is_short_run(column: NDArray[Any]) -> bool:
    values = np.unique(column).tolist()
    return bool(values[0] in (0, 1) and values[-1] - values[0] + 1 == len(values) <= 200)


def _labels(layout: Layout, cells: Cells, index: int) -> NDArray[Any]:
    column = cells.values[:, index]
    if index not in cells.words:
        return column.copy()
    if index in cells.blank_at:
        raise InputError(
            f"{layout.path}, line {cells.blank_at[index]}: the label, {layout.column(index)}, "
            "is blank. Fill it in or remove the line; if it is the last, the file may be cut off."
        )
    words, column = cells.words[index], column.astype(np.intp)
    sizes = np.bincount(column, minlength=len(words))
    unnumbered = [word for word in words if not is_number(word)]
    for code, word in enumerate(words):
        # Among words, "None" and "NA" may well be classes. Among numbers, a lone word is a slip.
        among_numbers = unnumbered == [word] and len(words) > 2
        is_slip = among_numbers and (is_missing(word) or sizes[code] == 1 < np.median(sizes))
        if is_slip or word.lower() in _FAILED_CELLS:
            raise InputError(
                f"{layout.path}: the label, {layout.column(index)}, is {word[:40]!r} in sample "
                f"{np.argmax(column == code) + 1:,}. Label or remove such samples."
            )
    return np.take(np.array(words, np.dtypes.StringDType()), column)


def _features(layout: Layout, cells: Cells, columns: list[int]) -> NDArray[Any]:
    x = cells.values.take(columns, axis=1)
    for position, index in enumerate(columns):
        if (words := cells.words.get(index)) is None:
            continue
        truths = list(map(parse_truth, words))
        if None in truths:
            word = max(words, key=lambda w: (parse_truth(w) is None, not is_number(w), bool(w)))
            raise InputError(
                f"{layout.path}: {layout.column(index)} holds text, such as {word[:40]!r}. "
                "Features must be numbers: encode or remove it, or name it 'label'."
            )
        x[:, position] = np.array(truths)[x[:, position].astype(np.intp)]
    return x


def _are_bytes(x: NDArray[Any]) -> bool:
    if x.dtype == np.uint8:
        return True
    return bool(x.min() >= 0 and x.max() <= 255 and np.array_equal(x, x.astype(np.uint8)))
