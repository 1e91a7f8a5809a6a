import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from critlab.formatting import counted, duration, number, percent, printable, shortened

quick = settings(derandomize=True, database=None, deadline=None)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0, "0"),
        (0.97, "0.970"),
        (9.996, "10.0"),
        (1022.4, "1,022"),
        (99_999.7, "1.0e5"),
        (0.00123, "0.00123"),
        (1.23e-7, "1.2e-7"),
        (-2.5, "-2.50"),
        (None, "-"),
        (math.nan, "-"),
        (math.inf, "-"),
    ],
)
def test_number(value, text):
    assert number(value) == text


@quick
@given(st.floats(min_value=1e-300, max_value=1e300))
def test_any_magnitude_is_short_and_true(value):
    text = number(value)
    assert len(text) <= 8
    assert float(text.replace(",", "")) == pytest.approx(value, rel=0.05, abs=0)


def test_units():
    seconds = [0.44, 9.99, 59.6, 185, 7800, 273_600, None]
    assert list(map(duration, seconds)) == [
        "0.4s",
        "10s",
        "1m 00s",
        "3m 05s",
        "2h 10m",
        "3d 04h",
        "-",
    ]
    assert [percent(0.8794), percent(None)] == ["87.9%", "-"]
    assert [counted(n, "step") for n in (1, 2.5, 1200)] == ["1 step", "2.5 steps", "1,200 steps"]


def test_control_codes_are_spelt_out_and_words_are_kept():
    assert printable("\x1b[2J\n\x9b\u202eχ [red]") == r"\x1b[2J\n\x9b\u202eχ [red]"
    assert printable("χ", ascii=True) == r"\u03c7"
    assert shortened("encoder.layer.11", 10) == "..layer.11"


@quick
@given(st.text())
def test_no_text_keeps_a_control_code(text):
    assert not any(ord(c) < 32 or 127 <= ord(c) < 160 for c in printable(text))
