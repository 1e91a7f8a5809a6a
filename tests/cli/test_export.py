import csv
import sys
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest
from msgspec.structs import replace

from critlab.cli.main import main
from critlab.session.files import save
from critlab.session.records import Layer, RangeFault
from tests.report.made import everything, session, snapshot, stack
from tests.report.made_sweep import sweep_folder
from tests.run.small import run

HOSTILE = ["=1+1", "$\\x{$", "<b>&\x1b"]


@pytest.fixture
def export(tmp_path, capsys):
    """Export a session or a path; give the file, or the complaint if `status` is not 0."""

    def export(source, name, *flags, status=0):
        if not hasattr(source, "exists"):
            save(source, tmp_path / "run.json")
            source = tmp_path / "run.json"
        assert main(["export", str(source), "--to", str(tmp_path / name), *flags]) == status
        return capsys.readouterr().err if status else tmp_path / name

    return export


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def texts(svg):
    return {"".join(node.itertext()) for node in ElementTree.parse(svg).findall(".//{*}text")}


def hostile():
    layers = [Layer(name, 256, 256) for name in HOSTILE]
    return replace(everything(), layers=layers, classes=HOSTILE)


def test_csv_has_a_row_for_each_layer_at_each_snapshot(export):
    table = rows(export(stack(), "run.CSV"))
    assert [(row["step"], row["layer"]) for row in table[4:6]] == [("0", "5"), ("6280", "1")]
    wanted = {"chi": 1.541, "gain": 18.3, "net_gain": 2.2875, "accuracy": 0.1226, "s1": 2.0}
    assert {name: float(table[4][name]) for name in wanted} == wanted
    assert (table[0]["chi_per_unit"], table[0]["train_loss"]) == ("0.5225", "")


def test_the_other_tables(export):
    assert len(rows(export(everything(), "s.csv", "--table=spectrum"))) == 4 * 10
    assert rows(export(everything(), "f.csv", "--table=fan"))[2]["q"] == "0.125"
    assert "Nothing was recorded" in export(stack(), "none.csv", "--table=fan", status=2)


def test_no_cell_is_a_formula(export):
    assert [row["name"] for row in rows(export(hostile(), "a.csv"))[:2]] == ["'=1+1", HOSTILE[1]]


def test_the_sheet_has_every_plot_and_names_stay_text(export):
    shown = texts(export(hostile(), "all.svg"))
    assert {"=1+1", "$\\x{$", "<b>&\\x1b"} <= shown
    assert {"Expansion by layer", "Signal size by weight scale", "Singular values"} <= shown
    assert {"Expansion in training", "Accuracy", "Sensitivity of each class, step 300"} <= shown


def test_one_plot_as_a_picture(export):
    picture = export(stack(), "chi.png", "--plot=chi").read_bytes()
    assert picture.startswith(b"\x89PNG")
    assert 900 < int.from_bytes(picture[16:20]) < 1100  # a column's width at 300 dpi
    assert "Choose from chi, product" in export(stack(), "m.png", "--plot=maps", status=2)
    assert "Did you mean heat-map" in export(stack(), "m.png", "--plot=heatmap", status=2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "made",
    [
        session(snapshot([1.0])),
        session(snapshot([1.0, 0.0], singular_values=[0.0]), snapshot([None] * 2, step=1)),
        session(snapshot([1e9] * 30 + [None] * 170, range_fault=RangeFault(30, "overflow"))),
    ],
    ids=["one layer", "dead, then diverged", "deep and huge"],
)
def test_awkward_sessions_are_drawn_without_a_warning(export, made):
    assert "Expansion by layer" in texts(export(made, "all.svg"))


def test_a_sweep_as_tables_and_figures(export, tmp_path):
    folder = sweep_folder(tmp_path / "sweep", skip=[1])
    first, second, *_ = table = rows(export(folder, "runs.csv"))
    assert len(table) == 24
    assert (first["sigma_w2"], first["seed"], first["chi"], first["phase"]) == (
        "1.0",
        "0",
        "0.495",
        "ordered",
    )
    assert (second["status"], second["chi"]) == ("waiting", "")
    assert len(rows(export(folder, "curves.csv", "--table=curves"))) == 23 * 3
    assert {"Phase diagram", "χ = 1, theory", "Accuracy by epoch"} <= texts(export(folder, "s.svg"))
    assert "one network" in export(folder, "w.npz", status=2)


def test_exported_weights_start_a_run_where_this_one_ended(export, tmp_path):
    trained = run(tmp_path / "trained.json")
    weights = export(tmp_path / "trained.json", "weights.npz")
    again = run(tmp_path / "again.json", weights=weights, epochs=0)
    assert again.snapshots[0].chi == trained.snapshots[-1].chi != trained.snapshots[0].chi

    with np.load(export(replace(trained, snapshots=trained.snapshots[:1]), "start.npz")) as start:
        assert "head.weight" in start
    assert (
        run(tmp_path / "start.json", weights=tmp_path / "start.npz", epochs=0).snapshots[0].chi
        == trained.snapshots[0].chi
    )
    assert "no checkpoint" in export(trained, "gone.npz", status=2)
    assert "own model" in export(session(snapshot([1.0])), "own.npz", status=2)


def test_a_keras_file_holds_a_model(export, tmp_path):
    run(tmp_path / "trained.json")
    with zipfile.ZipFile(export(tmp_path / "trained.json", "net.keras")) as archive:
        assert {"config.json", "model.weights.h5"} <= set(archive.namelist())


def test_nothing_is_overwritten_unasked_or_by_a_failure(export, tmp_path):
    mine = tmp_path / "mine.csv"
    mine.write_text("mine")
    assert "--overwrite" in export(stack(), "mine.csv", status=2)
    export(stack(), "mine.csv", "--overwrite", "--table=fan", status=2)
    assert mine.read_text() == "mine"
    assert rows(export(stack(), "mine.csv", "--overwrite"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.csv", "run.json"]


def test_bad_requests_name_the_remedy(export, monkeypatch):
    assert ".csv, .svg" in export(stack(), "run.txt", status=2)
    assert "Cannot write" in export(stack(), "absent/run.csv", status=2)
    assert "belong to runs" in export(stack(), "run.json.checkpoint.npz", "--overwrite", status=2)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "pip install matplotlib" in export(stack(), "run.png", status=2)


def test_a_pdf_embeds_real_fonts(export):
    document = export(stack(), "chi.pdf", "--plot=chi").read_bytes()
    assert document.startswith(b"%PDF")
    assert b"/FontFile2" in document and b"/Type3" not in document
