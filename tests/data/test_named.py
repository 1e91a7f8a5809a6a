import dataclasses
import os
import pickle
import socket
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from critlab.data import named
from tests.data.helpers import (
    BATCHES,
    IDX_NAMES,
    assert_same,
    cifar_archive,
    cifar_batches,
    images,
    load,
    python2_pickle,
    refusal,
    write_idx,
    write_npz,
)

WHOLE = {"preset": "lenet"}  # the stack preset would cut 25,000 samples


@pytest.fixture
def keras():
    return Path(os.environ["KERAS_HOME"]) / "datasets"


@pytest.fixture
def mnist(tmp_path, mirror):
    path = write_npz(tmp_path, "mnist.npz", **images())
    mirror.publish("mnist", {"mnist.npz": path.read_bytes()})
    return path


def assert_is_cifar(data):
    planes, labels = cifar_batches()
    assert (len(data.x_train), len(data.x_test), data.classes[9]) == (20, 4, "truck")
    assert data.x_train[5, 3, 7, 2] == np.float32(planes[1, 1, 2, 3, 7] / 255)
    np.testing.assert_array_equal(data.y_train, labels[:5].ravel())
    np.testing.assert_array_equal(data.y_test, labels[5])


def test_downloads_once_and_tells_its_progress(mirror, mnist, capsys):
    told = []
    assert_same(load("mnist", told.append, **WHOLE), load(mnist))
    assert told[0] == "Downloading mnist.npz"
    assert "100%" in told[-1]
    assert_same(load("mnist", **WHOLE), load(mnist))
    assert mirror.requests == ["mnist.npz"]
    assert capsys.readouterr() == ("", "")


def test_runs_that_start_together_share_one_download(mirror, mnist):
    with ThreadPoolExecutor(3) as pool:
        assert [*pool.map(lambda _: len(load("mnist", **WHOLE).x_test), range(3))] == [12] * 3
    assert mirror.requests == ["mnist.npz"]


def test_a_second_try_fetches_only_the_missing_files(mirror, tmp_path):
    write_idx(tmp_path, images())
    files = {name: (tmp_path / name).read_bytes() for name in IDX_NAMES}
    mirror.publish("fashion", files)
    del mirror.files[IDX_NAMES[2]]
    assert "answered 404" in refusal("fashion", **WHOLE)
    mirror.files, mirror.requests = files, []
    data = load("fashion", **WHOLE)
    assert_same(data, load(tmp_path))
    assert (mirror.requests, data.notes) == (list(IDX_NAMES[2:]), ())


def test_downloads_cifar(mirror):
    (name,) = named.CATALOGUE["cifar10"].checksums
    mirror.publish("cifar10", {name: cifar_archive("py")})
    assert_is_cifar(load("cifar10"))


def test_cifars_binary_edition_needs_no_download(mirror):
    named.own_folder("cifar10").mkdir()
    (named.own_folder("cifar10") / "cifar-10-binary.tar.gz").write_bytes(cifar_archive())
    assert_is_cifar(load("cifar10"))
    assert not mirror.requests


def test_a_wrong_download_leaves_nothing(mirror, mnist):
    mirror.files["mnist.npz"] = b"<html>Sign in to this network</html>"
    assert "wrong checksum" in refusal("mnist", **WHOLE)
    assert [path.name for path in named.own_folder("mnist").iterdir()] == [".lock"]


@pytest.fixture
def large_mnist(tmp_path, mirror):
    path = write_npz(tmp_path, "mnist.npz", **images((100, 100)))
    mirror.publish("mnist", {"mnist.npz": path.read_bytes()})
    return path


def test_a_download_goes_on_from_where_the_line_dropped(mirror, large_mnist):
    mirror.most_sent, mirror.failures = 1 << 16, [503, 500]
    assert_same(load("mnist", **WHOLE), load(large_mnist))
    assert mirror.starts == list(range(0, large_mnist.stat().st_size, 1 << 16))


