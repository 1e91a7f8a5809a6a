"""The browser, the form and the sweep screen."""

from critlab.runs.feed import load
from critlab.session.storage import sessions_folder
from critlab.tui.screens.browser import Browser
from tests.report.made import MERGING, VANISHING, found, session, snapshot
from tests.report.made_sweep import sweep_folder
from tests.run.small import wait_for
from tests.tui.driving import rising, saved, watching


async def test_the_browser_filters_sorts_opens_and_compares():
    for name, chi, activation in (
        ("zq-a", 0.2, "tanh"),
        ("zq-b", 9.0, "tanh"),
        ("zq-c", 1.0, "erf"),
    ):
        options = {"activation": activation, "norm": "none"}
        saved(sessions_folder(), session(snapshot([chi] * 2), options=options), name)
    saved(sessions_folder(), found(rising(), VANISHING, MERGING), "zq-sick")
    (sessions_folder() / "zq-broken.json").write_text("{")
    async with watching(screen=Browser()) as user:
        assert "0.0400" in user.line_with(" zq-a ") and "unreadable" in user.line_with("zq-broken")
        assert "✕ failing" in user.line_with("zq-sick") and "vanishing +1" in user.text
        await user.press("slash", *"zq- tanh", "enter")
        assert "zq-c" not in user.text
        await user.click("net gain")
        assert user.app.screen.entry.name == "zq-b" and "zq-b" in user.lines[4]
        assert "zq-a.json" in await user.press("r")
        assert "ordered phase" in await user.press("enter")
        assert "B zq-b" in await user.press("escape", "space", "space", "c")
        await user.press("b", "slash", "backspace", *"broken", "enter", "enter")
        await user.sees("another")


async def test_the_form_is_prefilled_and_validates_as_you_type(tmp_path):
    async with watching(saved(tmp_path, rising())) as user:
        assert "critlab --arch mlp --depth 4 --norm none" in await user.press("n")
        assert "--depth must be a whole number" in await user.press("down", "down", "q")
        assert "--depth 12 " in await user.press("backspace", "1", "2")
        assert "--depth has no effect" in await user.press("up", "pagedown")
        # The session's own depth is not held against the new network.
        assert "--arch lenet --norm" in await user.press("down", "backspace", "4")
        assert "Chi by layer" in await user.press("escape")


async def test_the_form_lists_an_options_choices_and_shows_the_end_of_a_path(tmp_path):
    options = {"arch": "mlp", "weights": "a-long-name-for-weights-17.npz"}
    async with watching(saved(tmp_path, rising(options=options))) as user:
        await user.press("n")
        assert "17.npz" in user.line_with(" weights ")
        assert "│lenet" in await user.press("down", "space")
        assert "--arch" not in (await user.press("home", "enter")).partition("│ critlab")[2]


async def test_the_browser_keeps_the_part_of_a_name_that_differs():
    for seed in (1, 2):
        saved(
            sessions_folder(), rising(2), f"zq-sweep-of-many-things-seed{seed}-on-some-large-data"
        )
    async with watching(screen=Browser()) as user:
        assert "finished" in user.line_with("…seed1") and "finished" in user.line_with("…seed2")


async def test_the_form_starts_a_real_run_and_keeps_a_refused_one_to_mend(tmp_path):
    out = tmp_path / "new.json"
    options = {"arch": "mlp", "width": 8, "data": "noise", "epochs": 0, "weights": "/absent.npz"}
    async with watching(saved(tmp_path, session(snapshot([1.0] * 2), options=options))) as user:
        await user.press("n")
        user.app.screen.query("Input").last().value = str(out)
        await user.press("enter")
        assert "Preset" in await user.sees("No such file")
        next(field for field in user.app.screen.query("Input") if field.name == "weights").clear()
        await user.press("enter")
        wait_for(out, lambda feed: feed.state == "finished")
        await user.sees("FINISHED")
    assert (load(out).config["width"], len(load(out).layers)) == (8, 2)


async def test_a_sweep_shows_its_diagram_curves_and_runs_and_opens_one(tmp_path):
    async with watching(sweep_folder(tmp_path / "grid", skip=[23])) as user:
        for text in ("Phase diagram", "━ theory", "◇ measured", "23 finished · 1 waiting"):
            assert text in user.text
        # sigma_w2 = 2 and sigma_b2 = 0: the seeds have chi 0.99 and 1.01.
        assert "● 1.00" in await user.press("right")
        assert "net gain" in await user.press("m")
        assert "Net gain over training" in await user.press("2") and "at the end" in user.text
        assert "critical phase" in await user.press("enter")
        assert "7 of 24" in await user.press("escape")
        sweep_folder(tmp_path / "grid")
        await user.sees("24 finished")
