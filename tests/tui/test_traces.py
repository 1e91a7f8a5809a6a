"""Traces, alerts and light readings on the screen."""

import math

import pytest
from msgspec.structs import replace

from critlab.runs.recorder import Recorder
from critlab.session.claim import claim
from critlab.session.records import RangeFault, Snapshot
from critlab.tui.drawing.lines import filled
from critlab.tui.panels.traces import trace_panel
from tests.report.made import VANISHING, guarded, session, snapshot
from tests.tui.driving import drawn, saved, text_of, watching


def test_a_block_of_dots_is_drawn_as_unicode_numbers_them():
    assert filled([(0, 0, 0, 0)]) == {(0, 0): "\N{BRAILLE PATTERN DOTS-7}"}
    assert filled([(3, 3, 2, 4)]) == {
        (1, 0): "\N{BRAILLE PATTERN DOTS-45}",
        (1, 1): "\N{BRAILLE PATTERN DOTS-8}",
    }


@pytest.mark.parametrize("steps", [1000, 100_000])
def test_a_spike_of_one_step_reaches_the_top_and_one_nan_is_marked(steps):
    def loss(step):
        return {steps // 4: 10.0, steps * 3 // 4: math.nan}.get(step, 1.0)

    title, top, *rows = text_of(drawn(trace_panel("loss"), guarded(steps, loss=loss))).splitlines()
    area = top.partition("┤")[2][:-2]
    places = [index / len(area) for index, char in enumerate(area) if char != " "]
    assert top.startswith("│  10┤") and [places[0], places[-1]] == pytest.approx(
        [0.25, 0.75], abs=0.03
    )
    assert len(places) <= 3 and area.strip()[-1] == "×" and "not finite 1 " in title
    assert [char for char in rows[-2] if char in "!✕✓"] == [*"!✕✓✓"]


async def test_a_replay_of_two_snapshots_shows_when_each_alert_came_and_went(tmp_path):
    async with watching(saved(tmp_path, guarded())) as user:
        assert [char for char in user.lines[-2] if char in "!✕✓"] == [*"!✕!✓"]
        await user.press("home")
        for health, step in (("DOUBTFUL", 300), ("FAILING", 400), ("DOUBTFUL", 600)):
            await user.press("right")
            assert health in user.lines[1] and f"step {step}/" in user.lines[-2]
            assert "phase" not in user.text and " at step 0 ─╯" in user.text
        assert VANISHING.remedy in await user.press("comma")
        assert "HEALTHY" in await user.press("full_stop", "full_stop")
        assert "4 of" not in await user.press("7", "right") and "step 710/" in user.lines[-2]
        await user.click("400 ✕")
        assert "FAILING" in user.lines[1] and "2 of 4" in user.text


async def test_each_of_a_users_scalars_has_a_panel_with_its_name_as_text(tmp_path):
    names = ["[red]a[/]", "\x1b[2Jb", "')", *(f"s{index}" for index in range(9))]
    made = guarded(100, **{name: lambda step: step / 4 for name in names})
    async with watching(saved(tmp_path, made)) as user:
        assert "[red]a[/]" in await user.press("7") and r"\x1b[2Jb" in user.text
        assert "━ 25.0" in user.text and "s8" not in user.text
        assert "▸ s7" in await user.press(*["down"] * 9) and "s8" in user.text


async def test_a_light_reading_overrules_the_snapshot_at_once_and_has_its_age(tmp_path):
    live = claim(tmp_path / "run.json", {}, origin="torch")
    made = session(snapshot([1.0] * 4), total_steps=2000)
    start = made.snapshots.pop()
    with Recorder(live) as recorder:
        recorder.begin(made)
        recorder.add(start)
        async with watching(live.path, size=(100, 24)) as user:
            assert "HEALTHY  as of step 0 · net gain 1.00 · critical phase" in user.lines[1]
            user.app.screen._next_repaint = math.inf  # the panels are resting
            recorder.add_losses([(1199, 2.0), (1200, math.nan)])
            recorder.add_light(
                Snapshot(step=1200, q=[1.0, 1.0, None, None], range_fault=RangeFault(2, "overflow"))
            )
            recorder.review()
            recorder.report(1237)
            await user.sees("FAILING  as of step 1,200, 37 steps ago")
            assert "loss NaN" in user.lines[1] and "critical" not in user.text
            assert "✕" in user.lines[2] and "✕" in user.lines[-2]


async def test_the_scores_of_the_start_give_way_to_the_training_loss(tmp_path):
    made = guarded()
    made.snapshots = [replace(each, accuracy=0.1, loss=2.3) for each in made.snapshots]
    async with watching(saved(tmp_path, made), size=(120, 30)) as user:
        await user.press("home")
        assert "acc 10.0%" in user.lines[1]
        await user.press("right")
        assert "acc" not in user.lines[1] and "loss 1.00" in user.lines[1]
