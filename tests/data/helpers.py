"""Writers of small data files, and the loader as users call it."""

import gzip
import io
import pickle
import struct
import tarfile

import numpy as np
import pytest

from critlab.config.resolve import make_config
from critlab.data import load_dataset
from critlab.errors import InputError

ARRAYS = ("x_train", "y_train", "x_test", "y_test")
IDX_NAMES = (
    *("train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"),
    *("t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"),
)
BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")


def load(data, announce=lambda text: None, **options):
    return load_dataset(make_config({"data": str(data), "standardize": False} | options), announce)


def refusal(data, **options):
    with pytest.raises(InputError) as caught:
        load(data, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def assert_same(one, other):
    for name in ARRAYS:
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name), name, strict=True)


def images(shape=(6, 6), counts=(30, 12)):
    rng = np.random.default_rng(0)
    arrays = []
    for count in counts:
        arrays += [rng.integers(256, size=(count, *shape)), np.arange(count) % 3]
    return dict(zip(ARRAYS, (array.astype(np.uint8) for array in arrays), strict=False))


def idx_bytes(array, code=8):
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


def write_idx(folder, arrays, names=IDX_NAMES):
    for name, array in zip(names, arrays.values(), strict=False):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        content = idx_bytes(array)
        zipped = name.lower().endswith(".gz")
        (folder / name).write_bytes(gzip.compress(content, mtime=0) if zipped else content)
    return folder


def write_npz(folder, name="set.npz", **arrays):
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / name, **arrays)
    return folder / name


def cifar_batches():
    """Planes (6, 4, 3, 32, 32) and labels (6, 4)."""
    rng = np.random.default_rng(0)
    planes = rng.integers(256, size=(6, 4, 3, 32, 32), dtype=np.uint8)
    return planes, (np.arange(24, dtype=np.uint8) % 10).reshape(6, 4)


def cifar_archive(edition="bin"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, planes, labels in reversed([*zip(BATCHES, *cifar_batches(), strict=True)]):
            content = np.column_stack([labels, planes.reshape(4, -1)]).tobytes()
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}.bin")
            if edition == "py":
                content = python2_pickle(planes, labels)
                member = tarfile.TarInfo(f"cifar-10-batches-py/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return gzip.compress(packed.getvalue(), mtime=0)


def python2_pickle(planes, labels):
    """A batch with the opcodes that Python 2 wrote for CIFAR-10's Python edition."""

    def short(text):
        return pickle.SHORT_BINSTRING + bytes([len(text)]) + text

    return b"".join(
        [
            b"\x80\x02}q\x01(" + short(b"batch_label") + short(b"training batch 1 of 5"),
            short(b"labels") + b"q\x04]q\x05(" + b"".join(b"K%c" % y for y in labels) + b"e",
            short(b"data") + b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85",
            short(b"b") + b"\x87R(K\x01K\x04M\x00\x0c\x86cnumpy\ndtype\n" + short(b"u1"),
            b"K\x00K\x01\x87R(K\x03"
            + short(b"|")
            + b"NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb",
            b"\x89T" + struct.pack("<i", planes.size) + planes.tobytes() + b"tb",
            short(b"filenames") + b"](" + short(b"frog_s_000004.png") + b"eu.",
        ]
    )
