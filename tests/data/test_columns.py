"""The label, the columns left out, words and gaps."""

import argparse
import shlex

import numpy as np
import pytest

from critlab.cli.flags import add_run_options, option_sources
from critlab.config.file import toml_options
from critlab.config.resolve import command_line, make_config
from critlab.errors import InputError
from tests.data.helpers import assert_same, images, load, refusal, write_npz

BIRDS = {
    "id": range(40),
    "species": ["auk", "tern"] * 20,
    "island": ["Dream", "Biscoe", "biscoe ", "Torgersen", "Dream"] * 8,
    "Bill Length": np.arange(40) / 4,
    "sex": ["f", "f", "m", "m"] * 10,
}


@pytest.fixture
def saved(tmp_path):
    def save(columns, header=True):
        rows = [*zip(*columns.values(), strict=True)]
        lines = (",".join(map(str, row)) for row in ([columns, *rows] if header else rows))
        (tmp_path / "table.csv").write_text("\n".join(lines))
        return tmp_path / "table.csv"

    return save


def with_gaps(values, gaps):
    return [gaps.get(index, value) for index, value in enumerate(values)]


def test_words_become_one_hot_and_every_choice_is_stated(saved, tmp_path):
    data = load(saved(BIRDS))
    islands = ("island=Biscoe", "island=Dream", "island=Torgersen")
    assert data.features == (*islands, "Bill Length", "sex=f", "sex=m")
    x = np.c_[np.eye(3)[[1, 0, 0, 2, 1] * 8], BIRDS["Bill Length"], np.eye(2)[[0, 0, 1, 1] * 10]]
    assert_same(data, load(write_npz(tmp_path, x_train=x, y_train=BIRDS["species"])))
    assert data.notes[:3] == (
        "The label is column 'species', with 2 classes; --label picks another.",
        "Not used as features: column 'id'.",
        "One-hot, with an input for each word: column 'island', column 'sex'.",
    )


@pytest.mark.parametrize("header", [False, True])
def test_a_table_of_nothing_but_words(saved, header):
    data = load(saved({key: BIRDS[key] for key in ("island", "sex")}, header), label=2)
    assert (data.shape, data.classes) == ((1, 1, 3), ("f", "m"))
    assert len(data.x_train) + len(data.x_test) == 40
    assert data.notes[1] == "No column is left out."


def test_a_few_numbers_among_words_are_words(saved):
    data = load(saved({"doors": ["4", "2", "5more", "None"] * 10, "class": BIRDS["sex"]}))
    assert data.features == ("doors=2", "doors=4", "doors=5more", "doors=None")


def test_names_are_left_out_even_if_some_repeat(saved):
    data = load(saved(BIRDS | {"who": [f"bird {min(i, 35)}" for i in range(40)]}))
    assert data.notes[1] == "Not used as features: column 'id', column 'who'."


def test_too_many_words(saved):
    table = {"town": [f"t{i % 1_001}" for i in range(3_000)], "label": [0, 1] * 1_500}
    assert "one of 1,001 different words. --drop" in refusal(saved(table))


@pytest.mark.parametrize("gap", ["", "?", "NA", "nan", "n/a", "#DIV/0!"])
def test_gaps_are_filled_from_the_training_set_alone(saved, gap):
    gaps = dict.fromkeys(range(0, 40, 3), gap)
    length, sex = np.arange(40) ** 2 / 8, np.array(BIRDS["sex"])
    table = {"row's own": np.arange(40) / 2, "length": with_gaps(length, gaps)}
    data = load(saved(table | {"sex": with_gaps(sex, gaps), "label": BIRDS["species"]}))
    train, test = ((2 * x[:, 0, 0, 0]).astype(int) for x in (data.x_train, data.x_test))
    known = train[train % 3 > 0]
    whole = np.c_[length, sex == "f", sex == "m"]
    whole[::3] = whole[known].mean(0)
    assert 0 in test % 3
    np.testing.assert_allclose(data.fill[1:], whole[0], rtol=1e-6)
    np.testing.assert_allclose(data.x_train[:, 0, 0, 1:], whole[train], rtol=1e-6)
    np.testing.assert_allclose(data.x_test[:, 0, 0, 1:], whole[test], rtol=1e-6)
    assert "mean: 28, in column 'length', column 'sex'." in data.notes[3]


