"""A result belongs to its inputs, nothing is destroyed unasked, and a session is safe to send."""

import json
import shlex
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest

import critlab
from critlab.cli.main import main
from critlab.config import command_line, make_config
from critlab.errors import CritlabError
from critlab.runs.samples import with_sample
from critlab.session.files import save
from critlab.sweeps.feed import SweepFeed
from tests.run.small import ENDLESS, run

QUICK = "--batch --probes 2 --probe-inputs 4 --device cpu"
DENSE = f"{QUICK} --width 8 --depth 2"
CONV = f"{QUICK} --channels 2 --depth 1"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    folder = tmp_path / "secret client" / "project"
    (folder / "data").mkdir(parents=True)
    monkeypatch.chdir(folder)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    return folder


@pytest.fixture
def shell(capsys):
    """Run a command, check its exit status, and give all that it printed."""

    def shell(command, status=0):
        code = main(shlex.split(command))
        printed = "".join(capsys.readouterr())
        assert code == status, printed
        return " ".join(printed.split())

    return shell


def table(path="data/t.csv", seed=0):
    """Columns of very different sizes, and one gap."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((120, 3))
    labels = (x[:, 0] + x[:, 1] > 0).astype(int)
    x = x * [300, 0.01, 1] + [5000, 0.5, 0]
    x[7, 2] = np.nan
    rows = [f"{a},{b},{c},{y}".replace("nan", "") for (a, b, c), y in zip(x, labels, strict=True)]
    Path(path).write_text("\n".join(["a,b,c,label", *rows]))
    return x.astype(np.float32), labels


def images(path="data/scans.npz", seed=0):
    x = np.random.default_rng(seed).integers(0, 256, (24, 7, 9), dtype=np.uint8)
    y = np.arange(24) % 2
    np.savez(path, x_train=x[:16], y_train=y[:16], x_test=x[16:], y_test=y[16:])
    return x[16:], y[16:]


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_sweep_follows_its_datas_contents_and_not_its_place(shell, project, monkeypatch):
    table()
    sweep = f"sweep depth=1,2 {QUICK} --width 8 --epochs 1 --workers 1 --data data/t.csv"
    assert "Note: The label is" in shell(f"{sweep} --out s")
    before = contents("s")
    assert not [path for path, data in before.items() if b"secret client" in data]
    monkeypatch.chdir(project.rename(project.with_name("moved")))
    shell(f"{sweep} --out s")
    assert contents("s") == before
    assert "secret client" not in shell("replay s --json")

    shell("resume s/depth=2,seed=0.json --epochs 2 --batch")
    before = contents("s")
    assert "its epochs is 2, not 1" in shell(f"{sweep} --out s", status=1)
    assert [bool(outcome.history) for outcome in SweepFeed("s").outcomes] == [True, False]
    Path("s/depth=2,seed=0.json").rename("longer.json")
    assert "renamed or deleted" in shell(f"{sweep} --out s", status=1)
    checkpoint = Path("s/depth=2,seed=0.json.checkpoint.npz")
    assert checkpoint.read_bytes() == before[checkpoint]

    table(seed=1)
    assert "other contents of t.csv" in shell(f"{sweep} --out s", status=2)
    assert "a sweep's index" in shell(f"{DENSE} --arch mlp --out s/sweep.json --overwrite", 2)


def test_weights_that_changed_are_not_taken_for_the_first_ones(shell):
    base = f"{DENSE} --arch mlp --data noise --epochs 0"
    for seed in (1, 2):
        shell(f"{base} --seed {seed} --out {seed}.json")
    shell("export 1.json --to w.npz")
    shell(f"{base} --weights w.npz --out r.json")
    Path("r.json.checkpoint.npz").unlink()
    assert "--weights of r.json" in shell("export r.json --to w.npz --overwrite", status=2)
    shell("export 2.json --to w.npz --overwrite")
    assert "not what this run began with" in shell("export r.json --to r.npz", status=2)
    assert "not what this run began with" in shell("resume r.json --epochs 1 --batch", status=2)
    assert "has changed since" in shell("--config r.json --batch --out again.json")
    assert shell("compare r.json again.json --batch").count("w.npz") == 2


def test_exports_take_a_table_as_its_file_has_it(shell):
    keras = pytest.importorskip("keras")
    x, labels = table()
    shell(f"{DENSE} --data data/t.csv --epochs 30 --lr 0.02 --norm none --out r.json")
    Path("data/t.csv").unlink()
    assert "a, b, c" in shell("export r.json --to r.keras")
    logits = np.asarray(keras.saving.load_model("r.keras", safe_mode=True)(x))
    assert (logits.argmax(1) == labels).mean() > 0.9

    shell("export r.json --to r.npz")
    w = np.load("r.npz")
    h = (np.where(np.isnan(x), w["input.fill"], x) - w["input.offset"]) / w["input.scale"]
    for block in ("blocks.0", "blocks.1"):
        h = np.maximum(h @ w[f"{block}.weight"].T + w[f"{block}.bias"], 0)
    assert logits == pytest.approx(h @ w["head.weight"].T + w["head.bias"], abs=1e-3)


@pytest.mark.parametrize("kind", ["npz", "csv"])
def test_a_keras_export_takes_images_before_grid(shell, kind):
    keras = pytest.importorskip("keras")
    x, y = images()
    if kind == "csv":
        x, y = np.random.default_rng(0).integers(0, 256, (8, 36)), np.arange(8) % 2
        header = ",".join(["label", *(f"pixel{index}" for index in range(36))])
        rows = np.tile(np.column_stack([y, x]), (2, 1))
        np.savetxt("data/scans.csv", rows, "%d", ",", header=header, comments="")
    shell(f"{CONV} --data data/scans.{kind} --grid 4 --n-test 8 --epochs 1 --out r.json")
    shell("export r.json --to r.keras")
    session = critlab.load("r.json")
    if kind == "csv":  # which rows were held out is the reader's choice
        from critlab.data import load_dataset

        full = load_dataset(make_config(session.config, {"grid": None}), print)
        x, y = full.x_test.reshape(8, 36) * full.scaling.scale + full.scaling.offset, full.y_test
    logits = np.asarray(keras.saving.load_model("r.keras", safe_mode=True)(x.astype(np.float32)))
    loss = np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(8), y])
    assert loss == pytest.approx(session.snapshots[-1].loss, rel=1e-4)


def test_a_path_is_a_path_and_a_name_says_what_it_stood_for(shell, project, monkeypatch):
    run(project / "result.json")
    monkeypatch.chdir("data")
    for word in ("result.json", "./result"):
        assert f"Did you mean {project}/result.json" in shell(f"resume {word} --epochs 9", 2)
    assert f"result stands for {project}/result.json" in shell("export result --to r.csv")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("sweep width=8,512", "Sweeping width has no effect without --arch mlp"),
        ("sweep lr=0.1,1 --epochs 0", "Sweeping lr has no effect with --epochs 0"),
        ("sweep depth=1,2 --preset lenet", "on LeNet"),
        ("sweep depth=1,2 --arch mlp --kernel 5", "--kernel has no effect"),
        ("sweep width=4,8 --data data/scans.npz", "without --arch mlp"),
        ("--preset lenet --depth 5", "--depth has no effect on LeNet"),
        ("--data data/t.csv --channels 16", "For a table, --arch is mlp"),
        ("--data data/scans.npz --width 256", "For images, --arch is conv"),
        ("--weights w.npz --alpha 2", "no effect with --weights"),
        ("--config stack --width 8", "--width has no effect"),
    ],
)
def test_an_option_with_no_effect_is_refused(shell, command, cause):
    table(), images()
    before = contents()
    assert cause in shell(f"{command} --batch --out out", status=2)
    assert contents() == before


def test_a_table_gets_a_dense_network_and_its_session_any_other(shell):
    table()
    shell(f"{DENSE} --data data/t.csv --epochs 0 --out r.json")
    assert critlab.load("r.json").config["arch"] == "mlp"
    shell("--config r.json --arch conv --batch --out conv.json")
    config = make_config(critlab.load("conv.json").config)
    assert "--data data/t.csv" in command_line(config)
    shell(command_line(config).removeprefix("critlab") + " --batch")


@pytest.mark.parametrize(
    "out", ["data/t.csv", "notes.txt", "r.json.checkpoint.npz", "r.json.journal", "link.json"]
)
def test_overwrite_replaces_only_a_session(shell, out):
    table()
    Path("notes.txt").write_text("mine")
    Path("link.json").symlink_to("data/t.csv")
    shell(f"{DENSE} --data data/t.csv --epochs 0 --out r.json")
    before = contents()
    assert "--overwrite" not in shell(f"{DENSE} --data data/t.csv --out {out} --overwrite", 2)
    shell("export r.json --to data/t.csv --overwrite", status=2)
    assert contents() == before


def test_a_renamed_session_keeps_its_weights(shell, project):
    run(project / "run.json")
    Path("run.json").rename("best.json")
    before = contents()
    for flag in ("", "--overwrite"):
        assert "renamed" in shell(f"{DENSE} --arch mlp --out run.json {flag}", status=2)
    assert contents() == before


def test_a_run_whose_files_were_deleted_leaves_its_successor_alone(project):
    path, successor = project / "run.json", {}

    def replace_it(progress):
        if progress.step and not successor:
            for file in project.glob("run.json*"):
                file.unlink()
            run(path, seed=2)
            successor.update(contents())

    with pytest.raises(CritlabError, match="deleted or moved"):
        run(path, replace_it, seed=1, **ENDLESS)
    assert contents() == successor


def test_a_watch_whose_files_were_deleted_lets_training_go_on(project):
    warned = pytest.warns(RuntimeWarning, match="deleted or moved")
    with warned, critlab.watch([np.tanh], np.ones((2, 3)), every=1, out="w.json") as lab:
        for file in project.glob("w.json*"):
            file.unlink()
        lab.step(1.0)
        lab.step(1.0)
    assert not lab.stopped and not contents()


def test_a_copied_project_uses_its_own_files(shell, project, monkeypatch):
    table()
    shell(f"{DENSE} --data data/t.csv --epochs 1 --out sessions/r.json")
    copy = shutil.copytree(project, project.with_name("copy"))
    table(seed=1)
    monkeypatch.chdir(copy)
    shell("resume sessions/r.json --epochs 2 --batch")
    assert json.loads(Path("sessions/r.json").read_text())["config"]["data"] == "../data/t.csv"


def test_data_outside_the_project_is_found_but_not_named(shell, project, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (far := tmp_path / "acme corp" / "t.csv").parent.mkdir()
    table(far)
    shell(
        f"{DENSE} --data '{far}' --epochs 1 --sigma-w2 0.001 --norm none --out '{project}/r.json'"
    )
    assert not [d for d in contents().values() if b"corp" in d or tmp_path.name.encode() in d]
    shell("resume r.json --epochs 2 --batch")
    assert f"--data '{far}'" in shell("replay r.json --batch")
    shell("export r.json --to findings.csv --table findings")
    assert "--data t.csv" in Path("findings.csv").read_text().replace("'", "")

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "someone else"))
    assert f"{project}/t.csv" in shell("resume r.json --epochs 3 --batch", status=2)
    shutil.copy(far, project)
    shell("resume r.json --epochs 3 --batch")


def test_no_folder_is_left_in_a_sessions_text(project):
    session = run(project / "r.json", epochs=0)
    session.message = f"Cannot open '{project}/data/x.npz' or /srv/alice/y.csv."
    session.notes = ["See https://example.org/a/b for 1/2/3 of block/conv/kernel."]
    save(session, "r.json")
    stored = critlab.load("r.json")
    assert (stored.message, stored.notes) == ("Cannot open 'x.npz' or y.csv.", session.notes)


def test_samples_stay_out_of_the_session_and_the_viewer_takes_them_from_the_data(shell, project):
    x, y = images()
    journals = []
    options = {"arch": "conv", "data": "data/scans.npz", "n_train": 16, "n_test": 8}
    journal = project / "r.json.journal"
    run(project / "r.json", lambda p: p.step and journals.append(journal.read_text()), **options)
    for text in (journals[-1], Path("r.json").read_text()):
        assert text.count('"sensitivity"') == text.count('"image":null') > 0
        assert text.count('"label":null') >= text.count('"image":null')
        assert "secret client" not in text

    session = critlab.load("r.json")
    maps = with_sample(session, session.snapshots[0].maps[1], 1)
    shown = np.frombuffer(maps.image.data, np.int8)
    assert np.corrcoef(shown, x[1].ravel())[0, 1] > 0.999 and maps.label == y[1]

    images(seed=1)
    shell(f"{CONV} --data data/scans.npz --epochs 0 --out other.json")
    images(seed=2)
    other = critlab.load("other.json")
    assert with_sample(other, other.snapshots[0].maps[0], 0).image is None


def test_a_format_1_session_is_shared_without_its_samples_or_folders(shell, project):
    old = json.loads((Path(__file__).parents[1] / "fixtures" / "format1.json").read_text())
    images()
    old["config"] |= {"data": "/old/alice/project/data/scans.npz", "out": "/old/alice/old.json"}
    Path("old.json").write_text(json.dumps(old))
    session = critlab.load("old.json")
    assert session.config["data"] == str(project / "data/scans.npz")
    assert session.snapshots[0].maps[0].image
    printed = shell("replay old.json --json")
    assert "alice" not in printed and '"image":{' not in printed

    tiles = []
    for data in ("fashion", old["config"]["data"]):
        Path("old.json").write_text(json.dumps(old | {"config": old["config"] | {"data": data}}))
        shell("export old.json --to maps.svg --plot maps --overwrite")
        tiles.append(Path("maps.svg").read_text().count("<image"))
    assert tiles[1] == tiles[0] - len(session.snapshots[0].maps)


def test_permissions_survive_and_pass_to_a_sessions_other_files(project):
    from critlab.runs.interrupts import Interrupts
    from critlab.runs.task import resumed_task
    from critlab.runs.worker import run_task

    path, seen = project / "r.json", {}
    run(path, epochs=1)
    path.chmod(0o600)

    def look(_=None):
        seen.update({f.name: stat.S_IMODE(f.stat().st_mode) for f in project.glob("r.json*")})

    Path("r.json.checkpoint.npz").chmod(0o640)
    run_task(*resumed_task(path, epochs=2), Interrupts(), look)
    look()
    assert seen.pop("r.json.checkpoint.npz") == 0o640
    assert seen == dict.fromkeys(
        ["r.json", "r.json.journal", "r.json.recent", "r.json.live", "r.json.request"], 0o600
    )


async def test_the_maps_page_shows_a_sample_only_where_the_data_is(shell, project):
    from tests.tui.driving import watching

    images()
    for seed, is_shown in ((0, True), (1, False)):
        shell(f"{CONV} --data data/scans.npz --epochs 0 --seed {seed} --out {seed}.json")
        if not is_shown:
            Path("data/scans.npz").unlink()
        async with watching(project / f"{seed}.json") as user:
            screen = await user.press("4")
        assert "predicted" in screen and ("true" in screen) == is_shown
