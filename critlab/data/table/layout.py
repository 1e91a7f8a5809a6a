"""A table's separator, header and decimal mark, from its first lines."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from pathlib import Path
from statistics import mode

from critlab.config.option import did_you_mean
from critlab.data.files import first_lines, open_text
from critlab.data.table.spelling import is_gap, is_number, meaning, parse_number, plain_name
from critlab.errors import InputError

_SEPARATORS = "\t;|, "  # the surest first
_MOST_COLUMNS = 200_000
Row = list[str]


@dataclass(frozen=True)
class Layout:
    path: Path
    separator: str
    skipped_lines: int  # titles and the header
    names: list[str]  # one for each column; empty where it has none
    sample: list[Row]  # the first rows below the header
    decimal: str
    grouped: bool  # whether the other mark is known to separate thousands

    def find(self, flag: str, word: str) -> int:
        if word.isdecimal() and 1 <= float(word) <= len(self.names):
            return int(word) - 1
        found = [i for i, name in enumerate(self.names) if plain_name(name) == plain_name(word)]
        found = [i for i in found if self.names[i] == word] or found
        if len(found) != 1:
            raise InputError(
                f"{flag}: {self.path} has {len(found) or 'no'} columns named {word!r}. Give a name "
                f"or a number from 1 to {len(self.names):,}.{did_you_mean(word, self.names)}"
            )
        return found[0]

    def rows(self) -> Iterator[tuple[int, Row]]:
        """A slow second look at the samples, to find the line that is at fault."""
        with open_text(self.path) as text:
            yield from (row for row in _split(text, self.separator) if row[0] > self.skipped_lines)


def find_layout(path: Path, regression: bool) -> Layout:
    lines = first_lines(path)
    separator = max(_SEPARATORS, key=lambda mark: _share_of_numbers(lines[:300], mark))
    if any(line.count(separator) > _MOST_COLUMNS for line in lines):
        raise InputError(f"{path} has over {_MOST_COLUMNS:,} columns. Save such data as an .npz.")
    numbered = list(_split(lines, separator))
    rows = [row for _, row in numbered]
    width = mode([len(_trimmed(row)) for row in reversed(rows[len(rows) // 2 :])] or [0])
    start, names = _find_header(rows, width) if width > 1 else (len(rows), [])
    if len(body := rows[start:]) < 2:
        raise InputError(
            f"{path} has no rows of features with a label: it starts with {lines[0][:40]!r}. "
            "Give one sample a row, with columns separated by commas, semicolons or tabs."
        )
    row_names = {row[0] for row in body if row[0].isdigit() or not is_number(row[0])}
    if len(names) == width - 1 and len(row_names) == len(body):
        names = ["", *names]  # R gives its row names no cell in the header
    names = names + [""] * ((width if names else mode(map(len, body))) - len(names))
    skipped = numbered[start - 1][0] if start else 0
    columns = zip(names, zip_longest(*body, fillvalue=""), strict=False)
    numbers = [cells for name, cells in columns if regression or meaning(name) != "label"]
    marks = _decimal_mark(path, separator, numbers)
    return Layout(path, separator, skipped, names, body, *marks)


def _split(lines: Iterable[str], separator: str) -> Iterator[tuple[int, Row]]:
    """Each row that is not blank, with the number of its last line."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, row) for cells in reader if any(row := [*map(str.strip, cells)]))


def _trimmed(row: Row) -> Row:
    return row[: next(i + 1 for i in reversed(range(len(row))) if row[i])]


def _share_of_numbers(lines: list[str], separator: str) -> float:
    try:
        rows = [row for _, row in _split(lines, separator)]
    except csv.Error:
        return -1
    cells = [cell for row in rows[-10:] for cell in [*filter(None, row)][:50]]
    if not cells or mode(map(len, rows)) < 2:
        return -1
    words = [cell for cell in cells if not is_number(cell)]
    # Spaces also cut numbers out of "0.5,Room 4", and commas out of "0,5;a;2,5".
    surer = {*_SEPARATORS[: _SEPARATORS.index(separator)]}
    uncut = [word for word in words if surer & {*word}]
    return 1 - (len(words) + len(uncut)) / len(cells)


