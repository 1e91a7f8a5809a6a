"""Which column is the label, which are features, and which are left out."""

import re

import numpy as np

from critlab.data.labels import MOST_GRADES
from critlab.data.table.cells import Column
from critlab.errors import InputError

_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


def choose_columns(
    columns: list[Column], chosen: int | None, dropped: set[int], regression: bool
) -> tuple[Column, list[Column], list[Column]]:
    """The label, the features, and the other columns that have a name or hold anything."""
    filled = [c for c in columns if c.words != [""] or c.name]
    for column in (c for c in filled[:2] if c.non_numbers):
        last = column.codes[-1]
        if _TOTAL.fullmatch(column.words[last]) and last not in column.codes[:-1]:
            raise column.refusal(column.words[last], "makes a row of totals. Remove the row")
    kept = [c for c in filled if c.index not in dropped]
    useful = [c for c in kept if not _describes_rows(c, leads=c is filled[0])]
    if chosen is not None:
        labels = [columns[chosen]]
    else:
        labels = _named_targets(kept) if regression else _possible_labels(kept, useful)
    path = columns[0].layout.path
    # A column of remarks has few words too, so blanks make a guess from the contents unsafe.
    is_unsafe = chosen is None and any("" in c.words and not c.meaning for c in labels)
    if len(labels) != 1 or is_unsafe:
        for column in labels:
            column.refuse_flawed_numbers()
        shown = " or ".join(map(str, labels[:-1][:3] + labels[-1:]))
        none = "is named as the target" if regression else "looks like a label of classes"
        doubt = f"the label may be {shown}" if labels else f"no column {none}"
        doubt += ", which has blanks" if len(labels) == 1 else ""
        other = "" if regression or labels else ", and --loss squared if it is a quantity"
        raise InputError(f"{path}: {doubt}. Give --label, with a column's name or number{other}.")
    features = [c for c in useful if c not in labels]
    if not features:
        raise InputError(f"{path} has no features beside its label, {labels[0]}. Add some.")
    used = {*labels, *features}
    return labels[0], features, [c for c in filled if c not in used]


def _describes_rows(column: Column, leads: bool) -> bool:
    """Whether a column holds nothing, or names, remarks or numbers of rows."""
    values, count = column.values, len(column.values)
    if (
        column.meaning == "identifier"
        or column.words == [""]
        or column.name.lower().endswith("_id")
    ):
        return True
    if column.non_numbers and column.meaning == "remark":
        return True
    if column.non_numbers:
        # Numbers with units may all differ too, and are features to mend, not names to drop.
        names = sum(word[:1].isalpha() for word in column.words)
        blanks = np.sum(values == column.words.index("")) if "" in column.words else 0
        mostly_differ = names > MOST_GRADES and 2 * names > count - blanks
        return mostly_differ or names == count >= 5
    if count < (5 if leads else 20) or len({*values[:300].tolist()}) < min(count, 300):
        return False
    # Whole numbers that all differ, though they lie so close that measurements would repeat.
    close = float(values.max()) - float(values.min()) < max(count, count**2 / 20)
    return bool(close and (values == values.round()).all() and len(np.unique(values)) == count)


def _named_targets(kept: list[Column]) -> list[Column]:
    """Any column of numbers could be a regression's target, so only its name can tell."""
    has_x = any(column.name.lower() == "x" for column in kept)
    likely = ("outcome",) if has_x and len(kept) > 2 else ("outcome", "y")
    named = [c for c in kept if c.meaning == "label" and "class" not in c.name.lower()]
    return named or [c for c in kept if c.name.lower() in likely]


def _possible_labels(kept: list[Column], useful: list[Column]) -> list[Column]:
    """By name; else columns of words, and the first or last if it holds few whole numbers."""
    has_x = any(column.name.lower() == "x" for column in kept)
    likely = [c for c in kept if c.meaning == "likely_label" and (c.non_numbers or not has_x)]
    if named := [c for c in kept if c.meaning == "label"] or likely:
        return named
    words, is_wide = [c for c in useful if c.non_numbers], len(useful) > 64
    if len(words) == 1 and (is_wide or words == useful[-1:]):
        return words
    ends = useful[-1:] if words else useful[:1] + useful[-1:]
    kinds = {c: np.unique(c.values[~np.isnan(c.values)]).astype(float) for c in ends}
    few = [
        c
        for c, values in kinds.items()
        if not c.non_numbers and c.meaning != "pixel" and (values == values.round()).all()
        if 2 <= len(values) <= max(10, len(c.values) // 2) and np.abs(values).max() < 2**24
    ]
    # Classes are numbered from 0 or 1, unlike an age or an image's corner pixel.
    runs = [c for c in few if kinds[c][0] in (0, 1) and np.ptp(kinds[c]) < len(kinds[c]) != 256]
    if len(few) == 2 and (is_wide or (runs == few[1:] and len(kinds[few[0]]) > MOST_GRADES)):
        return runs or few
    return words + few
