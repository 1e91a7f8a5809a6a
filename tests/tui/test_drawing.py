import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.segment import Segment

from critlab.tui.drawing.ascii import AsciiOnly
from critlab.tui.drawing.axis import Axis, tick_label
from critlab.tui.drawing.canvas import Canvas, shorten
from critlab.tui.drawing.chart import Chart
from critlab.tui.drawing.lines import rasterise
from critlab.tui.drawing.pixels import resample, strongest
from tests.tui.driving import text_of

quick = settings(max_examples=200, derandomize=True, deadline=None, database=None)


@quick
@given(st.lists(st.none() | st.floats(allow_nan=False, allow_infinity=False)), st.booleans())
def test_an_axis_holds_any_values_in_order_and_has_few_ticks(values, log):
    for axis in (Axis.around(values, log).with_headroom(), Axis.about_one(values)):
        fractions = [axis.fraction(value) for value in sorted(v for v in values if v is not None)]
        assert axis.low < axis.high
        assert fractions == sorted(fractions)
        assert all(0 <= fraction <= 1 for fraction in fractions)
        assert len(axis.ticks(5)) <= 8


def test_one_is_in_the_middle_of_a_diverging_axis():
    axis = Axis.about_one([0.52, 8.4, None, 0])
    assert (axis.low, axis.high, axis.fraction(1), axis.fraction(0)) == pytest.approx(
        (0.1, 10, 0.5, 0)
    )


@pytest.mark.parametrize(
    ("value", "label"), [(0, "0"), (0.1 + 0.2, "0.3"), (2000, "2000"), (3e4, "30k"), (1e-9, "1e-9")]
)
def test_tick_labels(value, label):
    assert tick_label(value) == label


def test_plotext_puts_each_dot_where_it_was_asked():
    bits = {(0, 3): 1, (0, 2): 2, (0, 1): 4, (1, 3): 8, (1, 2): 16, (1, 1): 32, (0, 0): 64}
    for x in range(0, 60, 7):
        for y in range(20):
            rows = rasterise((("ink", False, ((0, 0), (59, 19), (x, y))),), 30, 5)
            assert ord(rows[4 - y // 4][0][x // 2]) & bits.get((x % 2, y % 4), 128)


def test_curves_that_share_a_cell_both_keep_their_dots():
    low, high = ("a", True, ((0, 0), (3, 0))), ("b", True, ((0, 3), (3, 3)))
    assert rasterise((low, high), 2, 1) == [(["⣉", "⣉"], ["b", "b"])]


def test_a_band_shades_between_its_ends_and_keeps_what_is_drawn():
    canvas = Canvas(9, 6)
    chart = Chart(canvas, Axis(0, 4), Axis(0, 5))
    chart.mark(4, 2.5, "accent")
    chart.band([(0, 2.5, 2.5), (4, 0.5, 4.5)], "surface")
    heights = [sum("on surface" in row[x] for row in canvas.inks) for x in range(4, 9)]
    assert (heights[0], heights[2], heights[4]) == (1, 3, 5)
    assert (canvas.chars[2][8], canvas.inks[2][8].split()) == ("●", ["accent", "on", "surface"])


def test_shrinking_keeps_the_strongest_value_and_its_sign():
    assert resample([[0.1, -0.9, 0.2, None, None, None]], 2, 1, strongest) == [(-0.9, None)]


@quick
@given(st.text(), st.integers(0, 12))
def test_any_text_fills_exactly_its_cells_with_nothing_that_a_terminal_obeys(text, width):
    canvas = Canvas(12, 1)
    canvas.part(0, 0, width).put(0, 0, text)
    canvas.put(3, 0, "x")
    assert cell_len(text_of(canvas)) == 12
    assert not any(ord(char) < 32 or 127 <= ord(char) < 160 for char in text_of(canvas))
    assert cell_len(shorten(text, width)) <= width


def test_a_long_name_keeps_both_ends():
    assert shorten("encoder.layers.11.attention", 14) == "enco…attention"


def test_ascii_keeps_every_column_in_place():
    text = "╭─ 層é ⣀⠉ █◇ ±…"
    (segment,) = AsciiOnly().apply([Segment(text)], None)
    assert segment.text == "+- ??e .' #o +~"
    assert len(segment.text) == cell_len(text)
