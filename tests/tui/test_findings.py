"""The screen leads with the answer."""

import pytest
from msgspec.structs import replace

from critlab.config import command_line, make_config
from critlab.report.readout import meaning, title
from critlab.runs.catalogue import find_session
from critlab.session.records import Theory
from critlab.tui import timeline
from critlab.tui.drawing.canvas import Canvas
from critlab.tui.panels.pages import pages
from critlab.tui.view import View
from tests.report.made import MERGING, NOTED, VANISHING, found, session, snapshot
from tests.tui.driving import rising, saved, text_of, watching

FOUR = ("Chi by layer", "Cumulative product", "Participation ratio", "Singular values")


def sick(*findings):
    made = rising()
    for index, each in enumerate(made.snapshots):
        each.measures["cosine"] = [0.25, 0.5, 0.6 + index / 100, 0.9]
    return found(made, *findings)


async def test_at_80x24_the_first_lines_have_the_finding_and_the_four_panels_stay(tmp_path):
    wordy = replace(VANISHING, evidence="It keeps 0.123456 of a change. " * 9)
    async with watching(saved(tmp_path, sick(wordy, MERGING))) as user:
        assert user.lines[1].startswith("  FAILING  net gain 16.0")
        assert f"✕ {title(VANISHING)} (dense2" in user.lines[2] and "f 1/2" in user.lines[2]
        assert user.lines[3].split()[-2] in wordy.evidence.split(), "no number is cut short"
        assert VANISHING.remedy in user.lines[4] and VANISHING.command in user.lines[5]
        assert [name for name in FOUR if name not in user.text] == []
        assert meaning(VANISHING)[:30] in " ".join((await user.press("question_mark")).split())


async def test_enter_goes_to_the_findings_layer_step_and_measure(tmp_path):
    async with watching(saved(tmp_path, sick(VANISHING, MERGING))) as user:
        assert MERGING.remedy in await user.press("f")
        await user.press("enter")
        view = user.app.screen.view
        assert (view.layer, view.snapshot.step) == (2, 30)
        assert "0.630" in user.line_with("│ dense3") and "▸ Cosine" in user.text
        assert "dense3: chi" in await user.press("enter")


async def test_the_readout_lists_every_finding_and_the_keys_and_the_mouse_choose_one(tmp_path):
    async with watching(saved(tmp_path, sick(VANISHING, MERGING, NOTED))) as user:
        await user.press("5", "down", "down")
        assert "f 3/3" in user.text and NOTED.remedy in user.text
        await user.click(f"! {title(MERGING)}")
        assert "f 2/3" in user.text
        await user.press("up", "enter")
        assert (user.app.screen.view.layer, user.app.screen.view.index) == (1, 0)


async def test_a_long_command_is_never_wrapped_and_is_copied_whole(tmp_path):
    options = {"arch": "mlp", "data": "data" * 20 + ".csv"}
    command = command_line(make_config({"depth": 4, "init": "critical"}, options))
    made = found(rising(options=options), replace(VANISHING, command=command))
    async with watching(saved(tmp_path, made)) as user:
        assert user.line_with("c copy").strip() == "critlab ... --init critical  c copy"
        await user.press("c")
        assert user.app.clipboard == command


async def test_a_note_does_not_take_the_first_lines(tmp_path):
    async with watching(saved(tmp_path, sick(NOTED))) as user:
        assert "HEALTHY" in user.lines[1] and "1 note" in user.lines[1]
        assert "Overview" in user.lines[2]
        assert NOTED.evidence in await user.press("5")


async def test_before_a_fault_the_panels_stay_put_and_it_is_announced(tmp_path):
    sound = session(snapshot([1.0] * 4), snapshot([1.0] * 4, step=30))
    async with watching(saved(tmp_path, found(sound, MERGING))) as user:
        tabs = user.lines.index(user.line_with("Overview"))
        await user.press("home")
        assert "HEALTHY" in user.lines[1] and "Later: !" in user.lines[2]
        assert "Overview" in user.lines[tabs]
        assert "DOUBTFUL" in await user.press("enter")


@pytest.mark.parametrize("theme", ["dark", "terminal"])
async def test_the_default_run_ends_with_no_red_or_yellow_on_any_page(theme):
    async with watching(find_session("stack"), size=(160, 48), theme=theme) as user:
        assert "HEALTHY" in user.lines[1]
        for page in "123456":
            await user.press(page)
            styles = {
                s.style for strip in user.app.screen._compositor.render_strips() for s in strip
            }
            for colour in filter(None, (c for s in styles if s for c in (s.color, s.bgcolor))):
                red, _, blue = colour.get_truecolor()
                assert red - blue < 40, (page, colour)


def test_the_timeline_is_coloured_by_health_and_loses_no_short_fault(monkeypatch):
    def health_by(_, step):
        return "failing" if step == 2010 else "doubtful" if step >= 7000 else "healthy"

    monkeypatch.setattr(timeline, "health_by", health_by)
    made, line = found(rising(1001), MERGING), timeline.Timeline()
    changes = [line.change_beside(made, step, 1) for step in (0, 2010, 2020, 7000)]
    assert changes == [2010, 2020, 7000, None]
    for shaded, drawn in ((True, "●━✕━━━━!━━"), (False, "●━✕━━━━!~~")):
        canvas = Canvas(10, 1, shaded)
        line.draw(canvas, View([made], ["run"], cursor=0), step=0)
        assert text_of(canvas) == drawn
        assert [canvas.inks[0][x] for x in (1, 2, 9)] == ["healthy", "failing", "warning"]


def test_a_panel_with_nothing_to_show_gives_up_its_room():
    bare = session(snapshot([1.0], singular_values=[]))
    overview, history, signal, maps, readout, measures, traces = pages(View([bare], ["bare"]))
    assert [[panel.name for panel in row] for row in overview.grid(80)] == [
        ["Chi by layer", "Cumulative product"],
        ["Participation ratio"],
        ["Readout"],
    ]
    assert [panel.name for panel in signal.panels(80)] == ["Signal"]
    assert history.narrow == maps.narrow == measures.narrow == traces.narrow == [] != readout.narrow


@pytest.mark.parametrize("depth", [3, 40])
async def test_the_cosine_stands_beside_its_theory(tmp_path, depth):
    only = snapshot([1.0] * depth, measures={"cosine": [0.75] * depth})
    made = session(only, theory=Theory(note="", cosine=[0.25] * depth))
    async with watching(saved(tmp_path, made)) as user:
        assert "History" not in user.text and "Overview" in await user.press("2")
        assert "0.750" in await user.press("6")
        assert ("◆ theory" if depth == 3 else "theory 0.250") in user.text


async def test_a_long_command_that_drops_an_option_shows_its_default(tmp_path):
    options = {"arch": "mlp", "data": "data" * 20 + ".csv"}
    command = command_line(make_config({"depth": 4}, options))
    made = found(rising(options=options | {"lr": 3}), replace(VANISHING, command=command))
    async with watching(saved(tmp_path, made)) as user:
        assert user.line_with("c copy").strip() == "critlab ... --lr 0.001  c copy"
