import json
import os
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path
from unittest.mock import Mock

import pytest

from critlab import __version__
from critlab.cli.main import COMMANDS, main
from critlab.report.progress import ProgressDisplay
from critlab.runs.catalogue import list_sessions
from critlab.runs.feed import load
from critlab.session.files import save
from critlab.session.live import Progress
from tests.report import made
from tests.run.small import FILES, flags, names, spawn


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CRITLAB_SESSIONS")
    hang_up = signal.getsignal(signal.SIGHUP)
    yield
    signal.signal(signal.SIGHUP, hang_up)


def test_with_no_terminal_a_run_prints_its_tables_and_replay_prints_the_same(tmp_path, capsys):
    assert main(flags()) == 0
    out, err = capsys.readouterr()
    (path,) = (tmp_path / "sessions").glob("stack-*.json")
    assert load(path).verdict.phase in out
    assert "step 15/15" in err
    assert str(path) in err
    assert "\r" not in err
    assert main(["replay", path.stem]) == 0
    assert capsys.readouterr().out == out


def test_json_puts_the_session_on_stdout_and_nothing_else(tmp_path, capsys):
    assert main([*flags(out="run.json", epochs=1), "--json"]) == 0
    assert capsys.readouterr().out == (tmp_path / "run.json").read_text()
    assert main(["resume", "run", "--epochs", "2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["snapshots"][-1]["step"] == 10
    assert names(tmp_path) == FILES


def test_flags_beat_the_config_file_which_beats_the_preset(tmp_path, capsys):
    (tmp_path / "run.toml").write_text('preset = "relu50"\nsigma_b2 = 0.1\nalpha = 3\nfan = false')
    assert main([*flags(), "--config", "run.toml", "--sigma-w2", "1.5", "--json"]) == 0
    config = json.loads(capsys.readouterr().out)["config"]
    chosen = [config[name] for name in ("norm", "fan", "sigma_b2", "sigma_w2", "alpha")]
    assert chosen == ["none", False, 0.1, 1.5, 0.75]


def test_a_diverged_run_exits_3_and_can_be_replayed(capsys):
    assert main(flags(out="run.json", norm="none", optimizer="sgd", lr=1e30)) == 3
    assert main(["replay", "run.json"]) == 0
    assert "diverged" in capsys.readouterr().out.lower()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--dep", "3"], "Unknown option '--dep'. Did you mean --depth?"),
        (["replya"], "Did you mean replay?"),
        (["--batch", "replay"], "Put the command first"),
        (["--depth"], "expected one argument"),
        (["--depth", "0"], "--depth must be a whole number from 1"),
        (["--lr", "-1e-3"], "--lr must be a number from 0"),
        (["--config", "absent.toml"], "absent.toml"),
        (["--data", "absent\n\x1b[2J.npz"], r"absent\n\x1b[2J.npz"),
        ([*flags(out="new/folder/run.json"), "--weights", "absent.npz"], "absent.npz"),
        (flags(width=65536, depth=10000), "memory"),
        (flags(out="."), "not a file"),
        (flags(out="\udcff.json"), "rename it"),
        (["replay"], "name a SESSION"),
        (["replay", "absent.json"], "no session 'absent.json'"),
        (["resume"], "SESSION"),
        (["attach"], "No run is live"),
        (["stop"], "No run is live"),
        (["compare", "one"], "at least two"),
    ],
)
def test_bad_input_is_one_line_and_status_2_and_leaves_nothing(tmp_path, capsys, words, cause):
    assert main(words) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err
    assert names(tmp_path) == []
    assert all(entry.example for entry in list_sessions())


def test_an_existing_file_survives_unless_a_sound_run_may_overwrite_it(tmp_path):
    (tmp_path / "run.json").write_text("precious")
    assert main(flags(out="run.json")) == 2
    assert main([*flags(out="run.json", data="absent.npz"), "--overwrite"]) == 2
    assert (tmp_path / "run.json").read_text() == "precious"
    assert main([*flags(out="run.json"), "--overwrite"]) == 0
    assert load("run.json").status == "finished"


