"""Which panels each page of the dashboard shows."""

from critlab.session.measures import in_group
from critlab.tui.page import Grid, Page
from critlab.tui.panels import directions, expansion, history, layer, maps, signal, words
from critlab.tui.panels.general import measure_panel
from critlab.tui.panels.panel import Panel
from critlab.tui.view import View

MAPS, LAYER = "Maps", "Layer"

_CHI, _PRODUCT = expansion.chi, expansion.product
_DIRECTIONS, _SPECTRUM = directions.directions, directions.spectrum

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
            [history.accuracy, history.net_gain, signal.signal],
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
    if view.comparing:
        every = [*_COMPARED, measures]
    else:
        overview = _OVERVIEW if view.trains else _UNTRAINED_OVERVIEW
        signal_page = _SIGNAL_WITH_FAN if view.session.fan else _SIGNAL
        every = [overview, _HISTORY, signal_page, _MAPS, _READOUT, measures]
    return [page.showing(view) for page in every]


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
