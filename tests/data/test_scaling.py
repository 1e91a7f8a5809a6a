"""What an export needs to turn a user's values into the network's inputs."""

import numpy as np
import pytest

from tests.data.helpers import images, load, write_npz


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    ("shape", "dtype", "each"), [((4, 4, 3), "u1", ()), ((5,), "u1", ()), ((5,), "f8", (5,))]
)
def test_scaling_turns_the_files_values_into_the_inputs(tmp_path, shape, dtype, each, standardize):
    arrays = images(shape)
    arrays |= {key: arrays[key].astype(dtype) for key in ("x_train", "x_test")}
    data = load(write_npz(tmp_path, **arrays), standardize=standardize)
    offset, scale = data.scaling.offset, data.scaling.scale
    assert offset.shape == scale.shape == (each if standardize else ())
    expected = (arrays["x_test"] - offset) / scale
    np.testing.assert_allclose(data.x_test.reshape(expected.shape), expected, atol=1e-6)


def test_the_shipped_images_are_scaled_as_bytes():
    plain, standard = (load("fashion", n_train=99, standardize=flag) for flag in (False, True))
    assert (plain.scaling.offset, plain.scaling.scale) == (0, 255)
    expected = (255 * plain.x_test - standard.scaling.offset) / standard.scaling.scale
    np.testing.assert_allclose(standard.x_test, expected, atol=1e-5)


def test_a_table_names_its_inputs_and_what_fills_their_gaps(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("a,label,b\n" + "".join(f"{i / 2},{i % 2},{i * i}\n" for i in range(20)))
    data = load(path, standardize=True)
    assert data.features == ("a", "b")
    np.testing.assert_allclose(data.fill, load(path).x_train.mean((0, 1, 2)), rtol=1e-6)