def test_list_and_compare_show_the_sessions(tmp_path, capsys):
    for depth in (1, 2):
        main(flags(out=f"d{depth}.json", depth=depth))
    capsys.readouterr()
    assert main(["list"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["d2", "finished", "15", load("d2.json").verdict.health] in [row[:4] for row in rows]
    assert main(["list", "--json"]) == 0
    assert str(tmp_path / "d1.json") in [run["path"] for run in json.loads(capsys.readouterr().out)]
    assert main(["compare", "d1", "--batch", "d2"]) == 0
    assert ["depth", "1", "2"] in [line.split() for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=" ".join)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--help"])
    assert capsys.readouterr().out.startswith(" ".join(["usage: critlab", *command]))


def imported_by(*commands):
    script = f"""
import contextlib, sys
from critlab.cli.main import main
for words in {commands!r}:
    with contextlib.suppress(SystemExit):
        assert main(words) == 0
print("\\0", *sys.modules)"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    printed, modules = done.stdout.split("\0")
    return printed, set(modules.split())


def test_help_and_list_import_nothing_heavy():
    helps = ([name, "--help"] for name in COMMANDS)
    printed, modules = imported_by(["--version"], ["--help"], ["list"], *helps)
    assert printed.startswith(f"critlab {__version__}\n")
    assert not modules & {"numpy", "numba", "rich", "textual"}


def test_headless_commands_import_no_screen_and_no_framework():
    _, modules = imported_by(
        flags(out="run.json"),
        *([command, "run"] for command in ("resume", "replay", "attach", "stop")),
        ["compare", "run", "run.json"],
    )
    assert not modules & {"textual", "plotext", "torch", "tensorflow", "matplotlib"}


@pytest.mark.parametrize("form", ["--batch", "--json"])
def test_a_closed_pipe_ends_a_command_quietly(form):
    save(made.stack(), "run.json")
    reading, writing = os.pipe()
    os.close(reading)
    process = spawn("replay", "run.json", form, stdout=writing)
    os.close(writing)
    assert process.communicate()[1] == ""
    assert process.returncode != 0


def test_names_survive_a_locale_that_cannot_spell_them():
    layer = made.Layer("größe[/b]", 256, 256)
    save(made.session(made.snapshot([1.0]), layers=[layer]), "run.json")
    ascii_locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    out, err = spawn("replay", "run.json", env=ascii_locale).communicate()
    assert (r"gr\xf6\xdfe[/b]" in out, err) == (True, "")


def test_list_gives_a_chaotic_run_that_learned_as_healthy(capsys):
    for name, start in (("sound", 1.0), ("wild", 9.0)):
        snapshots = [made.snapshot([start] * 2, accuracy=0.1)]
        snapshots += [made.snapshot([9.0] * 2, step=step, accuracy=0.9) for step in range(1, 6)]
        Path("sessions").mkdir(exist_ok=True)
        save(made.session(*snapshots, options={"norm": "none"}), f"sessions/{name}.json")
    assert main(["list"]) == 0
    rows = {row[0]: row[3:6] for row in map(str.split, capsys.readouterr().out.splitlines())}
    assert rows["sound"] == rows["wild"] == ["healthy", "-", "chaotic"]


@pytest.mark.parametrize(("words", "usage"), [([], "[OPTIONS]"), (["list"], "list")])
def test_help_is_also_a_word(words, usage, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["help", *words])
    assert capsys.readouterr().out.startswith(f"usage: critlab {usage}")


def test_a_log_says_a_long_wait_once(capsys, monkeypatch):
    monkeypatch.setattr("critlab.report.progress.time", Mock(monotonic=count(step=60).__next__))
    display = ProgressDisplay()
    for activity in ("Compiling", "Compiling", "Compiling", "Measuring"):
        display(Progress(activity=activity))
    assert capsys.readouterr().err == "Compiling\nMeasuring\n"