@pytest.mark.parametrize(("classes", "gap"), [("pq", ""), ("pq", "?"), ("01", "NA"), ("01", "-")])
def test_rows_with_no_label_are_left_out_and_counted(saved, classes, gap):
    data = load(saved({"a": np.arange(20) / 2, "label": with_gaps(classes * 10, {0: gap, 7: gap})}))
    assert data.classes == tuple(classes)
    assert {*(np.arange(20) / 2)} - {*data.x_train.flat, *data.x_test.flat} == {0, 3.5}
    assert "Rows left out for having no label: 2." in data.notes


def test_na_is_a_class_unless_the_table_has_gaps(saved):
    table = {"a": np.arange(40) / 4, "where": ["None", "EU", "NA", "AF"] * 10}
    assert load(saved(table)).classes == ("AF", "EU", "NA", "None")
    table["a"] = with_gaps(table["a"], {5: "NA"})
    assert load(saved(table)).classes == ("AF", "EU", "None")


@pytest.mark.parametrize(("name", "options"), [("label", {}), ("y", {}), ("k", {"label": "k"})])
@pytest.mark.parametrize(
    "classes",
    [
        ("1.1", "1.10", "1.2", "1.20"),
        ("100000001", "100000002", "100000003", "100000050"),
        tuple(str(10**20 + i) for i in range(4)),
    ],
)
def test_no_rounding_merges_labels(saved, name, options, classes):
    data = load(saved({"a": np.arange(40) / 4, name: classes * 10}), **options)
    assert data.classes == classes


def test_an_age_is_no_rival_to_numbered_classes(saved):
    table = {"age": np.arange(90) // 3 + 30, "nodes": np.arange(90) % 7, "k": [1, 2, 2] * 30}
    assert load(saved(table, header=False)).classes == ("1", "2")


@pytest.mark.parametrize(
    "options",
    [
        {"label": "sex", "drop": "species,island"},
        {"label": 5, "drop": [2, "3"]},
        {"label": " SEX", "drop": ("island, 2", "id")},
    ],
)
def test_label_and_drop_by_name_or_number(saved, options):
    data = load(saved(BIRDS), **options)
    assert (data.classes, data.features) == (("f", "m"), ("Bill Length",))
    assert data.notes[1] == "Not used as features: column 'id', column 'species', column 'island'."


def test_a_dropped_column_may_hold_anything(saved):
    path = saved(BIRDS | {"Bill Length": [f"{i} mm" for i in range(40)]})
    assert "--drop" in refusal(path)
    assert load(path, drop="bill_length").shape == (1, 1, 5)


def test_columns_that_are_not_there(saved, tmp_path):
    path = saved(BIRDS)
    assert "Did you mean island?" in refusal(path, drop="iland")
    assert "a number from 1 to 5" in refusal(path, label=0)
    assert "a number from 1 to 5" in refusal(path, label=6)
    assert "the same column" in refusal(path, label="sex", drop=5)
    assert "2 columns named 'SEX'" in refusal(saved(BIRDS | {"Sex": BIRDS["sex"]}), label="SEX")
    for data in ("noise", "fashion", tmp_path, write_npz(tmp_path, **images())):
        assert "--label picks columns of a CSV table" in refusal(data, label=1)
    for wrong in ({"label": True}, {"label": ["a"]}, {"drop": 1.5}, {"drop": ","}):
        with pytest.raises(InputError, match=r"must be .*column"):
            make_config(wrong)


def test_flags_toml_and_the_command_line_agree(tmp_path):
    def from_flags(line):
        parser = argparse.ArgumentParser()
        add_run_options(parser)
        return make_config(*option_sources(parser.parse_args(shlex.split(line)[1:])))

    config = from_flags("critlab --data /t.csv --label 5 --drop 'Bill Length' --drop 2,id")
    assert (config.label, config.drop) == ("5", "Bill Length,2,id")
    assert from_flags(command_line(config)) == config
    toml = tmp_path / "run.toml"
    toml.write_text("data = '/t.csv'\nlabel = 5\ndrop = ['Bill Length', 2, 'id']")
    assert make_config(toml_options(toml)) == config
