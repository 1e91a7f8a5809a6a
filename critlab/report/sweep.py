"""A sweep as tables that fit 80 columns, and as one JSON document."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from critlab.config import make_config
from critlab.diagnose.remedies import ignores_scale
from critlab.errors import InputError
from critlab.formatting import (
    MISSING,
    capitalised,
    counted,
    number,
    option_value,
    percent,
    printable,
    shortened,
)
from critlab.report.layout import Cell, spaced, spread_out, styled, table
from critlab.report.readout import title
from critlab.runs.feed import load
from critlab.session.codec import encode_session
from critlab.session.measures import SCORES
from critlab.session.records import Health
from critlab.session.sharing import shared_text
from critlab.session.sweep import Sweep, Value
from critlab.sweeps import summary
from critlab.sweeps.feed import SweepFeed
from critlab.sweeps.metrics import metrics
from critlab.sweeps.summary import Diagram, Row, Spread

_MOST_ROWS = 40
_MOST_AXES = 4
_MOST_CELLS = 32
_MOST_PROBLEMS = 5
_FLAT = (
    "These blocks are normalised and have no bias and no skip, so they ignore the scale of their"
    " weights: at the start, chi is the same all along this sweep. Add --norm none to see it move."
)
_MOST_PLACES = 4
_HEALTH_MARKS = {"healthy": ".", "doubtful": "!", "failing": "x", None: "?"}


def sweep_report(feed: SweepFeed) -> Group:
    return spaced(list(_parts(feed)))


def sweep_json(feed: SweepFeed) -> Iterator[bytes]:
    """The sweep's file, in pieces: one session is in memory at a time."""
    yield b'{"sweep":' + msgspec.json.encode(feed.sweep) + b',\n"runs":[\n'
    separator, missing = b"", {}
    for outcome in feed.outcomes:
        session = None
        with suppress(InputError):  # not there yet, or damaged
            session = load(outcome.path) if outcome.readable else None
        if session is None:
            missing[outcome.run.file] = shared_text(outcome.message, [str(outcome.path)])
            continue
        yield separator
        yield from encode_session(session)
        separator = b","
    yield b'],"missing":' + msgspec.json.encode(missing)
    sweep, rows = feed.sweep, summary.rows(feed.outcomes)
    points = [
        {"options": sweep.settings(row.point), "runs": dict(row.states), "phase": row.phase}
        | {"health": row.health, "healths": dict(row.healths), "findings": dict(row.findings)}
        | {"start_health": row.start}
        | row.metrics
        for row in rows
    ]
    line = [
        {"at": at, "theory": theory, "measured": measured}
        for at, theory, measured in _critical_line(sweep, rows)
    ]
    rest = {"axes": sweep.axes, "seeds": sweep.seeds, "options": sweep.options}
    rest |= {"inputs": sweep.inputs, "notes": sweep.notes, "trainable_depth": sweep.trainable}
    document = rest | {"counts": dict(feed.counts()), "points": points, "critical_line": line}
    yield b',\n"summary":' + msgspec.json.encode(document) + b"}\n"


def seeds_counted(sweep: Sweep) -> str:
    fewest, most = sweep.seed_counts
    return ("" if fewest == most else f"{fewest} to ") + counted(most, "seed")


def _parts(feed: SweepFeed) -> Iterator[RenderableType]:
    sweep, rows = feed.sweep, summary.rows(feed.outcomes)
    states = ", ".join(f"{count:,} {state}" for state, count in feed.counts().most_common())
    runs = f"{counted(sweep.run_count, 'run')}, {seeds_counted(sweep)}: {states}."
    yield Group(Text(runs), *_health(feed, rows))
    grid = summary.diagram(sweep, rows)
    if grid is None or len(rows) <= _MOST_ROWS:
        yield points_table(feed, rows)
    else:
        yield _chi_diagram(grid)
        yield _health_diagram(grid, summary.health_grid(sweep, rows))
        if (score := summary.score(feed.outcomes)) in SCORES:
            measure = metrics()[score]
            yield _score_diagram(summary.diagram(sweep, rows, score) or grid, measure.name)
            best = max(rows, key=lambda row: row.mean(score) or -math.inf)
            where = spelt(sweep.settings(best.point))
            yield Text(f"The best {measure.name} is {measure.text(best.mean(score))}, at {where}.")
    # Training moves chi, so beside a trainability diagram theory's line says nothing.
    if not (feed.trained and sweep.trainable) and (line := _critical_line(sweep, rows)):
        yield _line_table(sweep, line)
    if _is_flat(sweep):
        yield Text(_FLAT)
    if len(rows) > _MOST_ROWS:
        yield Text("`critlab export SWEEP --to FILE.csv` lists every run.", style="dim")
    if sweep.notes:
        yield Text("\n".join(f"Note: {printable(note)}" for note in sweep.notes))
    if problems := list(problem_lines(feed)):
        yield Text("\n".join(problems))


