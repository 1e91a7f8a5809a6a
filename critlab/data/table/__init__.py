"""CSV and its kin, as scripts and spreadsheets save them."""

import csv
import io
import itertools
from pathlib import Path

from critlab.data.files import open_data
from critlab.data.source import Source
from critlab.data.table.cells import read_cells
from critlab.data.table.columns import make_source
from critlab.data.table.layout import find_layout
from critlab.errors import InputError

_SAMPLE_CHARACTERS = 1 << 16
_SAMPLE_LINES = 30


def read_table(path: Path) -> Source:
    with open_data(path) as stream:
        # Escaping, unlike replacing, keeps labels in another encoding apart from each other.
        text = io.TextIOWrapper(stream, "utf-8-sig", "backslashreplace")  # type: ignore[type-var]
        sample = text.readlines(_SAMPLE_CHARACTERS)
        sample += itertools.islice(text, _SAMPLE_LINES)
        try:
            layout = find_layout(path, sample)
            cells = read_cells(layout, itertools.chain(sample[layout.skipped_lines :], text))
        except csv.Error as error:
            raise InputError(f"{path} is no table: {error}. Look for an unclosed quote.") from None
    return make_source(layout, cells)
