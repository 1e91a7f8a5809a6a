import gzip
import struct

import numpy as np
import pytest

from tests.data.helpers import IDX_NAMES, idx_bytes, images, load, refusal, write_idx


@pytest.mark.parametrize(
    "form",
    [
        "{part}-{role}-idx{axes}-ubyte.gz",
        "{part}-{role}-idx{axes}-ubyte",
        "{part}-{role}.idx{axes}-ubyte",
        "{part}_{role}_IDX{axes}_UBYTE.GZ",
        "emnist-digits-{word}-{role}-idx{axes}-ubyte.gz",
        "MNIST/raw/{part}-{role}-idx{axes}-ubyte",
        "{part}-{role}-idx{axes}-ubyte/{part}-{role}-idx{axes}-ubyte",
    ],
)
def test_usual_spellings(tmp_path, form):
    names = [
        form.format(part=part, word=word, role=role, axes=axes)
        for part, word in (("train", "train"), ("t10k", "test"))
        for role, axes in (("images", 3), ("labels", 1))
    ]
    arrays = images((5, 7))
    data = load(write_idx(tmp_path, arrays, names))
    np.testing.assert_array_equal(data.x_test[..., 0], np.float32(arrays["x_test"] / 255))
    np.testing.assert_array_equal(data.y_train, arrays["y_train"])


def test_content_and_not_the_name_decides_on_gzip_and_type(tmp_path):
    arrays = images(counts=(30,))
    floats = np.arange(30 * 4, dtype=">f4").reshape(30, 2, 2)
    (write_idx(tmp_path, arrays) / IDX_NAMES[0]).write_bytes(idx_bytes(floats, code=0x0D))
    data = load(tmp_path)
    assert sorted([*data.x_train.flat, *data.x_test.flat]) == list(range(120))


WHOLE = idx_bytes(images()["x_train"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\n<!DOCTYPE html><html>404</html>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"Not Found", "no IDX file"),
        (WHOLE[:-1], "cut off"),
        (WHOLE[:9], "cut off"),
        (gzip.compress(WHOLE)[:-4], "cut off"),
        (WHOLE + b"\0", "holds more"),
        (idx_bytes(images()["x_train"][:29]), "29 samples"),
        (idx_bytes(images()["y_train"]), "shape (30,)"),
        (struct.pack(">4I", 0x803, 2**32 - 1, 2**31, 28), "GB of memory"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_the_file_and_the_cause(tmp_path, content, cause):
    (write_idx(tmp_path, images()) / IDX_NAMES[0]).write_bytes(content)
    message = refusal(tmp_path)
    assert IDX_NAMES[0] in message
    assert cause in message.replace(str(tmp_path), "")


def test_errors_about_the_folder(tmp_path):
    assert "Did you mean" in refusal(tmp_path / "cifar-10")
    (tmp_path / "train.csv").touch()
    assert "To use train.csv" in refusal(tmp_path)
    write_idx(tmp_path / "a", images(), IDX_NAMES[:3])
    assert "t10k-labels-idx1-ubyte" in refusal(tmp_path)
    assert "Give the folder" in refusal(tmp_path / "a" / IDX_NAMES[0])
    write_idx(tmp_path / "b", images())
    assert "several data sets" in refusal(tmp_path)