def _health(feed: SweepFeed, rows: list[Row]) -> Iterator[RenderableType]:
    """How many runs have each health, and where each finding was made."""
    healths = summary.healths(feed.outcomes)
    counts = [styled(f"{healths[h]:,} {h}", h) for h in summary.WORST_FIRST if healths[h]]
    if counts:
        yield Text("Verdicts: ") + Text(", ").join(counts)
    examples = {f.code: f for outcome in feed.outcomes for f in outcome.verdict.findings}
    for code, count in sum((row.findings for row in rows), Counter[str]()).most_common():
        places = [spelt(feed.sweep.settings(row.point)) for row in rows if row.findings[code]]
        is_brief = 0 < len(feed.sweep.axes) <= _MOST_AXES and len(places) <= _MOST_PLACES
        where = f": {'; '.join(places)}" if is_brief else ""
        yield Padding.indent(Text(f"{title(examples[code])} in {counted(count, 'run')}{where}"), 2)


def _is_flat(sweep: Sweep) -> bool:
    """Whether the scale of the weights is swept over blocks that ignore it."""
    if sweep.scale_axis is None:
        return False
    try:
        configs = (make_config(sweep.given_at(point)) for point in sweep.points())
        return all(map(ignores_scale, configs))
    except InputError:  # options of another version
        return False


def spelt(settings: dict[str, Value]) -> str:
    return " ".join(f"{printable(name)}={option_value(value)}" for name, value in settings.items())


def points_table(feed: SweepFeed, rows: list[Row], most: int = _MOST_ROWS) -> Table:
    sweep, seeds = feed.sweep, feed.sweep.seed_counts[1]
    second = summary.score(feed.outcomes)
    # Sessions that were not planned together can differ in more options than fit.
    by_name = bool(sweep.members) and len(sweep.axes) > _MOST_AXES
    names = {run.point: run.file.removesuffix(".json") for run in reversed(sweep.members)}
    heads = ["run"] if by_name else [shortened(axis.name, 16) for axis in sweep.axes]
    labels = len(heads) + 1
    heads += ["health", "phase", "net gain", "range"]
    heads += ["later chi" if second == "chi" else metrics()[second].label, "range"]
    # The ranges take the phase's room, and the net gain tells it too.
    has_room = seeds == 1 or len(sweep.axes) < 2
    cells: list[list[Cell]] = []
    for index in spread_out(len(rows), most):
        row = rows[index]
        which = [names[row.point]] if by_name else row.point
        cells.append(
            [
                *(shortened(option_value(value), 24 if by_name else 16) for value in which),
                _health_cell(row),
                styled(row.phase if has_room else None),
                *_mean_and_range(row.metrics["net_gain"], lambda gain: number(gain, 2)),
                *_mean_and_range(
                    row.metrics.get(second), percent if second == "accuracy" else number
                ),
            ]
        )
    caption = f"At the end: mean and range over {seeds_counted(sweep)}"
    return table(caption if seeds > 1 else "At the end", heads, cells, labels=labels)


def _health_cell(row: Row) -> Text:
    """The worst over the seeds, with how many have it unless all do. Or why there is none."""
    if row.health is None:
        return Text(row.states.most_common(1)[0][0])
    count, seeds = row.healths[row.health], row.states.total()
    return styled(row.health if count == seeds else f"{row.health} {count}/{seeds}", row.health)


def _mean_and_range(spread: Spread | None, show: Callable[[float], str]) -> tuple[str, str]:
    if spread is None:
        return MISSING, MISSING
    ends = f"{show(spread.low).rstrip('%')}..{show(spread.high)}"
    return show(spread.mean), ends if spread.count > 1 else MISSING


def _chi_diagram(grid: Diagram) -> Text:
    across = spread_out(len(grid.x.values), _MOST_CELLS)
    on_line = {
        (min(across, key=lambda i: abs(i - x)), round(y))
        for x, y in grid.theory
        if -0.5 <= x <= across[-1] + 0.5
    }

    def mark(x: int, y: int) -> Text:
        line, chi = Text("|" if (x, y) in on_line else " ", style="bold"), grid.cells[y][x]
        if chi is None:
            return Text.assemble(line, "?")
        return Text.assemble(line, styled("+", "chaotic") if chi > 1 else styled("-", "ordered"))

    key = "- below 1, + above" + (", | where theory puts 1" if on_line else "")
    return _diagram(grid, "The later layers' chi per unit", key, mark)


