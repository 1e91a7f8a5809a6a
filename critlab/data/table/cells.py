"""The body of a table, parsed by NumPy or pandas into columns of numbers and of words."""

import csv
import re
from contextlib import suppress
from functools import partial
from itertools import filterfalse, islice, zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.data.files import open_text
from critlab.data.labels import MOST_GRADES
from critlab.data.memory import require_memory
from critlab.data.table.layout import Layout
from critlab.data.table.spelling import GAPS, TRUTH, is_gap, is_number, meaning, parse_number
from critlab.errors import InputError
from critlab.process_wide import warnings_as


class Column:
    def __init__(self, layout: Layout, index: int, cells: NDArray[Any]) -> None:
        self.layout, self.index, self.name = layout, index, layout.names[index]
        self.meaning = meaning(self.name)
        if index == 0 and not self.name and any(layout.names):
            self.meaning = "identifier"  # the index that pandas and R save
        self.values = self.codes = cells  # numbers with NaN in the gaps; else the `codes`
        self.words: list[str] = []  # if it was read as text; `codes` index these
        self.non_numbers: list[str] = []  # the first two words that are no number, gap or truth
        if cells.dtype.kind not in "iuf":
            self._parse(cells)

    def _parse(self, cells: NDArray[Any]) -> None:
        marks, codes = (self.layout.decimal, self.layout.grouped), dict[str, int]()
        # pandas may have taken some stretches of the column for numbers.
        spelt = (c if isinstance(c, str) else str(c).replace(".", marks[0]) for c in cells)
        self.codes = np.array([codes.setdefault(word.strip(), len(codes)) for word in spelt], int)
        self.words = list(codes)
        is_truth = all(is_gap(word) or word.lower() in TRUTH for word in codes)

        def number(word: str) -> float | None:
            if is_gap(word):
                return np.nan
            return TRUTH[word.lower()] if is_truth else parse_number(word, *marks)

        self.non_numbers = list(islice((word for word in codes if number(word) is None), 2))
        self.values = self.codes
        if not self.non_numbers:
            self.values = np.array([*map(number, codes)])[self.codes]

    def __str__(self) -> str:
        is_named = self.name and not self.name.isdecimal()
        return f"column {self.name[:40]!r}" if is_named else f"column {self.index + 1}"

    def refuse_flawed_numbers(self, is_label: bool = False) -> None:
        """Numbers with a slip or a unit must not pass for words, though "2, 4, more" may."""
        if not (odd := self.non_numbers):
            return
        figures = sum(bool(re.match(r"\W?\d", word)) for word in self.words)
        is_slip = len(odd) == 1 < figures and np.sum(self.codes == self.words.index(odd[0])) == 1
        if is_slip or (not is_label and figures > min(MOST_GRADES, len(self.codes) / 2)):
            mark = " with a decimal comma" if self.layout.decimal == "," else ""
            remedy = "Mend it" if is_label else "Mend it, or --drop the column"
            raise self.refusal(odd[0], f"is no number{mark}. {remedy}")

    def refusal(self, word: str, problem: str) -> InputError:
        lines = (f", line {n}" for n, row in self.layout.rows() if word in row[self.index :][:1])
        place = f"{self.layout.path}{next(lines, '')}"
        return InputError(f"{place}: {self} holds {word[:40]!r}, which {problem}.")


def read_columns(layout: Layout, label: int | None, regression: bool) -> list[Column]:
    # Classes stay text, so that no rounding merges two of them.
    text = {
        i
        for i, (name, *cells) in enumerate(zip_longest(layout.names, *layout.sample, fillvalue=""))
        if (not regression and (i == label or meaning(name) in ("label", "likely_label")))
        or not is_number(next(filterfalse(is_gap, cells), ""))
    } & {*range(len(layout.names))}
    columns = _read_plain(layout, text, np.uint8) or _read_plain(layout, text, np.float64)
    return [Column(layout, i, cells) for i, cells in enumerate(columns or _read_any(layout, text))]


def _read_plain(layout: Layout, text: set[int], dtype: type[Any]) -> list[NDArray[Any]] | None:
    """A table with no gaps or ornaments, which NumPy reads sooner and in less memory."""
    words: dict[int, list[str]] = {index: [] for index in text}

    def keep(index: int, cell: str) -> int:
        if "\n" in cell or cell.lstrip().startswith('"'):
            raise ValueError("pandas knows more about quotes")
        words[index].append(cell)
        return 0

    _require_room(layout, 2 * np.dtype(dtype).itemsize)
    mark = layout.separator.strip(" ") or None
    keepers: Any = {index: partial(keep, index) for index in text}
    with open_text(layout.path, layout.skipped_lines) as lines, suppress(ValueError, Warning):
        with warnings_as("error"):  # older NumPy warns as it rounds
            x = np.loadtxt(lines, dtype, None, mark, keepers, ndmin=2, quotechar='"')
        if x.shape[1] == len(layout.names) and (layout.decimal == "." or dtype is np.uint8):
            return [np.array(words[i], object) if i in text else c for i, c in enumerate(x.T)]
    return None


def _require_room(layout: Layout, bytes_each: int) -> None:
    characters = np.mean([len(cell) + 1 for cell in layout.sample[-1]])
    size = int(bytes_each * layout.path.stat().st_size / characters)
    require_memory(size, str(layout.path), "Save a part of its rows.")


def _read_any(layout: Layout, text: set[int]) -> list[NDArray[Any]]:
    import pandas

    width, sample = len(layout.names), layout.sample
    names = range(max(width, *map(len, sample)) + 1)  # the spare ones catch rows that overrun
    try:
        # It warns of mixed types and long rows, which are seen to.
        with open_text(layout.path, layout.skipped_lines) as lines, warnings_as("ignore"):
            frame = pandas.read_csv(
                lines,
                sep=layout.separator.replace(" ", r"\s+"),
                decimal=layout.decimal,
                names=names,
                index_col=False,
                dtype=dict.fromkeys(text, object),
                na_values={i: [""] if i in text else GAPS for i in names},
                keep_default_na=False,
                skipinitialspace=True,
            ).dropna(how="all")
    except pandas.errors.ParserError as error:
        _refuse_ragged(layout, 0)
        raise csv.Error(str(error).split(": ")[-1].strip()) from None
    # pandas pads a short row with gaps. Only words at its end, such as remarks, may be absent.
    filled = frame.count().to_numpy()
    numeric = {i for i, dtype in enumerate(frame.dtypes) if filled[i] and dtype.kind in "iuf"}
    last = max(numeric, default=width - 1)
    if filled[width:].any() or filled[last] < len(frame):
        _refuse_ragged(layout, min(last + 1, width))
    return [
        (frame[i] if i in numeric else frame[i].astype(object).fillna("")).to_numpy()
        for i in range(width)
    ]


def _refuse_ragged(layout: Layout, fewest: int) -> None:
    for line, row in layout.rows():
        if len(row) < fewest or any(row[len(layout.names) :]):
            raise InputError(
                f"{layout.path}, line {line}: the table has {len(layout.names):,} columns, this "
                f"line {len(row):,}. Mend or remove it; if it is the last, the file may be cut off."
            )
