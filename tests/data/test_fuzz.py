"""Whatever is in a file, the outcome is a sound data set or a one-line InputError.

CRITLAB_FUZZ_CASES sets how many damaged copies of each format are tried.
"""

import io
import os
import random
import zipfile

import numpy as np
import pytest

from critlab.errors import InputError
from tests.data.helpers import (
    BATCHES,
    IDX_NAMES,
    cifar_archive,
    cifar_batches,
    idx_bytes,
    images,
    load,
    python2_pickle,
    write_idx,
)
from tests.data.test_table import FORMS

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
CASES = int(os.environ.get("CRITLAB_FUZZ_CASES", 250))
PIECES = [
    *(bytes([byte]) for byte in b"\0\1\2\3\x08\x0d\x0e\xff\n\r\t ,;.\"'-e0189()"),
    *(b"nan", b"1e38", b"1e-44", b"9" * 40, b"label", b"id", b"yes", b"\n\n", b",,", "²".encode()),
]


def damage(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 3, 8])):
        # Headers are at the two ends.
        reach = min(rng.choice([12, 130, len(content)]), len(content))
        at = rng.randint(0, reach) if rng.random() < 0.8 else len(content) - rng.randint(0, reach)
        piece = rng.choice([*PIECES, rng.randbytes(1), content[at : at + 20]])
        removed = rng.choices([len(piece), 0, rng.randint(1, 30), len(content)], [8, 3, 2, 1])[0]
        content[at : at + removed] = piece
    return bytes(content)


def damaged_idx(folder, rng):
    arrays = images((3, 2))
    name, array = rng.choice([*zip(IDX_NAMES, arrays.values(), strict=True)])
    path = write_idx(folder, arrays) / name
    forms = [path.read_bytes(), idx_bytes(array), idx_bytes(array.astype(">f4"), code=0x0D)]
    path.write_bytes(damage(rng.choice(forms), rng))
    return folder


def damaged_npz(folder, rng):
    arrays, packed = images((3, 2)), io.BytesIO()
    # Damage inside a sound archive gets past the checksums, to NumPy's header.
    victim = rng.choice([*arrays, None, None, None])
    with zipfile.ZipFile(
        packed, "w", rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
    ) as zip:
        for key, array in arrays.items():
            member = io.BytesIO()
            np.save(
                member,
                array.astype(
                    rng.choice(
                        ["u1", "f2", "f8", "i8", "?", "U3", "S3"][: 5 if key[0] == "x" else 7]
                    )
                ),
            )
            content = damage(member.getvalue(), rng) if key == victim else member.getvalue()
            zip.writestr(zipfile.ZipInfo(f"{key}.npy"), content, zip.compression)
    (folder / "set.npz").write_bytes(
        packed.getvalue() if victim else damage(packed.getvalue(), rng)
    )
    return folder / "set.npz"


def damaged_table(folder, rng):
    content = rng.choice([*FORMS.values()])
    content = content.encode() if isinstance(content, str) else content
    (folder / "table.csv").write_bytes(damage(content[: rng.choice([40, 120, None])], rng))
    return folder / "table.csv"


def damaged_cifar(folder, rng):
    if rng.random() < 0.3:
        (folder / "cifar.tgz").write_bytes(damage(cifar_archive(), rng))
        return folder / "cifar.tgz"
    for name, planes, labels in zip(BATCHES, *cifar_batches(), strict=True):
        content = python2_pickle(planes, labels)
        (folder / name).write_bytes(damage(content, rng) if name == BATCHES[1] else content)
    return folder


@pytest.mark.parametrize("write", [damaged_idx, damaged_npz, damaged_table, damaged_cifar])
def test_damaged_files(tmp_path, write):
    outcomes = set()
    for seed in range(CASES):
        try:
            data = load(write(tmp_path, random.Random(seed)), standardize=seed % 2 == 0)
        except InputError as error:
            assert str(tmp_path) in str(error), seed
            assert str(error).isprintable(), seed
            outcomes.add("refused")
            continue
        for x, y in ((data.x_train, data.y_train), (data.x_test, data.y_test)):
            assert len(x) == len(y) > 0, seed
            assert np.isfinite(x).all(), seed
            assert 0 <= y.min() <= y.max() < len(data.classes), seed
        outcomes.add("read")
    assert outcomes == {"read", "refused"}
