"""A table's separator, header, decimal mark and kinds of column, from its first lines."""

import csv
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from critlab.data.table.names import names_identifier, names_label, suggests_label
from critlab.data.table.numbers import is_missing, is_number, proven_mark
from critlab.errors import InputError

_SEPARATORS = "\t;|, "
_MOST_COLUMNS = 200_000
Row = list[str]


@dataclass(frozen=True)
class Layout:
    path: Path
    separator: str
    decimal_comma: bool
    grouped: bool  # whether the other mark is known to separate thousands
    skipped_lines: int  # titles and the header
    names: tuple[str, ...]  # one for each column; empty where it has none
    text: frozenset[int]  # columns whose cells are not read as numbers
    identifiers: frozenset[int]  # columns that are not read at all
    notes: tuple[str, ...]

    def column(self, index: int) -> str:
        name = self.names[index]
        return f"column {name[:40]!r}" if name else f"column {index + 1}"


def split_rows(lines: Iterable[str], separator: str) -> Iterator[tuple[int, Row]]:
    """Each row that is not blank, less its trailing blanks, with the number of its last line."""
    if separator == " ":
        lines = (line.replace("\t", " ") for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        row = [cell.strip() for cell in cells]
        while row and not row[-1]:
            row.pop()
        if row:
            yield reader.line_num, row


def find_layout(path: Path, lines: list[str]) -> Layout:
    if any(line.count(mark) > _MOST_COLUMNS for line in lines for mark in _SEPARATORS):
        raise InputError(f"{path} has over {_MOST_COLUMNS:,} columns. Save such data as an .npz.")
    separator = max(_SEPARATORS, key=lambda separator: _share_of_numbers(lines, separator))
    numbered = list(split_rows(lines, separator))
    rows = [row for _, row in numbered]
    if not rows:
        raise InputError(f"{path} is empty. Save it again with its rows.")
    width = _usual_width(rows)
    numeric = _numeric_columns(rows[len(rows) // 2 :], width)
    first = next((i for i, row in enumerate(rows) if _is_data(row, numeric)), None)
    if first is None or width < 2:
        raise InputError(
            f"{path} has no rows of numbers with a label: it starts with {lines[0][:40]!r}. "
            "Give one sample a row, with columns separated by commas, semicolons or tabs."
        )
    header = _find_header(rows, first, numeric, width)
    first = first if header is None else header + 1
    body = rows[first:]
    if not body:
        raise InputError(f"{path} has a header but no samples. Save it again with its rows.")
    names = [] if header is None else rows[header]
    # R leaves out the name of its row names.
    row_names = {row[0] for row in body if row[0].isdigit() or not is_number(row[0])}
    if len(names) == width - 1 and len(row_names) == len(body):
        names = ["", *names]
    names = names + [""] * (width - len(names))
    identifiers = {i for i, name in enumerate(names) if names_identifier(name)}
    if header is not None and not names[0] and any(row[0] for row in body):
        identifiers.add(0)
    numeric = _numeric_columns(body, len(names)) - identifiers
    numeric -= {i for i, name in enumerate(names) if names_label(name)}
    mark, proven = _decimal_mark(path, separator, numbered[first:], numeric)
    skipped = numbered[first - 1][0] if first else 0
    notes = []
    if header is not None and any(map(is_number, names)):
        notes.append(f"Line {skipped} is read as the header.")
    elif header is None and first:
        notes.append(f"The table is read from line {numbered[first][0]}.")
    text = frozenset(range(len(names))) - numeric - identifiers
    return Layout(
        *(path, separator, mark == ",", proven, skipped),
        *(tuple(names), text, frozenset(identifiers), tuple(notes)),
    )


def _usual_width(rows: list[Row]) -> int:
    return max(Counter(map(len, rows[len(rows) // 2 :])).items(), key=lambda pair: pair[::-1])[0]


def _share_of_numbers(lines: list[str], separator: str) -> float:
    """How much of the last rows this separator cuts into numbers."""
    try:
        rows = [row for _, row in split_rows(lines, separator)][-10:]
    except csv.Error:
        return -1
    if not rows or _usual_width(rows) < 2:
        return -1
    cells = [cell for row in rows for cell in row[:50] if cell]
    return sum(map(is_number, cells)) / max(len(cells), 1)


def _numeric_columns(rows: list[Row], width: int) -> set[int]:
    numeric = set()
    for index in range(width):
        cells = [row[index] for row in rows if index < len(row) and row[index]]
        known = list(itertools.islice(itertools.filterfalse(is_missing, reversed(cells)), 9))
        # A column of nothing but NaN is numbers too, so that its error says what is missing.
        if cells and 2 * sum(map(is_number, known)) >= len(known):
            numeric.add(index)
    return numeric


def _is_data(row: Row, numeric: set[int]) -> bool:
    cells = [row[index] for index in numeric if index < len(row) and row[index]]
    fitting = sum(is_number(cell) or is_missing(cell) for cell in cells)
    # A title such as "2024 survey,,," or "Rows,150" leaves most cells blank or out.
    return len(row) > 1 and 2 * fitting > len(numeric)


def _find_header(rows: list[Row], first: int, numeric: set[int], width: int) -> int | None:
    """The row of names: one above the first row of numbers, or that row if names are numbers."""
    columns = len(numeric)
    full = [i for i in range(first) if sum(map(bool, rows[i])) >= max(2, min(columns, width - 1))]
    header = max(
        full,
        key=lambda i: (any(map(names_label, rows[i])), -sum(map(is_number, rows[i])), i),
        default=None,
    )
    row, rest = rows[first], rows[first + 1 :]
    for index, cell in enumerate(row):
        if is_number(cell) or is_missing(cell):
            continue
        below = Counter(other[index] for other in rest if index < len(other))
        if below and cell not in below:
            if names_label(cell):
                return first
            # A word above classes that each come often, or are numbered, is their name.
            classes = min(below.values()) > 4 or all(map(str.isdigit, below))
            stands_out = suggests_label(cell) or (
                classes and cell[0].isalpha() and (index not in numeric or index in (0, width - 1))
            )
            if header is None and stands_out:
                return first
    counting = list(itertools.dropwhile(lambda cell: not cell, row))
    if header is None and len(counting) > 3 and counting == [*map(str, range(len(counting)))]:
        return first  # pandas numbers columns that have no names
    return header


def _decimal_mark(
    path: Path, separator: str, rows: list[tuple[int, Row]], numeric: set[int]
) -> tuple[str, bool]:
    """The decimal mark, and whether the cells prove it."""
    marked = [
        (line, index, cell)
        for line, row in rows
        for index, cell in enumerate(row)
        if ("," in cell or "." in cell) and index in numeric
    ]
    if proven := proven_mark(cell for _, _, cell in marked[:2_000]):
        return proven, True
    if not marked or not is_number(marked[0][2]):
        return "," if separator == ";" else ".", False
    line, index, cell = marked[0]
    mark = "," if "," in cell else "."
    # Semicolons go with decimal commas, and other separators with decimal points.
    usual = (mark == ",") == (separator == ";")
    if usual or (mark == "." and all("." in row[index] for _, row in rows if index < len(row))):
        return mark, False
    raise InputError(
        f"{path}, line {line}: {cell!r} may be a decimal or a number of thousands. "
        "Save the table with decimal points and no separators of thousands."
    )
