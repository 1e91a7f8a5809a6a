"""Panels of sentences and numbers: the readout, the layers' table and the run's facts."""

import sys

from critlab.config import command_line
from critlab.diagnose.remedies import run_config
from critlab.diagnose.verdict import CHAOTIC_ABOVE
from critlab.formatting import MISSING, number, option_value
from critlab.report.health import RISING, top_code
from critlab.report.names import cut_apart
from critlab.report.readout import summary
from critlab.report.traces import bin_by
from critlab.session.measures import Measure, in_group, score_measure
from critlab.session.records import Session
from critlab.session.traces import LOSS
from critlab.tui import findings
from critlab.tui.drawing import inks
from critlab.tui.drawing.box import Box
from critlab.tui.drawing.canvas import Span, length, wrap
from critlab.tui.drawing.table import Column, draw_table
from critlab.tui.panels.expansion import CHI_FACTOR, unit_note
from critlab.tui.panels.panel import panel
from critlab.tui.panels.plots import median_of, run_tag
from critlab.tui.status import FINDING_COLUMN, health_word
from critlab.tui.view import View

_MOST_RUNS_LISTED = 8
_TONED = {"chi_per_unit": CHI_FACTOR, "net_gain": CHAOTIC_ABOVE}


@panel(
    "Readout",
    """The findings at the snapshot in view, worst first and causes before symptoms, then what the
    network does to a small change, and notes on what was measured. Up and Down choose a finding,
    Enter goes to its layer and step, and c copies its command.""",
)
def readout(box: Box, view: View) -> None:
    verdict, width = view.verdict, box.canvas.width
    is_newer = verdict.step is not None and verdict.step > view.snapshot.step
    when = f"step {verdict.step:,}" if is_newer else view.moment(view.snapshot)
    box.title("Readout", [(when, "muted")])
    closing: findings.Lines = []
    for text, ink in [
        (summary(view.session, view.snapshot, verdict), ""),
        *((f"Note: {note}", "muted") for note in view.session.notes),
    ]:
        closing += [[], *([(line, ink)] for line in wrap(text, width))] if text else []
    listed = _findings(view, width, folded=False)
    if len(listed) > box.canvas.height:
        listed = _findings(view, width, folded=True)
    box.lines([spans for _, spans in listed] + closing)
    if box.focused and not box.overflow:
        box.legend([("?", "bold accent"), (" says more", "muted")])
    for y, (index, _) in enumerate(listed[box.first_line :]):
        box.canvas.part(0, y, height=1).link(f"pick_finding({index})")


def _findings(view: View, width: int, folded: bool) -> list[tuple[int, list[Span]]]:
    """Lines, each with its finding's index. Folded, only the selected finding is explained."""
    verdict = view.verdict
    if not verdict.findings:
        words = "No fault or warning was found." if verdict.health else "There is no verdict."
        return [
            (
                0,
                [
                    (
                        f"{inks.HEALTH_SIGNS[verdict.health]} {words}",
                        inks.HEALTH_INKS[verdict.health],
                    )
                ],
            )
        ]
    listed: list[tuple[int, list[Span]]] = []
    for index, finding in enumerate(verdict.findings):
        selected = finding is view.finding
        heading = findings.heading(finding, width)
        if selected and len(verdict.findings) > 1:
            filled = [*heading, (" " * (width - length(heading)), "")]
            heading = [(text, f"{ink} on surface") for text, ink in filled]
        lines = [[], heading] if index and not folded else [heading]
        if selected or not folded:
            lines += findings.explanation(view, finding, width)
        listed += [(index, line) for line in lines]
    return listed


@panel(
    "Layers",
    """Every measure of every layer at the snapshot in view, as far as there is room. The key u
    shows the raw ones: chi, its standard error, the product and the gain with widening counted,
    and the participation ratio of the probes' responses. Up and Down move through the layers.""",
)
def layers(box: Box, view: View) -> None:
    box.title("Layers", unit_note(view), [(view.moment(view.snapshot), "muted")])
    session, snapshot, flagged = view.session, view.snapshot, view.flagged()
    every = in_group("raw") if view.raw else in_group("expansion", "directions", "general")
    measures = [measure for measure in every if measure.per_layer and view.has([measure.key])]
    values = [measure.values(session, snapshot) for measure in measures]

    def cell(measure: Measure, value: float | None) -> Span:
        factor = _TONED.get(measure.key)
        return measure.text(value), inks.tone(value, factor) if factor else ""

    def cells(index: int) -> list[Span]:
        layer = session.layers[index]
        return [
            (str(index + 1), "muted"),
            (layer.name, inks.HEALTH_INKS[flagged[index]] if index in flagged else ""),
            *(cell(m, column[index]) for m, column in zip(measures, values, strict=True)),
            *((f"{size:,}", "muted") for size in (layer.n_in, layer.n_out)),
        ]

    columns = [Column(""), Column("layer", numeric=False)]
    columns += map(Column, [*(measure.label for measure in measures), "inputs", "outputs"])
    draw_table(box.canvas, columns, view.depth, cells, view.layer, selectable=True)


