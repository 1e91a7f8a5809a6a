"""Panels of sentences and numbers: the readout, the layers' table and the run's facts."""

from critlab.config import command_line
from critlab.diagnose.course import Course
from critlab.diagnose.remedies import built_in_config
from critlab.diagnose.verdict import CHAOTIC_ABOVE
from critlab.formatting import MISSING, number, option_value, percent
from critlab.report.compare import differing_options
from critlab.report.phase import phase_word
from critlab.report.readout import readout as readout_paragraphs
from critlab.session.measures import Measure, present
from critlab.tui.drawing import inks
from critlab.tui.drawing.box import Box
from critlab.tui.drawing.canvas import Span
from critlab.tui.drawing.table import Column, draw_table
from critlab.tui.panels.expansion import CHI_FACTOR
from critlab.tui.panels.panel import panel
from critlab.tui.panels.plots import run_tag
from critlab.tui.status import phase_ink
from critlab.tui.view import View

_MOST_RUNS_LISTED = 8
_TONED = {"chi_per_unit": CHI_FACTOR, "net_gain": CHAOTIC_ABOVE}


@panel(
    "Readout",
    """The verdict on the snapshot in view, in sentences: the phase, the layer furthest from 1, the
    rank, and what training changed. For a network that needs mending, it ends with the command
    most likely to mend it.""",
)
def readout(box: Box, view: View) -> None:
    box.title("Readout", [(view.moment(view.snapshot), "muted")])
    paragraphs, command = readout_paragraphs(view.session, view.snapshot)
    spans = [(text, "") for text in paragraphs]
    box.text([*spans, (command, "bold accent")] if command else spans)


@panel(
    "Layers",
    """Every measure of every layer at the snapshot in view. Chi, its standard error, the product
    and the gain are raw. "By probes" is the participation ratio of the probes' responses, which
    cannot exceed their number. Up and Down move through the layers.""",
)
def layers(box: Box, view: View) -> None:
    box.title("Layers", [(view.moment(view.snapshot), "muted")])
    session, snapshot = view.session, view.snapshot
    measures = [m for m in present(session, "expansion", "directions", "general") if m.per_layer]
    values = [measure.values(session, snapshot) for measure in measures]

    def cell(measure: Measure, value: float | None) -> Span:
        factor = _TONED.get(measure.key)
        return measure.text(value), inks.tone(value, factor) if factor else ""

    def cells(index: int) -> list[Span]:
        layer = session.layers[index]
        return [
            (str(index + 1), "muted"),
            (layer.name, ""),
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
    config = built_in_config(session)
    given = session.environment if config else session.config | session.environment
    box.text(
        [
            *([(command_line(config), "bold accent")] if config else []),
            *((note, "warning") for note in session.notes),
            (", ".join(f"{key} {option_value(value)}" for key, value in given.items()), "muted"),
        ]
    )


@panel(
    "Runs",
    """The sessions being compared, with the letter and colour of each one's curves, its verdict at
    the cursor and the options in which it differs. A run that has ended stays at its last
    snapshot.""",
    rows=lambda view: min(len(view.sessions), _MOST_RUNS_LISTED) + 1,
)
def runs(box: Box, view: View) -> None:
    box.title("Runs")
    differing = differing_options(view.sessions)

    def cells(index: int) -> list[Span]:
        session = view.sessions[index]
        outcome = [(MISSING, "muted")] * 3
        if session.snapshots:
            course = Course.up_to(session, view.now(session))
            outcome = [
                (phase_word(course), phase_ink(course)),
                (number(course.verdict.net_gain), ""),
                (percent(view.now(session).accuracy), ""),
            ]
        name = (f"{run_tag(index)} {view.names[index]}", f"bold {inks.series(index)}")
        return [name, *outcome, *((values[index], "") for values in differing.values())]

    columns = [Column("session", False), Column("phase", False), Column("net gain")]
    columns += [Column("accuracy"), *(Column(name, numeric=False) for name in differing)]
    draw_table(box.canvas, columns, len(view.sessions), cells)


@panel("Options that differ", "Each option on which the sessions disagree, with all its values.")
def differences(box: Box, view: View) -> None:
    box.title("Options that differ")
    differing = differing_options(view.sessions)
    if not differing:
        return box.canvas.message("The options are the same")
    names = max(map(len, differing)) + 2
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
