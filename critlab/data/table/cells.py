"""The body of a table as one array. NumPy reads clean blocks of lines; Python reads the others."""

import itertools
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.data.memory import require_memory
from critlab.data.table.layout import Layout, Row, split_rows
from critlab.data.table.numbers import is_missing, parse_number, swap_marks
from critlab.errors import InputError

_BLOCK_CELLS = 1 << 17
_PADDING = "\t;|, \n"
_TOTAL = re.compile(r'[\t;|, "]*(grand )?totals?[\t;|,":]', re.IGNORECASE)
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Cells:
    values: NDArray[Any]  # (rows, columns); a text column holds indices into its `words`
    words: dict[int, list[str]]
    blank_at: dict[int, int]  # for a text column with blanks, the line of the first


def read_cells(layout: Layout, lines: Iterator[str]) -> Cells:
    reader = _BlockReader(layout)
    blocks: list[NDArray[Any]] = []
    line, held, characters = layout.skipped_lines, 0, 0
    file_size = layout.path.stat().st_size
    for block in _blocks(lines, max(1, _BLOCK_CELLS // len(layout.names))):
        blocks.append(reader.read(block, line))
        line += len(block)
        held += blocks[-1].nbytes
        characters += sum(map(len, block))
        if len(blocks) % 32 == 1:
            # Joining the blocks, and then picking the features, each hold the table twice.
            whole = int(held * max(1, file_size / characters))
            require_memory(2 * whole - held, str(layout.path), "Save a part of its rows.")
    _refuse_total(layout, [line for line in block if line.strip(_PADDING)])
    words = {index: list(codes) for index, codes in reader.codes.items()}
    return Cells(np.concatenate(blocks), words, reader.blank_at)


def _refuse_total(layout: Layout, last_lines: list[str]) -> None:
    """A row of sums would pass for a sample. Where the word recurs, it is a class."""
    if last_lines and _TOTAL.match(last_lines[-1]) and not any(map(_TOTAL.match, last_lines[:-1])):
        raise InputError(f"{layout.path} ends with a row of totals, which is no sample. Remove it.")


def _blocks(lines: Iterator[str], size: int) -> Iterator[list[str]]:
    while block := list(itertools.islice(lines, size)):
        # A quoted cell may hold line breaks; a stray quote must not swallow the file.
        quotes = sum(line.count('"') for line in block if '"' in line)
        while quotes % 2 and len(block) < size + 100 and (line := next(lines, "")):
            block.append(line)
            quotes += line.count('"')
        yield block


class _BlockReader:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.codes: dict[int, dict[str, int]] = {index: {} for index in sorted(layout.text)}
        self.blank_at: dict[int, int] = {}
        self._types: list[type[np.generic]] = [np.int32, np.float32]  # whole numbers parse faster

    def read(self, lines: list[str], lines_before: int) -> NDArray[Any]:
        try:
            values = self._read_clean(lines)
        except (ValueError, Warning):
            rows = split_rows(lines, self.layout.separator)
            values = np.array(
                [self._read_row(row, lines_before + line) for line, row in rows], np.float32
            ).reshape(-1, len(self.layout.names))
        if not values.size or (values.min() >= 0 and values.max() <= 255):
            small = values.astype(np.uint8)
            if np.array_equal(small, values):
                return small
        return values.astype(np.float32, copy=False)

    def _read_clean(self, lines: list[str]) -> NDArray[Any]:
        layout = self.layout
        padding = f"{layout.separator} \n"
        lines = [row for line in lines if (row := line.rstrip(padding))]
        if layout.separator != " " and len(layout.names) - 1 in layout.text:
            # Give back the blank cells, such as remarks, that end some rows.
            mark, marks = layout.separator, len(layout.names) - 1
            lines = [line + mark * (marks - line.count(mark)) for line in lines]
        if any(line.count('"') % 2 for line in lines if '"' in line):
            raise ValueError("a cell spans lines")
        if layout.decimal_comma:
            lines = list(map(swap_marks, lines))
        converters: dict[int | str, Callable[[str], int]] = dict.fromkeys(
            layout.identifiers, lambda _: 0
        )
        converters |= {index: self._clean_coder(index) for index in layout.text}
        separator = swap_marks(layout.separator) if layout.decimal_comma else layout.separator
        # Older NumPy only warns where it rounds a fraction to an integer.
        with warnings.catch_warnings(action="error"):
            for dtype in self._types:
                try:
                    values: NDArray[Any] = np.loadtxt(
                        lines,
                        dtype,
                        comments=None,
                        delimiter=separator.strip(" ") or None,
                        converters=converters,
                        quotechar='"',
                        ndmin=2,
                    )
                except (ValueError, Warning):
                    continue
                if values.shape[1] == len(layout.names) and np.isfinite(values).all():
                    self._types = self._types[self._types.index(dtype) :]
                    return values
        raise ValueError("not clean")

    def _clean_coder(self, index: int) -> Callable[[str], int]:
        codes, swapped = self.codes[index], self.layout.decimal_comma

        def code(cell: str) -> int:
            word = (swap_marks(cell) if swapped else cell).strip()
            if word.startswith('"') or (not word and index not in self.blank_at):
                raise ValueError("needs the slow reader")
            return codes.setdefault(word, len(codes))

        return code

    def _read_row(self, row: Row, line: int) -> list[float]:
        layout = self.layout
        width = len(layout.names)
        short = len(row) < width and not layout.text.issuperset(range(len(row), width))
        if len(row) > width or (short and len(row) < width - 1):
            raise InputError(
                f"{layout.path}, line {line}: the table has {width:,} columns, this line "
                f"{len(row):,}. Mend or remove it; if it is the last, the file may be cut off."
            )
        values: list[float] = []
        for index, cell in enumerate(row + [""] * (width - len(row))):
            if index in layout.identifiers:
                values.append(0)
            elif (codes := self.codes.get(index)) is not None:
                values.append(codes.setdefault(cell, len(codes)))
                if not cell:
                    self.blank_at.setdefault(index, line)
            else:
                values.append(self._number(cell, index, line))
        return values

    def _number(self, cell: str, index: int, line: int) -> float:
        layout = self.layout
        value = parse_number(swap_marks(cell) if layout.decimal_comma else cell, layout.grouped)
        if value is not None and abs(value) <= _LARGEST:
            return value
        if value is not None:
            problem = f"holds {cell[:40]}, which is too large for float32. Rescale the column"
        elif is_missing(cell):
            problem = f"has no value ({cell or 'blank'}). Fill it in or remove the line"
        else:
            mark = " with a decimal comma" if layout.decimal_comma else ""
            problem = f"holds {cell[:40]!r}, which is no number{mark}. Mend or remove the line"
        raise InputError(f"{layout.path}, line {line}: {layout.column(index)} {problem}.")
