import subprocess
import sys

import pytest
from rich.color import ColorSystem

from critlab.errors import InputError
from critlab.tui.drawing.inks import STEPS, Inks
from critlab.tui.themes import check_theme, load_themes, user_folder
from tests.tui.driving import rising, saved, watching


def write_theme(name, text):
    user_folder().mkdir(parents=True, exist_ok=True)
    (user_folder() / f"{name}.toml").write_bytes(text.encode())


def background(user):
    return next(iter(user.app.screen._compositor.render_strips()[0])).style.bgcolor.triplet.hex


@pytest.mark.parametrize("name", ["dark", "light", "colorblind"])
def test_the_sign_of_every_shade_survives_256_colours(name):
    inks = Inks(load_themes()[0][name], true_colour=False)
    for level in range(-STEPS, STEPS + 1):
        colour = inks.style(f"heat:{level}").color.downgrade(ColorSystem.EIGHT_BIT)
        red, green, _ = colour.get_truecolor()
        assert (red > green, red < green) == (level > 0, level < 0), level


def test_an_unknown_theme_is_refused_without_loading_textual():
    with pytest.raises(InputError, match="Did you mean light"):
        check_theme("lihgt")
    code = "import sys, critlab.tui.themes; sys.exit('textual' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_theme_as_windows_saves_it_takes_what_it_lacks_from_the_light_one():
    write_theme("Paper", '\ufeffDark = false\r\n\r\nAccent = "#AA0000"\r\n')
    check_theme("paper")
    themes = load_themes()[0]
    assert (themes["paper"].accent, themes["paper"].muted) == ("#aa0000", themes["light"].muted)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('accent = "pink"', "pink"),
        ("acent = 1", "acent"),
        ("[", "mine.toml"),
        ("series = []", "series"),
    ],
)
def test_a_broken_theme_names_its_fault(text, cause):
    write_theme("mine", text)
    with pytest.raises(InputError, match=cause):
        check_theme("mine")


async def test_a_broken_theme_gives_a_notice_and_the_choice_is_remembered(tmp_path):
    write_theme("broken", "accent = 3")
    write_theme("my [own]", 'background = "#001122"')
    path = saved(tmp_path, rising())
    async with watching(path, theme="terminal") as user:
        await user.sees("cannot")
        assert "Theme: my [own]" in await user.press("t")
        assert background(user) == "#001122"
    async with watching(path) as user:
        assert background(user) == "#001122"
    async with watching(path, theme="light") as user:
        assert background(user) == "#fcfcfb"
