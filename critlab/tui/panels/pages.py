"""Which panels each page of the dashboard shows."""

from dataclasses import replace

from critlab.report.traces import trace_names
from critlab.session.measures import in_group
from critlab.session.traces import GRADIENT_NORM, LOSS
from critlab.tui.page import Grid, Page
from critlab.tui.panels import directions, expansion, history, layer, maps, signal, traces, words
from critlab.tui.panels.general import measure_panel
from critlab.tui.panels.panel import Panel
from critlab.tui.view import View

MAPS, LAYER, TRACES = "Maps", "Layer", "Traces"

_CHI, _PRODUCT = expansion.chi, expansion.product
_DIRECTIONS, _SPECTRUM = directions.directions, directions.spectrum
_LOSS, _GRADIENT = traces.trace_panel(LOSS), traces.trace_panel(GRADIENT_NORM)

_NARROW_OVERVIEW = [
    [_CHI, _PRODUCT],
    [_DIRECTIONS, _SPECTRUM],
    [history.loss, history.accuracy],
    [words.readout],
]
_OVERVIEW = Page(
    "Overview",
    _NARROW_OVERVIEW,
    [
        [_CHI, _PRODUCT, _DIRECTIONS],
        [_SPECTRUM, history.net_gain, history.heat_map],
        [history.loss, history.accuracy, words.readout],
    ],
)
# Snapshots of a user's model are seldom, so what changes at every step comes first.
_GUARDED_OVERVIEW = Page(
    "Overview",
    [
        [_LOSS, _GRADIENT],
        [_CHI, _PRODUCT],
        [_DIRECTIONS, _SPECTRUM],
        [words.readout, traces.alerts],
    ],
    [
        [_LOSS, _GRADIENT, traces.alerts],
        [_CHI, _PRODUCT, _DIRECTIONS],
        [_SPECTRUM, history.accuracy, words.readout],
    ],
)
# A network that is only measured has no history to show.
_UNTRAINED_OVERVIEW = Page(
    "Overview",
    _NARROW_OVERVIEW,
    [
        [_CHI, _PRODUCT, _DIRECTIONS],
        [_SPECTRUM, signal.signal, signal.predicted_chi],
        [words.readout, words.readout, signal.theory],
    ],
)
_HISTORY = Page(
    "History",
    [[history.heat_map, history.net_gain], [history.loss, history.accuracy]],
)
_SIGNAL = Page("Signal", [[signal.signal], [signal.predicted_chi, signal.theory]])
_SIGNAL_WITH_FAN = Page(
    "Signal",
    [[signal.fan], [signal.signal], [signal.predicted_chi, signal.theory]],
    [[signal.fan, signal.fan, signal.signal], [signal.predicted_chi, signal.theory]],
    least_rows=12,
    weights=(3, 2, 2),
)
_MAPS = Page(MAPS, [[maps.sensitivity], [maps.input_directions]], least_rows=14, weights=(2, 1))
_READOUT = Page(
    "Readout",
    [[words.readout], [words.layers], [words.facts]],
    [[words.readout, words.readout, words.facts], [words.layers]],
    least_rows=12,
)

_COMPARED = [
    Page(
        "Depth",
        [[words.runs], [_CHI, _PRODUCT], [_DIRECTIONS, signal.signal]],
        [
            [words.runs],
            [_CHI, _PRODUCT, _DIRECTIONS],
            [history.accuracy, history.loss, history.net_gain, signal.signal],
        ],
    ),
    Page(
        "History",
        [[words.runs], [history.accuracy, history.net_gain], [history.loss, _SPECTRUM]],
    ),
    Page("Options", [[words.runs], [words.differences]]),
]


def pages(view: View) -> list[Page[View]]:
    """A page with nothing to show has no rows, and keeps its number."""
    measures = _tiled("Measures", [measure_panel(m) for m in in_group("general")], view)
    scalars = [traces.trace_panel(name) for name in trace_names(*view.sessions)]
    if view.comparing:
        every = [*_COMPARED, measures, _tiled(TRACES, scalars, view)]
    else:
        signal_page = _SIGNAL_WITH_FAN if view.session.fan else _SIGNAL
        traced = _tiled(TRACES, [*scalars[:1], traces.alerts, *scalars[1:]], view)
        every = [_overview(view), _HISTORY, signal_page, _MAPS, _READOUT, measures, traced]
    if all(LOSS in session.traces for session in view.sessions):
        every = [_with_every_loss(page) for page in every]
    return [page.showing(view) for page in every]


def _overview(view: View) -> Page[View]:
    if view.session.traces and not view.session.is_run:
        return _GUARDED_OVERVIEW
    return _OVERVIEW if view.trains else _UNTRAINED_OVERVIEW


def _with_every_loss(page: Page[View]) -> Page[View]:
    """The trace stands in for the losses at the snapshots."""

    def swapped(grid: Grid[View]) -> Grid[View]:
        return [[_LOSS if panel is history.loss else panel for panel in row] for row in grid]

    return replace(page, narrow=swapped(page.narrow), wide=swapped(page.wide or []))


def layer_page(view: View) -> Page[View]:
    main = [layer.layer_chi, layer.layer_gain, layer.layer_directions, layer.layer_signal]
    general = [layer.layer_measure(m) for m in in_group("general") if m.per_layer]
    return _tiled(LAYER, main + general, view)


def _tiled(name: str, panels: list[Panel[View]], view: View) -> Page[View]:
    shown = [panel for panel in panels if panel.shows is None or panel.shows(view)]

    def rows(across: int) -> Grid[View]:
        return [shown[first : first + across] for first in range(0, len(shown), across)]

    across = 2 if len(shown) <= 4 else 3 if len(shown) in (5, 6, 9) else 4
    return Page(name, rows(2), rows(across))
