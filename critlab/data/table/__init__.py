"""CSV and its kin, as scripts and spreadsheets save them."""

import csv
from pathlib import Path

from critlab.data.source import Source
from critlab.data.table.cells import read_columns
from critlab.data.table.features import make_source
from critlab.data.table.layout import find_layout
from critlab.data.table.roles import choose_columns
from critlab.errors import InputError


def read_table(path: Path, label: str | None, drop: str | None, regression: bool) -> Source:
    """`label` and the comma list `drop` name columns, or number them from 1."""
    try:
        layout = find_layout(path, regression)
        chosen = layout.find("--label", label) if label else None
        dropped = {layout.find("--drop", word) for word in drop.split(",")} if drop else set()
        if chosen in dropped:
            raise InputError(f"{path}: --label and --drop name the same column. Give it once.")
        columns = read_columns(layout, chosen, regression)
        return make_source(*choose_columns(columns, chosen, dropped, regression), regression)
    except csv.Error as error:
        raise InputError(f"{path} is no table: {error}. Look for an unclosed quote.") from None
