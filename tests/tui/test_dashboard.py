"""The real app, on saved sessions."""

from pathlib import Path

from critlab.session.records import Layer
from critlab.tui.actions import ACTIONS
from critlab.tui.screens.browser import Browser
from critlab.tui.screens.dashboard import Dashboard
from critlab.tui.screens.form import Form
from critlab.tui.screens.sweep import SweepScreen
from tests.report.made import session, snapshot
from tests.tui.driving import rising, saved, watching


def test_every_action_in_the_table_exists_on_its_screens():
    for screen in (Dashboard, Browser, Form, SweepScreen):
        names = [action.name for action in ACTIONS if action.scope in screen.SCOPES]
        assert [name for name in names if not hasattr(screen, f"action_{name}")] == []


async def test_the_overview_is_complete_at_80x24_and_follows_resizes(tmp_path):
    async with watching(saved(tmp_path, rising())) as user:
        essentials = (
            "Chi by layer",
            "Cumulative product",
            "participation",
            "Singular values",
            "eff. rank",
        )
        facts = ("chaotic phase", "net gain 16.0", "acc 20.0%", "loss 2.00", "epoch 10.0/10", "cpu")
        assert [text for text in (*essentials, *facts, "FINISHED") if text not in user.text] == []
        await user.pilot.resize_terminal(160, 48)
        assert "Chi over time" in await user.sees("Readout ─")
        await user.pilot.resize_terminal(40, 12)
        assert "Cumulative product" not in await user.sees("dense4")
        assert "Cumulative product" in await user.press("tab")
        await user.pilot.resize_terminal(8, 3)
        await user.press("2", "question_mark", "escape")
        await user.pilot.resize_terminal(80, 24)
        await user.sees("Accuracy")


async def test_replay_plays_pauses_steps_and_scrubs(tmp_path):
    async with watching(saved(tmp_path, rising(101)), play=True) as user:
        # Neither end of the run is critical. A single frame may pass unseen on a busy machine.
        assert "REPLAY" in await user.sees("critical phase")
        assert "REPLAY" not in await user.press("space")
        assert "epoch   2.0" in await user.press("home", "right", "right")
        assert "epoch  12.0" in await user.press("pagedown")
        assert "epoch 100.0" in await user.press("end")


async def test_comma_and_full_stop_go_to_changes_of_health(tmp_path):
    chis = [1.0, 1.0, 1e-4, 1e-4, 1.0, 1.0]
    made = session(
        *(
            snapshot([chi] * 10, step=500 * at, singular_values=[chi**5])
            for at, chi in enumerate(chis)
        )
    )
    async with watching(saved(tmp_path, made)) as user:
        assert "FAILING" in await user.press("home", "full_stop") and "step 1,000" in user.lines[-2]
        assert "HEALTHY" in await user.press("full_stop") and "step 2,000" in user.lines[-2]
        assert "FAILING" in await user.press("comma")


async def test_zoom_help_log_axes_and_a_layers_history(tmp_path):
    async with watching(saved(tmp_path, rising())) as user:
        assert "Chi by layer" not in await user.press("tab", "z")
        assert "they were independent" in " ".join((await user.press("question_mark")).split())
        assert "Chi by layer" in await user.press("escape", "escape")
        assert "dense2: chi" in await user.press("down", "down", "enter")
        logarithmic = user.text
        assert await user.press("l") != logarithmic
        assert " step │" in await user.press("x") and " step │" not in logarithmic
        assert "dense3: net gain" in await user.press("down")
        assert "Chi by layer" in await user.press("escape")


async def test_the_maps_flip_through_the_inputs(tmp_path):
    async with watching(saved(tmp_path, rising())) as user:
        assert "true cat" in await user.press("4")
        assert "input 2 of 2" in await user.press("i") and "true dog" in user.text
        assert "▸cat" not in await user.press("e", "e")
        assert "▸cat" in await user.press("e")
        assert "v1 3.50" in await user.press("tab")


async def test_the_mouse_and_the_palette(tmp_path):
    async with watching(saved(tmp_path, rising())) as user:
        await user.click("dense3")
        assert "dense3  2.00 ±0.006" in user.text
        assert "Accuracy" in await user.click("History")
        await user.pilot.click("#progress", offset=(1, 0))
        assert "ordered phase" in user.text
        await user.press("ctrl+p", *"last sn")
        await user.sees("Last snapshot  (end)")
        await user.press("enter")
        await user.sees("chaotic phase")


async def test_names_with_brackets_and_escape_codes_stay_text(tmp_path):
    layers = [Layer("[red]a[/]", 9, 9), Layer("\x1b[2Jb", 9, 9)]
    made = session(snapshot([1.0, 1.0]), layers=layers, status="failed", message="[/oops]")
    async with watching(saved(tmp_path, made, "[b]run"), size=(160, 30)) as user:
        for text in ("[red]a[/]", r"\x1b[2Jb", "[/oops]", "[b]run", "FAILED"):
            assert text in user.text
        assert "\x1b" not in user.text


async def test_a_diverged_run_opens_on_its_last_usable_snapshot(tmp_path):
    made = session(snapshot([3.0] * 3), snapshot([None] * 3, step=5), status="diverged")
    async with watching(saved(tmp_path, made)) as user:
        assert "DIVERGED" in user.text and "net gain was 27.0 at step 0" in user.text
        assert "FAILING" in user.lines[1] and "phase" not in user.lines[1]


async def test_compare_overlays_sessions_and_lists_what_differs(tmp_path):
    deep = rising(6, depth=8, options={"arch": "mlp", "norm": "none", "lr": 0.5})
    async with watching(saved(tmp_path, rising(), "one"), saved(tmp_path, deep, "two")) as user:
        assert user.line_with("A one").split()[-5:-1] == ["16.0", "20.0%", "4", "0.001"]
        assert "━ A 2.00  ━ B 2.00" in user.text
        assert "━ A 16.0  ━ B 256" in user.text, "each is read at its own last layer"
        # At epoch 5 the first is halfway, and the second has ended.
        await user.press(*["left"] * 5)
        assert " 1.00 " in user.line_with("A one") and "256" in user.line_with("B two")
        await user.press("3")
        assert user.line_with("│ lr").split()[1:4] == ["lr", "0.001", "0.5"]


async def test_compare_groups_seeds_until_a_key_parts_them(tmp_path):
    runs = [(1, 0, 1.0), (1, 1, 2.0), (1, 2, 6.0), (2, 0, 3.0)]
    paths = [
        saved(tmp_path, session(snapshot([chi]), config={"lr": lr, "seed": seed}), f"r{lr}{seed}")
        for lr, seed, chi in runs
    ]
    async with watching(*paths) as user:
        assert "3/3" in user.line_with("A lr=1") and "━ A 2.00  ━ B 3.00" in user.text
        assert "D r20" in await user.press("g") and "They differ in lr, seed" in user.text


async def test_the_original_scripts_file_shows_what_it_has_and_no_verdict():
    async with watching(Path(__file__).parents[1] / "session" / "criticality.json") as user:
        assert "NO VERDICT" in user.text and "by probes" in user.text
        assert "0.845" in user.line_with("layer1") and "136" in await user.press("u")
        for page in "2345":
            assert "NO VERDICT" in await user.press(page)
