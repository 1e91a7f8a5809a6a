"""The reference pages say what the code does."""

import re
import shlex
from pathlib import Path

import pytest

from critlab.cli.main import COMMANDS
from critlab.config import OPTIONS, PRESETS, command_line, make_config
from critlab.session.records import Session, Snapshot

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "commands.md").read_text(encoding="utf-8")
ROWS = {
    cells[0].strip("`"): cells[1:]
    for cells in (line.strip("| ").split(" | ") for line in PAGE.splitlines() if line[:3] == "| `")
}


@pytest.mark.parametrize(
    "option", [o for o in OPTIONS.values() if o.name != "preset"], ids=lambda o: o.name
)
def test_each_option_has_its_true_default_and_range(option):
    default, values, _ = ROWS[option.flag]
    stated = None if default == "unset" else default.strip("`")
    assert option.parse(stated) == make_config().to_dict()[option.name]
    if option.choices or option.kind in (int, float):
        assert option.accepts.endswith(" " + values)


@pytest.mark.parametrize("preset", [name for name in PRESETS if PRESETS[name]])
def test_each_preset_is_spelt_out(preset):
    stated = ROWS[preset][0].split("`")[1]
    spelt_out = shlex.split(command_line(make_config(PRESETS[preset])))[1:]
    assert sorted(stated.split()) == sorted(spelt_out)


def test_each_command_has_a_row():
    assert set(re.findall(r"^\| `critlab ([a-z]+)", PAGE, re.MULTILINE)) >= set(COMMANDS)


def test_each_field_of_a_session_is_described():
    page = (DOCS / "formats.md").read_text(encoding="utf-8")
    fields = Session.__struct_fields__ + Snapshot.__struct_fields__
    assert [field for field in fields if f"`{field}`" not in page] == []
