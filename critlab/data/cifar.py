"""CIFAR-10's batches: the binary edition, packed or not, and Keras's Python edition."""

import pickletools
import tarfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from critlab.data.files import cut_off, open_data
from critlab.data.folders import BATCHES
from critlab.data.source import Samples, Source
from critlab.errors import InputError

_CLASSES = (
    *("airplane", "automobile", "bird", "cat", "deer"),
    *("dog", "frog", "horse", "ship", "truck"),
)
_PIXELS = 3 * 32 * 32
_LARGEST_BATCH = 32 << 20


def read_batches(folder: Path) -> Source:
    suffix = ".bin" if (folder / f"{BATCHES[0]}.bin").exists() else ""

    def read(path: Path) -> tuple[str, bytes]:
        with open_data(path) as stream:
            return path.name, stream.read(_LARGEST_BATCH)

    return _source(folder, (read(folder / f"{name}{suffix}") for name in BATCHES))


def read_archive(path: Path) -> Source:
    try:
        with open_data(path) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
            batches = (
                (Path(member.name).name, content.read(_LARGEST_BATCH))
                for member in archive
                if member.isfile()
                and Path(member.name).stem in BATCHES
                and (content := archive.extractfile(member))
            )
            source = _source(path, batches)
            while stream.read(_LARGEST_BATCH):  # to gzip's checksum
                pass
            return source
    except tarfile.TarError:
        raise cut_off(path) from None


def _source(path: Path, batches: Iterable[tuple[str, bytes]]) -> Source:
    decoded = {}
    for name, content in batches:
        decode = _binary_batch if name.endswith(".bin") else _pickled_batch
        try:
            pixels, labels = decode(content)
            if not len(labels) or labels.max() >= len(_CLASSES):
                raise ValueError
            decoded[Path(name).stem] = pixels.reshape(len(labels), 3, 32, 32), labels
        except (ValueError, OverflowError):
            raise cut_off(path / name) from None
    for name in BATCHES:
        if name not in decoded:
            raise InputError(f"{path} has no {name} of CIFAR-10. Unpack other archives first.")

    def join(names: Iterable[str]) -> Samples:
        pixels, labels = map(np.concatenate, zip(*map(decoded.pop, names), strict=True))
        return Samples(pixels.transpose(0, 2, 3, 1), labels, 255)

    return Source(str(path), (join(BATCHES[:-1]), join(BATCHES[-1:])), _CLASSES)


def _binary_batch(content: bytes) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    records = np.frombuffer(content, np.uint8).reshape(-1, 1 + _PIXELS)
    return records[:, 1:], records[:, 0]


def _pickled_batch(content: bytes) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Pick the labels and the one long string out of a pickle's literals. Nothing in it is run."""
    labels, pixels, key = [], b"", None
    for opcode, literal, _ in pickletools.genops(content):
        if opcode.name == "BININT1" and key == b"labels":
            labels.append(literal)
        elif isinstance(literal, str | bytes):
            key = literal.encode("latin-1") if isinstance(literal, str) else literal
            pixels = max(pixels, key, key=len)
    return np.frombuffer(pixels, np.uint8), np.array(labels, np.uint8)
