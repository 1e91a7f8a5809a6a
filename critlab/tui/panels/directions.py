"""How many directions the layers keep, and how strongly the outputs feel each one."""

from functools import partial

from critlab.formatting import number
from critlab.session.derived import input_size
from critlab.session.measures import MEASURES
from critlab.session.records import Session, Snapshot, Values
from critlab.tui.drawing import inks
from critlab.tui.drawing.bars import meter
from critlab.tui.drawing.box import Box, reading
from critlab.tui.drawing.canvas import Canvas
from critlab.tui.panels.panel import panel
from critlab.tui.panels.plots import Line, at, having, over_depth, over_time, stamp_if_old
from critlab.tui.panels.rows import LayerRows
from critlab.tui.view import View

KEPT_INK, SURVIVING_INK = inks.series(1), inks.series(0)
_MOST_CURVES = 10


@panel(
    "Participation ratio",
    """The participation ratio counts the directions that one layer's Jacobian really uses:
    (sum of s²)² / sum of s⁴ over its singular values s. Surviving is the same count for the
    Jacobian from the network's input to that layer: the directions of the input still alive.

    Surviving falls with depth even in a healthy ReLU network. A fall to a handful is a collapse,
    which no single layer's ratio can show.""",
    shows=having("participation", "probe_participation", "surviving"),
)
def directions(box: Box, view: View) -> None:
    stamp_if_old(box, view)
    box.title("Surviving directions" if view.comparing else "Participation ratio")
    if not LayerRows.fit(box.canvas, view):
        lines: list[Line[Values]] = [
            Line("surviving", SURVIVING_INK, lambda _, s: s.surviving),
            Line("participation", KEPT_INK, lambda _, s: s.participation),
        ]
        return over_depth(box, view, lines)
    session, rows = view.session, LayerRows(box.canvas, view)
    # The ratio of the probes' responses is a last resort, since their number caps it.
    kept = MEASURES["participation" if view.has(["participation"]) else "probe_participation"]
    whole, left = rows.rest, (rows.rest.width + 1) // 2
    halves = [(whole, kept, KEPT_INK)]
    if view.has(["surviving"]):
        halves = [
            (whole.part(width=left - 1), kept, KEPT_INK),
            (whole.part(left + 1), MEASURES["surviving"], SURVIVING_INK),
        ]
    for half, measure, ink in halves:
        start, now, end = (
            measure.values(session, session.snapshots[i]) for i in (0, view.index, -1)
        )
        rows.rest = half
        rows.numbers("", now, "")
        half.put(0, 0, measure.label, "muted")
        _meters(rows.rest, rows.ys, now, max(filter(None, [*start, *now, *end]), default=1), ink)
    box.legend([(f"the input has {input_size(session):,}", "muted")])
    return None


@panel(
    "Singular values",
    """The singular values of the Jacobian of the outputs with respect to the input, largest
    first, over training. Each says how strongly the outputs answer a change along one direction
    of the input. They rise as the network grows confident.

    The effective rank counts how many of them matter. It falls when a few pull away from the rest.
    Before training there is no history, so they are drawn as bars.""",
    shows=having("top_singular_value"),
)
def spectrum(box: Box, view: View) -> None:
    values = view.snapshot.singular_values
    rank = reading("eff. rank", number(view.snapshot.effective_rank), "bold")
    box.title("Singular values", [("the largest", "muted")] if view.comparing else rank)
    count = max(1, *(len(x.singular_values) for s in view.sessions for x in s.snapshots[:2]))
    if view.last or view.comparing:
        over_time(box, view, _trajectories(count))
    else:
        _standing(box.canvas, values)


def _trajectories(count: int) -> list[Line[float | None]]:
    def read(rank: int, _: Session, snapshot: Snapshot) -> float | None:
        return at(snapshot.singular_values, rank)

    shown = min(count, _MOST_CURVES)
    ranks = [round(i * (count - 1) / max(shown - 1, 1)) for i in range(shown)]
    named = {ranks[0], ranks[len(ranks) // 2 - 1], ranks[-1]}
    return [
        Line(f"s{rank + 1}" if rank in named else "", inks.ramp(i, shown), partial(read, rank))
        for i, rank in enumerate(ranks)
    ]


def _standing(canvas: Canvas, values: Values) -> None:
    shown = values[: canvas.height]
    for y, value in enumerate(shown):
        canvas.put(0, y, f"s{y + 1}", "muted")
        canvas.right(y, [(number(value), "")])
        if value is not None:
            track = canvas.part(4, 0, canvas.width - 13)
            meter(track, y, value / max(filter(None, shown), default=1), inks.ramp(y, len(shown)))


def _meters(canvas: Canvas, ys: list[int], values: Values, most: float, ink: str) -> None:
    for y, value in zip(ys, values, strict=True):
        if value is not None:
            meter(canvas, y, value / most, ink)