def _find_header(rows: list[Row], width: int) -> tuple[int, Row]:
    """Where the samples start, and the names above them, if any."""
    last = zip_longest(*rows[len(rows) // 2 :][-9:], fillvalue="")
    numeric = [i for i, cells in enumerate(last) if 2 * sum(map(is_number, cells)) > len(cells)]

    def is_sample(row: Row) -> bool:
        if not numeric:
            return len(row) >= width and all(row[1:width])
        # A title such as "2024 survey,,," or "Rows,150" leaves most cells blank or out.
        cells = [row[i] for i in numeric if i < len(row) and row[i]]
        return len(row) > 1 and 2 * sum(is_number(c) or is_gap(c) for c in cells) > len(numeric)

    first = next((i for i, row in enumerate(rows) if is_sample(row)), 0)
    fewest = max(2, min(len(numeric) or width, width - 1))
    full = [i for i in range(first) if sum(map(bool, rows[i])) >= fewest]
    # In a sample, "target" may be a class, which comes again below.
    unique = set(rows[first]).difference(*rows[first + 1 :])
    named = [i for i in full if {"label", "likely_label"} & {*map(meaning, rows[i])}]
    named = named or [first for cell in unique if meaning(cell) == "label"]
    if not (headers := named or full):
        is_header = _stands_out(rows[first], rows[first + 1 :])
        return (first + 1, _trimmed(rows[first])) if is_header else (first, [])
    header = max(headers, key=lambda i: (-sum(map(is_number, rows[i])), sum(map(bool, rows[i])), i))
    return header + 1, _trimmed(rows[header])


def _stands_out(row: Row, below: list[Row]) -> bool:
    """Whether a row that would pass for a sample is the header."""
    columns = zip(row, zip_longest(*below, fillvalue=""), strict=False)
    words = [(top, cells) for top, cells in columns if top[:1].isalpha() and not is_gap(top)]
    new = [cells for top, cells in words if top not in cells]
    # Names are words that never come again, above values that do.
    if 2 * len(new) > len(words) and any(4 * len({*cells}) < len(cells) for cells in new):
        return True

    def is_series(cells: Row) -> bool:
        """Such as the 0, 1, 2, ... of pandas, or wavelengths."""
        numbers = [parse_number(cell) for cell in cells]
        rises = all(a is not None and b is not None and a < b for a, b in pairwise(numbers))
        return rises and (len(cells) >= 8 or cells == [*map(str, range(max(2, len(cells))))])

    # The label's name is at one end. A short series may be a sample, if 0 or 1 comes below its 0.
    return any(
        is_series(row[span])
        and not any(is_series(other[span]) for other in below[:9])
        and (len(row[span]) > 3 or all(other[span][:1] not in (["0"], ["1"]) for other in below))
        for span in (slice(None), slice(0, -1), slice(1, None), slice(1, -1))
    )


def _decimal_mark(path: Path, separator: str, columns: list[tuple[str, ...]]) -> tuple[str, bool]:
    """The mark, and whether the cells prove it: 0,5 does, and 1,234 does not."""
    marked = [(cell, cells) for cells in columns for cell in cells if "," in cell or "." in cell]
    votes = [vote for vote in marked[:: len(marked) // 500 + 1] if is_number(vote[0])]
    lead = sum((parse_number(c, ",") is None) - (parse_number(c, ".") is None) for c, _ in votes)
    usual = "," if separator == ";" else "."
    if lead:
        return "." if lead > 0 else ",", True
    if not votes or usual in votes[0][0]:
        return usual, False
    if all("." in cell for cell in votes[0][1]):
        return ".", False
    raise InputError(
        f"{path}: {votes[0][0]!r} may be a decimal or a number of thousands. "
        "Save the table with decimal points and no separators of thousands."
    )