@panel("Run", "The command that starts this run again, its notes, and where it ran.")
def facts(box: Box, view: View) -> None:
    box.title("Run")
    session = view.session
    config = run_config(session)
    given = session.environment if config else session.config | session.environment
    box.text(
        [
            *([(command_line(config), "bold accent")] if config else []),
            *((note, "") for note in session.notes),
            (", ".join(f"{key} {option_value(value)}" for key, value in given.items()), "muted"),
        ]
    )


@panel(
    "Runs",
    """The sessions being compared, with the letter and colour of each one's curves, its verdict at
    the cursor and the options in which it differs. A run that has ended stays at its last
    snapshot.

    Sessions that differ only in their seeds share a row, a letter and a colour. The row has the
    worst health, in how many of the seeds, and the median of each figure, as the legends do.""",
    rows=lambda view: min(len(view.comparison.groups), _MOST_RUNS_LISTED) + 1,
)
def runs(box: Box, view: View) -> None:
    comparison = view.comparison
    groups, options = comparison.groups, comparison.options
    hidden = len(groups) - max(box.canvas.height - 1, 0)
    box.title("Runs", [(f"{hidden} more: z", "muted")] if hidden > 0 else [])
    labels = cut_apart([group.label for group in groups], max(12, box.canvas.width - 54))
    measure = score_measure(*view.sessions)
    has_score = view.has([measure.key])

    def cells(index: int) -> list[Span]:
        outcome = [(MISSING, "muted")] * 4
        if sessions := [session for session in groups[index].sessions if session.snapshots]:
            verdicts = [view.verdict_of(session) for session in sessions]
            worst = max(verdicts, key=lambda verdict: RISING.index(verdict.health))
            word, ink = health_word(worst.health)
            share = f" {sum(v.health == worst.health for v in verdicts)}/{len(verdicts)}"
            outcome = [
                (word + share if comparison.has_seeds else word, ink),
                (top_code(worst), "" if worst.findings else "muted"),
                (number(median_of(verdict.net_gain for verdict in verdicts)), ""),
                (score(sessions), ""),
            ]
        name = (f"{run_tag(index)} {labels[index]}", f"bold {inks.series(index)}")
        return [name, *outcome, *((values[index], "") for values in options.values())]

    def score(sessions: list[Session]) -> str:
        if has_score:
            return measure.text(median_of(measure.value(each, view.now(each)) for each in sessions))
        bins = (bin_by(session, LOSS, view.step_of(session)) for session in sessions)
        return number(median_of(each.mean for each in bins if each))

    first = Column("setting" if comparison.has_seeds else "session", False, narrowest=sys.maxsize)
    columns = [first, Column("health", False, narrowest=16), FINDING_COLUMN, Column("net gain")]
    columns.append(Column(measure.label if has_score else "loss"))
    columns += [Column(name, numeric=False) for name in options]
    draw_table(box.canvas, columns, len(groups), cells)


@panel("Options that differ", "Each option on which the sessions disagree, with all its values.")
def differences(box: Box, view: View) -> None:
    box.title("Options that differ")
    differing = view.comparison.options
    if not differing:
        return box.canvas.message(view.comparison.what_differs())
    names = max(length([(name, "")]) for name in differing) + 2
    widths = [max(map(len, column)) + 2 for column in zip(*differing.values(), strict=True)]
    tags = [run_tag(index) for index in range(len(widths))]
    return box.lines(
        [
            [
                (name.ljust(names), "muted"),
                *((text.ljust(widths[i]), inks.series(i)) for i, text in enumerate(values)),
            ]
            for name, values in [("", tags), *differing.items()]
        ]
    )
