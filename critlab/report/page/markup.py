"""HTML as a tree, so that all text is escaped in one place, when the tree is written."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from critlab import __version__
from critlab.formatting import option_value, printable
from critlab.report.layout import Cell, table
from critlab.report.tables import as_text

Child = Element | str | None

# Nothing may run or be fetched, whatever the page holds.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_CLASSES = {"red": "failing", "yellow": "doubtful", "green": "healthy", "dim": "muted"}


def tag(name: str, /, *children: Child, **attributes: str) -> Element:
    """`name` may end in classes, as in "p.muted". An empty child is left out."""
    name, *classes = name.split(".")
    element = Element(name, attributes | ({"class": " ".join(classes)} if classes else {}))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + _visible(child)
        elif child:
            element.text = (element.text or "") + _visible(child)
    return element


def _visible(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def section(title: str, *children: Child) -> Element | None:
    """None if there is nothing in it."""
    if all(child is None for child in children):
        return None
    return tag("section", tag("h2", title), *children, id=title.lower().replace(" ", "-"))


def document(title: str, header: Element, sections: Iterable[Element | None]) -> bytes:
    kept = [each for each in sections if each is not None]
    links = (tag("a", each[0].text, href=f"#{each.get('id')}") for each in kept)
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", **{"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title} · critlab"),
        tag("link", rel="icon", href="data:,"),
        tag("style", files(__package__).joinpath("page.css").read_text(encoding="utf-8")),
    )
    footer = tag("footer", f"Made with critlab {__version__}")
    page = tag("html", head, tag("body", header, tag("nav", *links), *kept, footer), lang="en")
    return b"<!DOCTYPE html>\n" + tostring(page, encoding="unicode", method="html").encode() + b"\n"


def grid(heads: Sequence[str], rows: Iterable[Sequence[Cell]], labels: int = 1) -> Element:
    return _table(table("", heads, rows, labels))


def pairs(values: Mapping[str, object]) -> Element | None:
    """Options, without those that are unset."""
    rows = [
        tag("div", tag("dt", name), tag("dd", option_value(value)))
        for name, value in values.items()
        if value is not None
    ]
    return tag("dl", *rows) if rows else None


def from_rich(renderable: RenderableType) -> Iterator[Element]:
    """What the terminal is given, so that each table is laid out once."""
    if isinstance(renderable, Group):
        for part in renderable.renderables:
            yield from from_rich(part)
    elif isinstance(renderable, Table):
        yield _table(renderable)
    elif not isinstance(renderable, Text):
        yield tag("pre", as_text(renderable))
    elif renderable.plain:
        yield tag("p", *_spans(renderable))


def _table(made: Table) -> Element:
    kinds = [".number" if column.justify == "right" else "" for column in made.columns]

    def row(name: str, cells: Iterable[object]) -> Element:
        return tag("tr", *(tag(name + k, *_spans(c)) for k, c in zip(kinds, cells, strict=True)))

    rows = zip(*(column.cells for column in made.columns), strict=True)
    caption = tag("caption", *_spans(made.title)) if made.title else None
    head = tag("thead", row("th", (column.header for column in made.columns)))
    return tag(
        "div.scroll", tag("table", caption, head, tag("tbody", *(row("td", r) for r in rows)))
    )


def _spans(cell: object) -> Iterator[Child]:
    if not isinstance(cell, Text):
        yield str(cell)
        return
    edges = {edge for span in cell.spans for edge in (span.start, span.end)}
    for part in cell.divide(sorted(edges - {0, len(cell)})) if edges else [cell]:
        words = " ".join(map(str, [part.style, *(span.style for span in part.spans)])).split()
        kind = next((_CLASSES[word] for word in words if word in _CLASSES), None)
        yield tag(f"span.{kind}", part.plain) if kind else part.plain