def _score_diagram(grid: Diagram, name: str) -> Text:
    def mark(x: int, y: int) -> Text:
        score, start = grid.cells[y][x], grid.warned.get((x, y))
        tenths = "?" if score is None else str(min(9, int(10 * max(score, 0))))
        return Text.assemble(styled(_HEALTH_MARKS[start], start) if start else " ", tenths)

    marks = ", ".join(f"{_HEALTH_MARKS[health]} {health}" for health in ("doubtful", "failing"))
    return _diagram(grid, f"{capitalised(name)} in tenths", f"the start was {marks}", mark)


def _health_diagram(grid: Diagram, cells: list[list[Health | None]]) -> Text:
    def mark(x: int, y: int) -> Text:
        return styled(f" {_HEALTH_MARKS[cells[y][x]]}", cells[y][x])

    key = ", ".join(f"{sign} {health}" for health, sign in _HEALTH_MARKS.items() if health)
    return _diagram(grid, "Health", key, mark)


def _diagram(grid: Diagram, caption: str, key: str, mark: Callable[[int, int], Text]) -> Text:
    """One mark for each point, or for every so many of a large grid."""
    across = spread_out(len(grid.x.values), _MOST_CELLS)
    text = Text.assemble((caption, "bold"), f": {key}")
    text.append(f"\n{shortened(grid.y.name, 12):>12}", style="dim")
    for up in reversed(spread_out(len(grid.y.values), _MOST_CELLS)):
        text.append(f"\n{_brief(grid.y.values[up]):>12} ")
        text.append(Text().join(mark(index, up) for index in across))
    first, last = _brief(grid.x.values[0]), _brief(grid.x.values[-1])
    gap = max(2 * len(across) - 1 - len(first), len(last) + 1)
    text.append(f"\n{'':14}{first}{last:>{gap}}\n")
    text.append(f"{'':14}{printable(grid.x.name):^{2 * len(across)}}".rstrip(), style="dim")
    return text


def _brief(value: Value) -> str:
    return number(value) if isinstance(value, float) else shortened(option_value(value), 12)


Crossing = tuple[dict[str, Value], float | None, float | None]  # where, by theory, as measured


def _critical_line(sweep: Sweep, rows: list[Row]) -> list[Crossing]:
    measured = summary.crossings(sweep, rows)
    if not any(measured) and not (measured and any(sweep.critical)):
        return []
    others = [axis for index, axis in enumerate(sweep.axes) if index != sweep.scale_axis]
    places: list[dict[str, Value]] = [{a.name: value} for a in others for value in a.values] or [{}]
    theory = [*sweep.critical, *[None] * len(places)]
    return list(zip(places, theory, measured, strict=False))


def _line_table(sweep: Sweep, line: list[Crossing]) -> Group:
    offsets = [
        measured / theory - 1 if theory and measured else None for _, theory, measured in line
    ]
    cells = [
        [
            *map(_brief, at.values()),
            number(theory),
            number(measured),
            MISSING if off is None else f"{off:+.1%}",
        ]
        for (at, theory, measured), off in zip(line, offsets, strict=True)
    ]
    heads = [*map(printable, line[0][0]), "theory", "measured", "off by"]
    scale = sweep.axes[sweep.scale_axis or 0].name
    shown = [cells[index] for index in spread_out(len(cells), 10)]
    made = table(f"The {scale} at which the later layers' chi is 1", heads, shown, len(line[0][0]))
    known = [abs(off) for off in offsets if off is not None]
    if not known:
        return Group(made)
    worst = f"The worst of {counted(len(known), 'crossing')} is {max(known):.1%} off theory"
    return Group(made, Text(f"{worst}, which is for wide, deep, untrained networks."))


def problem_lines(feed: SweepFeed) -> Iterator[str]:
    troubled = [outcome for outcome in feed.outcomes if outcome.state in ("failed", "diverged")]
    alike = Counter(outcome.message for outcome in troubled)
    first = {outcome.message: outcome for outcome in reversed(troubled)}
    for message, count in alike.most_common(_MOST_PROBLEMS):
        outcome = first[message]
        more = f" and {count - 1:,} more" if count > 1 else ""
        yield printable(f"{outcome.run.file}{more} {outcome.state}: {message}")
    if len(alike) > _MOST_PROBLEMS:
        yield "The other sessions say why they ended."
