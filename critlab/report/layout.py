"""The look shared by every printed table. Cells are `Text`, so no name is read as markup."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Group, JustifyMethod, RenderableType
from rich.table import Table
from rich.text import Text

from critlab.formatting import MISSING

# Red and yellow belong to health. The phase is a description.
_STYLES = {
    **dict.fromkeys(("failing", "fault"), "bold red"),
    **dict.fromkeys(("doubtful", "warning"), "bold yellow"),
    "healthy": "bold green",
    "note": "bold",
    "ordered": "blue",
    "chaotic": "magenta",
}
# A rule under the heads, drawn in ASCII so that it survives any locale, log file and paste.
_RULED = box.Box("    \n    \n -  \n    \n    \n    \n    \n    \n", ascii=True)
_WIDEST_NUMBER = 18

Cell = str | Text


def table(
    title: str, heads: Sequence[str], rows: Iterable[Sequence[Cell]], labels: int = 1
) -> Table:
    """`labels` columns of text, then columns of numbers. A column with no value is left out."""
    cells = [[Text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    kept = [i for i in range(len(heads)) if i < labels or any(r[i].plain != MISSING for r in cells)]
    made = Table(
        title=Text(title, style="bold", no_wrap=True, overflow="ignore") if title else None,
        title_justify="left",
        box=_RULED,
        show_edge=False,
        pad_edge=False,
        padding=(0, 0, 0, 1),
        header_style="dim",
        border_style="dim",
    )
    for index in kept:
        # Where room is short, names and paths give way, and numbers stay whole.
        whole = index >= labels and all(len(row[index]) <= _WIDEST_NUMBER for row in cells)
        justify: JustifyMethod = "left" if index < labels else "right"
        made.add_column(Text(heads[index]), justify=justify, overflow="fold", no_wrap=whole)
    for row in cells:
        made.add_row(*(row[index] for index in kept))
    return made


def spaced(parts: Sequence[RenderableType]) -> Group:
    return Group(*[line for part in parts for line in (Text(), part)][1:])


def styled(text: str | None, like: str | None = None) -> Text:
    """A health, severity or phase in its colour, or other text in the colour of one."""
    return Text(text or MISSING, style=_STYLES.get(like or text or "", ""))


def severity_heading(severity: str) -> Text:
    return styled(f"{severity.capitalize()}: ", severity)


def spread_out(count: int, most: int, keep: Iterable[int | None] = ()) -> list[int]:
    """About `most` indices below `count`: the first, even steps to the last, and `keep`."""
    if count <= most:
        return list(range(count))
    stride = next(s * 10**p for p in range(9) for s in (1, 2, 5) if count <= most * s * 10**p)
    wanted = {0, *range(stride - 1, count, stride), count - 1, *keep}
    return sorted(index for index in wanted if index is not None and 0 <= index < count)
