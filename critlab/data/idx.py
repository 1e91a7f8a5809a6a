"""MNIST's IDX format, and folders of such files."""

import math
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.data.files import cut_off, open_data
from critlab.data.memory import require_memory
from critlab.data.source import Samples, Source, make_samples, scale_alike
from critlab.errors import InputError

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_BLOCK = 1 << 20


def read_idx(path: Path) -> NDArray[Any]:
    with open_data(path) as stream:
        magic = stream.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES or magic[3] > 4:
            raise InputError(f"{path} is no IDX file: it starts with {magic!r}. Download it again.")
        sizes = stream.read(4 * magic[3])
        if len(sizes) < 4 * magic[3]:
            raise cut_off(path)
        shape, dtype = struct.unpack(f">{magic[3]}I", sizes), np.dtype(_TYPES[magic[2]])
        if 0 in shape:
            raise InputError(f"{path} is empty: its shape is {shape}. Download or save it again.")
        size = math.prod(shape) * dtype.itemsize
        require_memory(
            size, f"{path}, of shape {shape},", "If it is not damaged, use a part of it."
        )
        content = np.empty(size, np.uint8)
        for start in range(0, size, _BLOCK):
            block = content[start : start + _BLOCK]
            if stream.readinto(block.data) < len(block):
                raise cut_off(path)
        # Reading on to the end also makes gzip check its checksum.
        if stream.read(1):
            raise InputError(f"{path} holds more than its shape {shape} says. Save it again.")
    return content.view(dtype).reshape(shape)


def read_idx_folder(folder: Path, files: dict[tuple[str, str], Path]) -> Source:
    def read(part: str) -> Samples:
        for role, usual in (("image", "images-idx3"), ("label", "labels-idx1")):
            if (part, role) not in files:
                name = f"{'train' if part == 'train' else 't10k'}-{usual}-ubyte"
                raise InputError(f"{folder} has no {part} {role}s. Add {name}, gzipped or not.")
        images, labels = files[part, "image"], files[part, "label"]
        return make_samples(read_idx(images), read_idx(labels), str(images), str(labels))

    has_test = any(part == "test" for part, _ in files)
    parts = (read("train"), read("test")) if has_test else (read("train"),)
    return Source(str(folder), scale_alike(parts))
