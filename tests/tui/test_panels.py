import math
import random

import pytest
from msgspec.structs import replace
from rich.cells import cell_len

from critlab.session.records import Fan, Layer, RangeFault, Theory
from critlab.tui.panels import directions, expansion, history, maps, signal, words
from critlab.tui.panels.pages import layer_page, pages
from critlab.tui.view import View
from tests.report.made import MERGING, VANISHING, found, guarded, session, snapshot, stack
from tests.tui.driving import drawn, rising, text_of, two_class_maps


def row(canvas, name):
    return next(line for line in text_of(canvas).splitlines() if name in line)


def test_chi_is_per_unit_and_raw_only_behind_the_key():
    assert row(drawn(expansion.chi, stack(), cursor=0), "conv1").split()[-2] == "0.522"
    assert "8.36" not in text_of(drawn(expansion.chi, stack(), cursor=0))
    assert row(drawn(expansion.chi, stack(), cursor=0, raw=True), "conv1").split()[-2] == "8.36"


def test_bars_leave_the_critical_line_by_the_logarithm_and_mark_the_start():
    made = session(snapshot([4.0, 1.0, 1.0, 1.0]), snapshot([0.5, 2.0, 4.0, 1.0], step=1))
    canvas = drawn(expansion.chi, made, size=(64, 8))
    sides = [row(canvas, f"dense{n}").replace("◇", "█").split("┃") for n in (2, 3)]
    left, right = row(canvas, "dense1").split("┃")
    assert "◇" in right and "█" not in right
    line = len(left)
    double, quadruple = (row(canvas, f"dense{n}")[line + 1 :].count("█") for n in (2, 3))
    assert left.count("█") == pytest.approx(double, abs=1)
    assert quadruple == pytest.approx(2 * double, abs=1) and double > 5
    assert all("█" not in side[0][: line - 1] for side in sides)


def test_the_product_stands_beside_the_net_gain_of_the_header():
    assert stack().verdict.net_gain == pytest.approx(24.4, abs=0.05)
    assert row(drawn(expansion.product, stack()), "conv5").split()[-3:-1] == ["17.2", "24.4"]
    raw = drawn(expansion.product, stack(), raw=True)
    assert row(raw, "conv5").split()[-3:-1] == ["138", "195"]


def test_one_bad_layer_in_200_is_not_averaged_away():
    chi = [1.0] * 200
    chi[137] = 9.0
    lines = text_of(drawn(expansion.chi, session(snapshot(chi)), size=(40, 12))).splitlines()
    assert lines[1].count("█") + lines[1].count("▄") == 1


def test_the_cursor_reads_exact_values_from_a_thinned_curve():
    text = text_of(drawn(history.accuracy, rising(1001), cursor=5370))
    assert "test 15.4%" in text and "●" in text


def test_singular_values_have_their_effective_rank():
    assert "eff. rank 9.10" in text_of(drawn(directions.spectrum, stack()))
    assert "s1 26.2" in text_of(drawn(directions.spectrum, stack()))


def test_the_heat_map_runs_from_ordered_to_chaotic_in_colour_and_in_signs():
    shaded, plain = (drawn(history.heat_map, rising(), shaded=shaded) for shaded in (True, False))
    assert (shaded.inks[3][6], shaded.inks[3][-3]) == ("on heat:-8", "on heat:8")
    assert (plain.chars[3][6], plain.chars[3][-3]) == ("=", "#")


@pytest.mark.parametrize("height", [4, 1])
def test_a_maps_signs_survive_without_colour(height):
    made = session(snapshot([1.0], maps=[two_class_maps(1, height)]), classes=["cat", "dog"])
    text = text_of(drawn(maps.sensitivity, made, shaded=False))
    assert "####====" in text and "········" in text
    assert "▸cat" in text and "true dog" in text
    assert "v1 3.50" in text_of(drawn(maps.input_directions, made))


def test_maps_stand_alone_where_the_input_and_its_label_are_not_kept():
    private = replace(two_class_maps(), image=None, label=None)
    made = session(snapshot([1.0], maps=[private]), classes=["cat", "dog"])
    text = text_of(drawn(maps.sensitivity, made, shaded=False))
    assert "####====" in text and "predicted cat" in text and "true" not in text


