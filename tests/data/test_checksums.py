import shutil
import subprocess
import sys
import zlib

import numpy as np
import pytest

from critlab.data import fingerprint
from critlab.errors import InputError
from tests.data.helpers import ARRAYS, cifar_archive, images, load, write_idx, write_npz


def write(name, folder):
    """Files of each kind that release 0.1.0 read right."""
    arrays = images()
    if name == "idx":
        return write_idx(folder, arrays)
    if name == "npz":
        return write_npz(folder, **arrays)
    if name == "npz of words":
        y = np.array(["b", "A", "c"])[arrays["y_train"]]
        return write_npz(folder, x_train=arrays["x_train"][:, 0] / 7, y_train=y)
    if name == "cifar":
        (folder / "data").write_bytes(cifar_archive())
        return folder / "data"
    header, row = TABLES[name]
    lines = [header] if header else []
    for n in range(300):
        word = ("setosa", "Iris-versicolor, a long name", " Café ")[n * n % 7 % 3]
        pixels = ",".join(str(n * i % 256) for i in range(1, 197))
        values = {"a": n * 37 % 101 / 7, "b": n * 13 % 200, "k": n % 3, "odd": n % 2 == 1}
        lines.append(row.format(n=n, word=word, pixels=pixels, **values))
    (folder / "data").write_text("\n".join(lines) + "\n", "utf-8")
    return folder / "data"


TABLES = {
    "words": ("a,b,species", '{a},{b},"{word}"'),
    "named label": ("a,label,b", "{a},{k},{b}"),
    "named label with a point": ("a,label,b", "{a},{k}.0,{b}"),
    "numbered classes": ("a,b,quality", "{a},{b},{k}"),
    "no header": ("", "{a},{b},{k}"),
    "bytes": ("b,c,quality", "{b},{b}.0,{k}"),
    "bytes and words": ("b,c,kind", '{b},{k},"{word}"'),
    "bytes and an id": ("id,b,y", "9{n},{b},{k}"),
    "bytes and an index": (",b,y", "{n},{b},{k}"),
    "bytes and row numbers": ("", "{n},{b},{k}"),
    "bytes and names": ("who,b,y", "pet {n},{b},{k}"),
    "bytes and large classes": ("b,y", "{b},{k}00{k}"),
    "truth": ("a,odd,class", "{a},{odd},{k}"),
    "truth as the label": ("a,b,odd", "{a},{b},{odd}"),
    "spreadsheet": ("a;b;c;label", "{b},{k}5%;€1.{b:03},5;({b},5);{k},5"),
    "pixels": (",".join(["label", *(f"pixel{i}" for i in range(196))]), "{k},{pixels}"),
    "unnamed pixels": ("", "{k},{pixels}"),
}


def summary(data):
    """The checksum, and one of all that training sees."""
    seen = zlib.crc32(repr(data.classes).encode())
    for name in ARRAYS:
        seen = zlib.crc32(getattr(data, name).tobytes(), seen)
    return data.checksum, seen


# As release 0.1.0 gave them.
RELEASED = {
    "idx": (1841254343, 1609880167),
    "npz": (1841254343, 1609880167),
    "npz of words": (2937677502, 3027878073),
    "cifar": (418477506, 271534412),
    "words": (2008409850, 541882724),
    "named label": (2860308362, 3492651950),
    "named label with a point": (2205673596, 3492651950),
    "numbered classes": (3193649820, 3492651950),
    "no header": (3193649820, 3492651950),
    "bytes": (2570964509, 4177574279),
    "bytes and words": (267276416, 2740509814),
    "bytes and an id": (1069038789, 1705799752),
    "bytes and an index": (1069038789, 1705799752),
    "bytes and row numbers": (3874942427, 1705799752),
    "bytes and names": (3874942427, 1705799752),
    "bytes and large classes": (3898915803, 3137543756),
    "truth": (332191624, 1548846727),
    "truth as the label": (1021392327, 4172599801),
    "spreadsheet": (980946012, 3368346120),
    "pixels": (2951739996, 585522823),
    "unnamed pixels": (3498549191, 585522823),
}


@pytest.mark.parametrize("name", RELEASED)
def test_released_checkpoints_find_their_data_unchanged(tmp_path, name):
    assert summary(load(write(name, tmp_path))) == RELEASED[name]


def test_a_fingerprint_follows_the_bytes_and_not_the_place(tmp_path):
    folder = write_idx(tmp_path / "here", images())
    file = next(folder.iterdir())
    before = fingerprint(folder), fingerprint(file)
    copy = shutil.copytree(folder, tmp_path / "there")
    (copy / "session.json").write_text("{}")
    assert (fingerprint(str(copy)), fingerprint(shutil.copy(file, tmp_path / "x"))) == before
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    assert not {fingerprint(folder), fingerprint(file)} & {*before}
    assert fingerprint("mnist") == "mnist"
    with pytest.raises(InputError, match="No such file"):
        fingerprint(tmp_path / "gone.csv")


def test_a_fingerprint_needs_no_numpy(tmp_path):
    script = "import sys, critlab.data; critlab.data.fingerprint(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", script, write_idx(tmp_path, images())]
    assert "numpy" not in subprocess.check_output(command, text=True).split()
