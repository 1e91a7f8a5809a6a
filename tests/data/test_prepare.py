import numpy as np
import pytest

from tests.data.helpers import assert_same, images, load, refusal, write_npz


@pytest.mark.parametrize("grid", [1, 2, 3, 5, 6, 13])
@pytest.mark.parametrize("shape", [(6, 6, 1), (4, 9, 3)])
def test_grid_takes_the_mean_of_each_area(tmp_path, shape, grid):
    arrays = images(shape)
    fine = arrays["x_test"].repeat(grid, 1).repeat(grid, 2) / 255
    expected = fine.reshape(12, grid, shape[0], grid, shape[1], -1).mean((2, 4))
    data = load(write_npz(tmp_path, **arrays), grid=grid)
    np.testing.assert_allclose(data.x_test, expected, rtol=1e-6)


def test_images_are_standardised_by_the_training_sets_one_mean_and_deviation(tmp_path):
    arrays = images((4, 4, 3))
    data = load(write_npz(tmp_path, **arrays), standardize=True, n_train=20)
    train = arrays["x_train"][:20]
    expected = (arrays["x_test"] - train.mean()) / train.std()
    np.testing.assert_allclose(data.x_test, expected, atol=1e-6)


def test_tables_are_standardised_by_column(tmp_path):
    x = np.random.default_rng(0).standard_normal((50, 4)) * [1e-20, 1, 1e30, 0] + [0, 1e3, 0, 0.1]
    data = load(write_npz(tmp_path, x_train=x, y_train=np.arange(50) % 2), standardize=True)
    np.testing.assert_allclose(data.x_train.mean(0).ravel(), 0, atol=1e-6)
    np.testing.assert_allclose(data.x_train.std(0).ravel(), [1, 1, 1, 0], atol=1e-6)


def numbered(sizes):
    """Sorted by label, with each sample's number as its one feature."""
    y = np.repeat(np.arange(len(sizes)), sizes)
    return np.arange(len(y))[:, None], y


def test_a_file_with_no_test_part_is_split_evenly_whatever_the_seed(tmp_path):
    x, y = numbered([1_500, 1_000, 499, 1])
    path = write_npz(tmp_path, x_train=x, y_train=y)
    data = load(path)
    assert sorted([*data.x_train.flat, *data.x_test.flat]) == list(range(3_000))
    np.testing.assert_array_equal(y[data.x_test.ravel().astype(int)], data.y_test)
    np.testing.assert_allclose(np.bincount(data.y_test), [300, 200, 100], atol=1)
    np.testing.assert_allclose(np.bincount(data.y_test[:60]), [30, 20, 10], atol=1)
    assert "600 of its 3,000" in data.notes[0]
    assert_same(data, load(path, seed=5))
    few = load(path, n_train=4)
    assert set(few.y_train) == {0, 1, 2, 3}
    np.testing.assert_array_equal(few.x_test, data.x_test)


def test_parts_sorted_by_label_are_mixed_and_others_keep_their_order(tmp_path):
    x, y = numbered([100] * 4)
    data = load(write_npz(tmp_path, x_train=x, y_train=y, x_test=x, y_test=y), n_train=8)
    assert [*np.bincount(data.y_train), *np.bincount(data.y_test[:8])] == [2] * 8
    y = np.random.default_rng(0).permutation(y)
    data = load(write_npz(tmp_path, x_train=x, y_train=y, x_test=x, y_test=y), n_train=8, n_test=5)
    assert [*data.x_train.flat, *data.x_test.flat] == [*range(8), *range(5)]


def test_pooled_split(tmp_path):
    x, y = numbered([25, 25])
    path = write_npz(tmp_path, x_train=x[:40], y_train=y[:40], x_test=x[40:], y_test=y[40:])
    data = load(path, split="pooled", n_train=20)
    assert [*data.x_train.flat, *data.x_test.flat] == [
        *np.random.default_rng(0).permutation(50)[:30]
    ]


def test_a_class_that_only_the_test_part_has_is_kept_and_noted(tmp_path):
    data = load(write_npz(tmp_path, **images() | {"y_test": np.arange(12) % 4}))
    assert data.classes == ("0", "1", "2", "3")
    assert "'3'" in data.notes[0]


def test_requests_that_the_data_cannot_meet(tmp_path):
    path = write_npz(tmp_path, **images())
    assert "has 30 training samples" in refusal(path, n_train=31)
    assert "has 12 test samples" in refusal(path, n_test=13)
    assert "has 42 samples" in refusal(path, n_train=42, split="pooled")
    assert "is a table" in refusal(write_npz(tmp_path, **images((5,))), grid=4)
    many = write_npz(tmp_path, **images((2, 1, 300), counts=(5_000,)))
    assert "GB of memory" in refusal(many, grid=1_024)