def test_theory_and_a_range_fault_are_shown():
    theory = Theory(note="Wide layers.", chi=[0.9] * 3, q=[0.4] * 3, chi_star=0.9, q_star=0.4)
    fault = RangeFault(2, "overflow")
    made = session(snapshot([2.0, 2.0, None], range_fault=fault), theory=theory)
    assert "measured 2.00  ━ theory 0.900" in text_of(drawn(signal.predicted_chi, made))
    assert "chi 0.900, q* 0.400" in text_of(drawn(signal.theory, made))
    assert "float32 overflows at layer 3" in text_of(drawn(signal.signal, made))


def test_in_the_fan_alpha_one_is_the_flat_curve():
    alphas = [0.5, 1.0, 1.5]
    fan = Fan(alphas, [[alpha**layer for layer in range(50)] for alpha in alphas])
    lines = text_of(drawn(signal.fan, session(snapshot([1.0] * 50), fan=fan))).splitlines()
    ends = [line[-8:-1].split()[-1] for line in lines[1:-2] if line[-6:-1].strip()]
    assert ends == ["1.5", "1", "0.5"]
    flat = next(line for line in lines if line[-6:-1].strip() == "1")
    assert sum("⠀" < char <= "⣿" for char in flat) > 40


def test_the_table_follows_the_selected_layer():
    text = text_of(drawn(words.layers, session(snapshot([1.0] * 200)), layer=150))
    assert "▸151  dense151" in text and "dense1 " not in text


def test_long_names_that_differ_only_in_the_middle_can_be_told_apart():
    layers = [Layer(f"encoder.layers.{n}.feed_forward.output", 9, 9) for n in range(3)]
    text = text_of(drawn(expansion.chi, session(snapshot([1.0] * 3), layers=layers), size=(40, 9)))
    assert all(f"│ {n} enc…output " in text for n in (1, 2, 3))


def _awkward_sessions():
    choose = random.Random(0).choice
    values = [None, 0.0, 1.0, 1e-45, 5e-324, 3e38, 1.7e308]

    def any_of(pool, depth, count):
        def some(size):
            return [choose(pool) for _ in range(size)]

        lists = ("gain", "q", "participation", "probe_participation", "surviving", "chi_error")
        scalars = ("loss", "train_loss", "accuracy", "effective_rank", "q_input")
        return [
            snapshot(
                some(depth),
                step=step,
                singular_values=some(3),
                measures={key: some(depth) for key in ("cosine", "dead", "gradient")},
                **{name: some(depth) for name in lists},
                **{name: choose(pool) for name in scalars},
            )
            for step in range(count)
        ]

    for value in values:
        yield session(*any_of([value], 3, 2))
    yield session(*any_of(values, 1, 1))
    yield session(*any_of(values, 200, 4), fan=Fan([0.0, 1.0], [[None] * 200, [0.0] * 200]))
    names = ["[bold]x[/]", "\x1b[2J\n", "層" * 40, "model.encoder.layers.11.self_attention" * 3]
    yield session(*any_of(values, 4, 5), layers=[Layer(name, 3, 5) for name in names])
    yield found(rising(), VANISHING, MERGING)
    odd = [math.nan, -1e279, 1e279, 0.0, 5e-324]
    yield guarded(600, loss=lambda step: odd[step // 7 % 5], lr=lambda _: math.inf, one=lambda _: 1)


@pytest.mark.parametrize("made", list(_awkward_sessions()))
def test_every_panel_stays_within_its_frame_whatever_the_values_and_the_room(made):
    for sessions in ([made], [made, rising(3, depth=2)]):
        every = [*pages(View(sessions, [])), layer_page(View(sessions, []))]
        for panel in {panel for page in every for panel in page.panels(200) + page.panels(80)}:
            for index, size in enumerate([(40, 9), (70, 14), (12, 4), (5, 3), (1, 1)]):
                state = (
                    {"cursor": 0, "layer": 0, "log_time": True, "flipped": True}
                    if index % 2
                    else {}
                )
                lines = text_of(drawn(panel, *sessions, size=size, **state)).splitlines()
                assert all(cell_len(line) == size[0] for line in lines), panel.name
                assert all(line[0] == line[-1] == "│" for line in lines[1:-1]), panel.name
