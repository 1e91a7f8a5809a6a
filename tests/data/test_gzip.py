import gzip
from types import SimpleNamespace

import psutil
import pytest

from critlab.data import files
from tests.data.helpers import cifar_archive, refusal

TABLE = b"a,label\n" + b"0.5,p\n1.5,q\n" * 9_000


@pytest.mark.parametrize(
    ("start", "piece"),
    [
        (gzip.compress(TABLE), b"0.25,p" + b" " * 999 + b"\n"),
        (gzip.compress(TABLE), b"0"),
        (cifar_archive(), b"\0"),
    ],
    ids=["rows", "one line", "after an archive"],
)
def test_a_file_that_unpacks_without_end_is_refused_early(tmp_path, monkeypatch, start, piece):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**9))
    monkeypatch.setattr(files, "_UNZIPPED_BETWEEN_CHECKS", 1 << 20)
    path = tmp_path / "endless.gz"
    # A reader that got to the end would say that the file is cut off.
    path.write_bytes(start + (gzip.compress(piece * (10**6 // len(piece))) * 1_000)[:-5])
    assert "which unpacks to about" in refusal(path)