def test_a_download_that_gains_nothing_stops_and_a_later_run_resumes(mirror, large_mnist):
    mirror.most_sent, mirror.resumes = 1 << 17, False
    assert "cut off" in refusal("mnist", **WHOLE)
    assert len(mirror.requests) == 4
    mirror.most_sent, mirror.resumes, mirror.starts = None, True, []
    assert_same(load("mnist", **WHOLE), load(large_mnist))
    assert mirror.starts == [1 << 17]


@pytest.mark.parametrize("size", [100, 1 << 16])
def test_a_damaged_part_is_fetched_afresh(mirror, mnist, size):
    named.own_folder("mnist").mkdir()
    (named.own_folder("mnist") / "mnist.npz.part").write_bytes(bytes(size))
    assert_same(load("mnist", **WHOLE), load(mnist))
    assert mirror.starts == [size, 0]


def test_others_may_read_a_download(mnist):
    usual = os.umask(0o022)
    try:
        load("mnist", **WHOLE)
    finally:
        os.umask(usual)
    assert (named.own_folder("mnist") / "mnist.npz").stat().st_mode & 0o777 == 0o644


def test_with_no_network_the_error_says_which_files_go_where():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{deaf.getsockname()[1]}/"
        named.CATALOGUE["fashion"] = dataclasses.replace(
            named.CATALOGUE["fashion"], address=address
        )
        message = refusal("fashion", **WHOLE)
    for part in ("cannot be reached", address, str(named.own_folder("fashion")), *IDX_NAMES):
        assert part in message
    write_idx(named.own_folder("fashion"), images())
    assert len(load("fashion", **WHOLE).x_train) == 30


def test_copies_on_the_machine_are_read_and_left_alone(mirror, keras, tmp_path):
    expected = load(write_npz(keras, "mnist.npz", **images()))
    assert_same(load("mnist", **WHOLE), expected)
    system = str(write_idx(tmp_path, images()))
    named.CATALOGUE["fashion"] = dataclasses.replace(
        named.CATALOGUE["fashion"], in_system=(system,)
    )
    assert_same(load("fashion", **WHOLE), expected)
    write_idx(keras / "fashion-mnist", images(counts=(9, 3)))
    assert len(load("fashion", **WHOLE).x_train) == 9
    assert {path.name for path in keras.iterdir()} == {"mnist.npz", "fashion-mnist"}
    assert not mirror.requests


def test_a_damaged_copy_is_passed_over_and_named(keras, mnist):
    keras.mkdir(parents=True)
    (keras / "mnist.npz").write_bytes(mnist.read_bytes()[:500])
    data = load("mnist", **WHOLE)
    assert_same(data, load(mnist))
    assert str(keras / "mnist.npz") in data.notes[0]


def test_reads_the_cifar_pickles_of_keras_without_running_them(keras, tmp_path):
    folder = keras / "cifar-10-batches-py-target" / "cifar-10-batches-py"
    folder.mkdir(parents=True)
    for name, planes, labels in zip(BATCHES, *cifar_batches(), strict=True):
        content = python2_pickle(planes, labels)
        assert pickle.loads(content, encoding="bytes")[b"data"].shape == (4, 3_072)
        # Unpickled, this would make a folder first.
        call = b"cos\nmkdir\n(V%s\ntR0" % bytes(tmp_path / "ran")
        (folder / name).write_bytes(content[:2] + call + content[2:])
    assert_is_cifar(load("cifar10"))
    assert not (tmp_path / "ran").exists()


def test_cifar_by_path_packed_or_not(tmp_path):
    archive = tmp_path / "cifar.tgz"
    archive.write_bytes(cifar_archive())
    assert_is_cifar(load(archive))
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path, filter="data")
    assert_is_cifar(load(tmp_path))
    archive.write_bytes(cifar_archive()[:-2_000])
    assert "cut off" in refusal(archive)
