"""Which panels each page of the dashboard shows."""

import functools

from critlab.session.measures import Measure, present
from critlab.tui.page import Page
from critlab.tui.panels import directions, expansion, history, layer, maps, signal, words
from critlab.tui.panels.general import measure_panel
from critlab.tui.view import View

_CHI, _GAIN = expansion.chi, expansion.gain
_DIRECTIONS, _SPECTRUM = directions.directions, directions.spectrum

_OVERVIEW = Page(
    "Overview",
    [[_CHI, _GAIN], [_DIRECTIONS, _SPECTRUM], [history.loss, history.accuracy], [words.readout]],
    [
        [_CHI, _GAIN, _DIRECTIONS],
        [_SPECTRUM, history.net_gain, history.heat_map],
        [history.loss, history.accuracy, words.readout, words.readout],
    ],
    least_rows=9,
)
# A network that is only measured has no history to show.
_UNTRAINED_OVERVIEW = Page(
    "Overview",
    [[_CHI, _GAIN], [_DIRECTIONS, signal.signal], [_SPECTRUM, signal.theory], [words.readout]],
    [
        [_CHI, _GAIN, _DIRECTIONS],
        [signal.signal, signal.predicted_chi, _SPECTRUM],
        [signal.theory, words.readout, words.readout],
    ],
    least_rows=9,
)
_HISTORY = Page("History", [[history.heat_map, history.net_gain], [history.loss, history.accuracy]])
_SIGNAL = Page("Signal", [[signal.signal], [signal.predicted_chi, signal.theory]])
_SIGNAL_WITH_FAN = Page(
    "Signal",
    [[signal.fan], [signal.signal], [signal.predicted_chi, signal.theory]],
    [[signal.fan, signal.fan, signal.signal], [signal.predicted_chi, signal.theory]],
    least_rows=12,
    weights=(3, 2, 2),
)
MAPS = Page("Maps", [[maps.sensitivity], [maps.input_directions]], least_rows=14, weights=(2, 1))
_READOUT = Page(
    "Readout",
    [[words.readout], [words.layers], [words.facts]],
    [[words.readout, words.readout, words.facts], [words.layers]],
    least_rows=12,
)
LAYER = Page(
    "Layer", [[layer.layer_chi, layer.layer_gain], [layer.layer_directions, layer.layer_signal]]
)

_COMPARED = [
    Page(
        "Depth",
        [[words.runs], [_CHI, _GAIN], [_DIRECTIONS, signal.signal]],
        [
            [words.runs],
            [_CHI, _GAIN, _DIRECTIONS],
            [history.accuracy, history.net_gain, signal.signal],
        ],
    ),
    Page(
        "History", [[words.runs], [history.accuracy, history.net_gain], [history.loss, _SPECTRUM]]
    ),
    Page("Options", [[words.runs], [words.differences]]),
]


@functools.cache
def _measures_page(measures: tuple[Measure, ...]) -> Page[View]:
    panels = [measure_panel(measure) for measure in measures]
    narrow, wide = ([panels[i : i + n] for i in range(0, len(panels), n)] for n in (2, 3))
    return Page("Measures", narrow, wide)


def pages(view: View) -> list[Page[View]]:
    general = dict.fromkeys(m for session in view.sessions for m in present(session, "general"))
    more = [_measures_page(tuple(general))] if general else []
    if view.comparing:
        return _COMPARED + more
    session = view.session
    overview = _UNTRAINED_OVERVIEW if session.total_steps == 0 else _OVERVIEW
    return [overview, _HISTORY, _SIGNAL_WITH_FAN if session.fan else _SIGNAL, MAPS, _READOUT, *more]
