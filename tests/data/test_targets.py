"""The data of a regression."""

import numpy as np
import pytest

from tests.data.helpers import load, refusal, write_npz

X = np.arange(60.0)[:, None] / 8
PRICES = 1e9 + np.arange(60.0) ** 2 / 4  # float32 would merge many of them


def in_file_units(data):
    y = np.concatenate([data.y_train, data.y_test])
    order = np.argsort(np.concatenate([data.x_train, data.x_test])[:, 0, 0, 0])
    return (y * data.target_scaling.scale + data.target_scaling.offset)[order]


def write_table(folder, header, rows):
    (folder / "t.csv").write_text("\n".join([header, *rows]) + "\n")
    return folder / "t.csv"


@pytest.mark.parametrize("y", [PRICES, np.column_stack([PRICES, -X, np.full(60, 0.1)])])
def test_targets_are_standardised_by_the_training_set(tmp_path, y):
    data = load(write_npz(tmp_path, x=X, y=y), loss="squared")
    assert (data.classes, data.y_train.dtype) == ((), np.float32)
    assert data.y_test.shape == (12, y.size // 60) == (12, data.outputs)
    np.testing.assert_allclose(data.y_train.mean(0), 0, atol=1e-6)
    np.testing.assert_allclose(data.y_train.std(0), [1, 1, 0][: data.outputs], atol=1e-6)
    np.testing.assert_allclose(in_file_units(data), y.reshape(60, -1), rtol=0, atol=1e-3)
    assert abs(data.y_test[:, 0].mean()) < 0.2  # though the file is sorted


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("size,price", "{x},{y}", {"label": "price"}),
        ("target,size", "{y},{x}", {}),
        ("x,y", "{x},{y}", {}),
        ("size;class;target", "{x};a;{y}", {}),
        ("size,price", '{x},"${y:,.2f}"', {"label": 2}),
    ],
)
def test_a_tables_target_keeps_its_digits(tmp_path, header, row, options):
    rows = [row.format(x=x, y=y) for x, y in zip(X[:, 0], PRICES, strict=True)]
    data = load(write_table(tmp_path, header, rows), loss="squared", **options)
    np.testing.assert_allclose(in_file_units(data)[:, 0], PRICES, rtol=0, atol=1e-3)


def test_rows_with_no_target_are_left_out(tmp_path):
    rows = [f"{x / 8},{'NA' if x % 10 == 3 else x}" for x in range(60)]
    data = load(write_table(tmp_path, "size,target", rows), loss="squared")
    assert len(data.y_train) + len(data.y_test) == 54


@pytest.mark.parametrize(
    ("header", "cell", "message"),
    [
        ("size,price", "{}", "no column is named as the target. Give --label"),
        ("size,target", "{} kg", "line 2: column 'target' holds '0 kg', which is no number"),
        ("size,target", "7", "is 7 for every training sample"),
        ("size,target", "{}e300", "too large for float32"),
    ],
)
def test_a_table_without_a_sound_target(tmp_path, header, cell, message):
    rows = [f"{x / 8},{x / 4},{cell.format(x)}" for x in range(60)]
    assert message in refusal(write_table(tmp_path, "a," + header, rows), loss="squared")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"y": np.array(["a", "b"] * 30)}, "are classes"),
        ({"y": np.where(X == 1, np.nan, X) * [1, 2]}, "nan for sample 8"),
        ({"y": np.ones((60, 2, 2))}, "one row of numbers"),
        ({"y": X, "x_test": X, "y_test": X * [1, 2]}, "but test samples 2"),
        ({"y": X, "x_test": X, "y_test": X * 1e30}, "Remove the outlier"),
    ],
)
def test_an_archive_without_a_sound_target(tmp_path, arrays, message):
    assert message in refusal(write_npz(tmp_path, x=X, **arrays), loss="squared")


@pytest.mark.parametrize("y", [PRICES, X * [1, 2]])
def test_targets_that_are_refused_as_classes_name_the_flag(tmp_path, y):
    assert "--loss squared" in refusal(write_npz(tmp_path, x=X, y=y))


def test_a_count_that_passes_for_classes_gets_a_note(tmp_path):
    rows = [f"{x / 8},{x % 15}" for x in range(60)]
    assert "--loss squared" in load(write_table(tmp_path, "size,target", rows)).notes[1]


def test_of_the_named_sets_only_noise_has_a_target():
    assert load("noise", loss="squared", n_test=5).y_test.shape == (5, 1)
    assert "are classes" in refusal("mnist", loss="squared")
