import pickle

import numpy as np
import pytest

from tests.data.helpers import assert_same, images, load, refusal, write_npz


@pytest.mark.parametrize(
    ("given", "shape"),
    [((7,), (1, 1, 7)), ((4, 6), (4, 6, 1)), ((4, 6, 3), (4, 6, 3))],
)
@pytest.mark.parametrize(("dtype", "divisor"), [("u1", 255), ("f2", 1), (">f8", 1), ("i8", 1)])
def test_shapes_and_types(tmp_path, given, shape, dtype, divisor):
    arrays = images(given)
    cast = {key: np.asfortranarray(arrays[key], dtype) for key in ("x_train", "x_test")}
    data = load(write_npz(tmp_path, **arrays | cast))
    expected = np.float32(arrays["x_train"] / divisor).reshape(30, *shape)
    np.testing.assert_array_equal(data.x_train, expected, strict=True)
    assert data.x_train.flags.c_contiguous


def test_keys_in_any_case_among_others(tmp_path):
    arrays = images()
    upper = {key.capitalize(): value for key, value in arrays.items()}
    other = write_npz(tmp_path, "other.npz", about=np.array({"a": 1}), **upper)
    assert_same(load(other), load(write_npz(tmp_path, **arrays)))


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (np.array([1, 2, 3]), ("1", "2", "3")),
        (np.array([-1.0, 2.0, 10.0]), ("-1", "2", "10")),
        (np.array([[2], [9], [2**62 + 1]]), ("2", "9", str(2**62 + 1))),
        (np.array(["ant", "Bee", "cat"]), ("ant", "Bee", "cat")),
        (np.array([b"2", b"10", b"other"]), ("2", "10", "other")),
        (np.array(["1.1", "1.10", "1.2"]), ("1.1", "1.10", "1.2")),
        (np.array([1.00000001, 1.00000002, 2.5]), ("1.00000001", "1.00000002", "2.5")),
        (np.eye(3), ("0", "1", "2")),
    ],
)
def test_labels(tmp_path, labels, classes):
    arrays = images()
    named = {key: labels[arrays[key]] for key in ("y_train", "y_test")}
    data = load(write_npz(tmp_path, **arrays | named))
    assert data.classes == classes
    np.testing.assert_array_equal(data.y_test, arrays["y_test"].astype(np.int32), strict=True)


@pytest.mark.parametrize(
    "keys",
    [
        ("X_train", "Y_train", "x_val", "y_val"),
        ("train_x", "train_y", "valid_x", "valid_y"),
        ("train_images", "train_labels", "test_images", "test_labels"),
        ("X", "y"),
        ("images", "labels"),
    ],
)
def test_other_usual_keys(tmp_path, keys):
    arrays = dict([*images().items()][: len(keys)])
    other = write_npz(tmp_path, "other.npz", **dict(zip(keys, arrays.values(), strict=True)))
    assert_same(load(other), load(write_npz(tmp_path, **arrays)))


def test_medmnist_is_tested_on_its_test_part(tmp_path):
    x, y, x_test, y_test = images().values()
    parts = {"train": (x, y), "val": (x[:5], y[:5]), "test": (x_test, y_test)}
    arrays = {f"{part}_images": x for part, (x, _) in parts.items()}
    arrays |= {f"{part}_labels": y[:, None] for part, (_, y) in parts.items()}
    data = load(write_npz(tmp_path, "med.npz", **arrays))
    assert_same(data, load(write_npz(tmp_path, **images())))
    assert data.notes == ("It is tested on test_images; val_images is unused.",)


@pytest.mark.parametrize("shape", [(16, 24, 3), (40, 32, 1), (16, 16, 4), (8, 8, 2), (16, 16, 13)])
def test_channels_may_come_first(tmp_path, shape):
    arrays = images(shape)
    first = {key: arrays[key].transpose(0, 3, 1, 2) for key in ("x_train", "x_test")}
    data = load(write_npz(tmp_path, "first.npz", **arrays | first))
    assert_same(data, load(write_npz(tmp_path, **arrays)))
    assert data.shape == shape
    assert "(N, C, H, W)" in data.notes[0]


@pytest.mark.parametrize("key", ["x_train", "x_test"])
@pytest.mark.parametrize("convert", [np.float32, np.int64, lambda x: x / 255])
def test_parts_of_different_types_are_scaled_alike(tmp_path, key, convert):
    arrays = images()
    mixed = write_npz(tmp_path, "mixed.npz", **arrays | {key: convert(arrays[key])})
    data, same = (load(path, standardize=True) for path in (mixed, write_npz(tmp_path, **arrays)))
    np.testing.assert_allclose(data.x_train, same.x_train, atol=1e-5)
    np.testing.assert_allclose(data.x_test, same.x_test, atol=1e-5)


@pytest.mark.parametrize("classes", [np.arange(100), np.arange(100) * 37 + 1_000])
def test_many_classes_are_no_measurements(tmp_path, classes):
    data = load(write_npz(tmp_path, X=np.ones((300, 2)), y=np.tile(classes, 3)))
    assert len(data.classes) == 100


def with_value(value):
    x = np.zeros((30, 6, 6))
    x[17, 2, 3] = value
    return x


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x_train": with_value(np.nan)}, "x_train has NaN in sample 17"),
        ({"x_train": with_value(-1e300)}, "infinite in float32 in sample 17"),
        ({"y_train": np.arange(30) * 9 + 25}, "not classes"),
        ({"x_train": np.zeros((30, 5, 6))}, "5×6 pixels, but test samples 6×6"),
        ({"x_train": np.zeros((30, 6, 6), complex)}, "complex"),
        ({"x_train": np.zeros((0, 6, 6))}, "empty"),
        ({"y_train": np.arange(29)}, "y_train has 29 labels"),
        ({"y_train": np.array(["a", None] * 15)}, "never unpickles"),
        ({"y_train": np.array([0, np.nan] * 15)}, "nan for sample 1"),
        ({"y_train": np.linspace(0, 1, 30)}, "not classes"),
        ({"y_train": np.ones((30, 3))}, "one-hot"),
        ({"y_train": np.ones(30), "y_test": np.ones(12)}, "two classes"),
        ({"y_test": np.full(12, 2**31, "u4").view("U1")}, "damaged text"),
        ({"y_test": None}, "no y_test"),
    ],
)
def test_errors_name_the_file_and_the_cause(tmp_path, change, cause):
    arrays = {key: value for key, value in (images() | change).items() if value is not None}
    message = refusal(write_npz(tmp_path, **arrays))
    assert "set.npz" in message
    assert cause in message


def test_other_things_in_its_place(tmp_path):
    path = write_npz(tmp_path, **images())
    whole = path.read_bytes()
    for content, cause in [
        (whole[:-30], "cut off"),
        (whole[:400] + b"xx" + whole[402:], "damaged"),
        (b"<html>", "HTML"),
        (pickle.dumps(images()), "pickle"),
        (b"\x93NUMPY\x01\0", "single NumPy array"),
    ]:
        path.write_bytes(content)
        assert cause in refusal(path)
