import numpy as np
import pytest
from PIL import Image

from critlab.data import fingerprint
from tests.data.helpers import assert_same, images, load, refusal, write_npz

CLASSES = np.array(["car", "ship", "train"])


def write_images(folder, x, y):
    for number, (pixels, name) in enumerate(zip(x, CLASSES[y], strict=True)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name / f"{number:02}.PNG")
    order = np.argsort(y, kind="stable")
    return x[order], CLASSES[y[order]]


def pair(folder, first, second):
    """The inputs of two classes of one image each."""
    for name, image in (("a", first), ("b", second)):
        (folder / name).mkdir(exist_ok=True)
        image.save(folder / name / "0.png", exif=image.getexif())
    return folder


def inputs(data):
    y = np.r_[data.y_train, data.y_test]
    return np.r_[data.x_train, data.x_test][np.argsort(y)]


@pytest.mark.parametrize("shape", [(6, 9), (6, 9, 3)])
@pytest.mark.parametrize("grid", [None, 4])
def test_a_folder_for_each_class(tmp_path, shape, grid):
    x, y = write_images(tmp_path / "set", *images(shape, counts=(30,)).values())
    for stray in ("car/._00.png", "car/Thumbs.db", "README.txt"):
        (tmp_path / "set" / stray).write_text("no image")
    data = load(tmp_path / "set", grid=grid)
    expected = load(write_npz(tmp_path, x_train=x, y_train=y), grid=grid)
    assert (data.classes, data.scaling.scale) == (tuple(CLASSES), 255)
    np.testing.assert_allclose(data.x_train, expected.x_train, rtol=1e-6)
    np.testing.assert_array_equal(data.y_train, expected.y_train)


@pytest.mark.parametrize("name", ["test", "val"])
def test_a_folder_for_each_part(tmp_path, name):
    x, y, x_test, y_test = images().values()
    x, y = write_images(tmp_path / "train", x, y)
    x_test, y_test = write_images(tmp_path / name, x_test, y_test)
    data, before = load(tmp_path), fingerprint(tmp_path)
    arrays = {"x_train": x, "y_train": y, "x_test": x_test, "y_test": y_test}
    assert_same(data, load(write_npz(tmp_path, **arrays)))
    assert fingerprint(tmp_path) == before
    (tmp_path / name / "car" / "00.PNG").rename(tmp_path / name / "ship" / "00.PNG")
    assert fingerprint(tmp_path) != before
    assert load(tmp_path).checksum != data.checksum


def test_different_sizes_need_a_grid(tmp_path):
    pair(tmp_path, Image.new("L", (4, 4), 51), Image.new("RGB", (7, 5), (255, 0, 102)))
    assert "Give --grid" in refusal(tmp_path)
    np.testing.assert_allclose(inputs(load(tmp_path, grid=2))[:, 1, 1], [[0.2] * 3, [1, 0, 0.4]])


def test_images_are_upright_and_lie_on_white(tmp_path):
    turned = Image.fromarray(np.array([[0, 255]], np.uint8))
    turned.getexif()[0x0112] = 6
    drawing = Image.fromarray(np.array([[[0, 0]], [[0, 255]]], np.uint8))
    assert inputs(load(pair(tmp_path, turned, drawing)))[:, :, 0, 0].tolist() == [[0, 1], [1, 0]]


def test_sixteen_bits_are_kept(tmp_path):
    deep = Image.fromarray(np.full((2, 2), 40_000, np.uint16))
    assert (inputs(load(pair(tmp_path, deep, deep))) == 40_000).all()
    assert "bits a pixel" in refusal(pair(tmp_path, deep, Image.new("L", (2, 2))))


def test_a_damaged_image_is_named(tmp_path):
    write_images(tmp_path, *images(counts=(6,)).values())
    path = tmp_path / "ship" / "01.PNG"
    path.write_bytes(path.read_bytes()[:60])
    assert f"{path}: it is damaged" in refusal(tmp_path)
