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
        (np.eye(3), ("0", "1", "2")),
    ],
)
def test_labels(tmp_path, labels, classes):
    arrays = images()
    named = {key: labels[arrays[key]] for key in ("y_train", "y_test")}
    data = load(write_npz(tmp_path, **arrays | named))
    assert data.classes == classes
    np.testing.assert_array_equal(data.y_test, arrays["y_test"].astype(np.int32), strict=True)


def with_value(value):
    x = np.zeros((30, 6, 6))
    x[17, 2, 3] = value
    return x


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x_train": with_value(np.nan)}, "x_train has NaN in sample 17"),
        ({"x_train": with_value(-1e300)}, "infinite in float32 in sample 17"),
        ({"x_train": np.zeros((30, 3, 6, 6))}, "channels first"),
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
