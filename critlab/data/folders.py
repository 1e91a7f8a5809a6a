"""Which files of a folder hold its data, and a checksum of them. Nothing here needs NumPy."""

import hashlib
import os
import re
from pathlib import Path

from critlab.config.schema import NAMED_DATA
from critlab.data.files import unreadable
from critlab.errors import InputError

BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
# The usual names of a data set's parts, by the part that they stand for.
PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
}
_IMAGE_SUFFIXES = {
    ".png",
    ".jpg",
    ".jpeg",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".pgm",
    ".ppm",
}
# train-images-idx3-ubyte.gz, t10k-labels.idx1-ubyte, emnist-digits-test-images-idx3-ubyte, ...
_IDX_NAME = re.compile(
    r"(?P<set>[^.].*[-_. ])?(?P<part>train(?:ing)?|t10k|test(?:ing)?)[-_. ]?(?P<role>image|label)s?"
    r"(?:[-_. ]?idx\d?)?(?:[-_. ]?(?:ubyte|int))?(?:\.bin|\.dat)?(?:\.gz)?"
)


def fingerprint(data: str | Path) -> str:
    """A checksum of the bytes of the file or folder that --data names, wherever it lies.

    Nothing is parsed. A named set never changes, so its name serves.
    """
    if data in NAMED_DATA:
        return str(data)
    root, digest = Path(data), hashlib.sha256()
    try:
        for path in sorted(_data_files(root)) if root.is_dir() else [root]:
            with path.open("rb") as stream:
                digest.update(os.fsencode(path.relative_to(root)))
                digest.update(hashlib.file_digest(stream, "sha256").digest())
    except OSError as error:
        raise unreadable(root, error) from None
    return digest.hexdigest()[:16]


def _data_files(folder: Path) -> list[Path]:
    """Only those that are read, so that sessions saved beside them change nothing."""
    if files := find_idx_files(folder):
        return list(files.values())
    if batches := find_batches(folder):
        return [path for path in batches.iterdir() if path.stem in BATCHES]
    return [path for part in find_images(folder).values() for path in part]


def find_images(folder: Path) -> dict[str, dict[Path, str]]:
    """For each part, its images with their classes: CLASS/*.png or PART/CLASS/*.png."""
    homes = {PARTS[p.name.lower()]: p for p in _subfolders(folder) if p.name.lower() in PARTS}
    # "train" may also be a class, beside "car" and "ship".
    if "train" not in homes or not _subfolders(homes["train"]):
        if len(homes) > 1 and "train" in homes:
            raise InputError(f"{homes['train']} has no folders. Give it one for each class.")
        homes = {"train": folder}
    parts = {
        part: {
            path: kind.name
            for kind in _subfolders(home)
            for path in sorted(kind.rglob("*"))
            if path.suffix.lower() in _IMAGE_SUFFIXES and "/." not in f"/{path.relative_to(kind)}"
        }
        for part, home in homes.items()
    }
    return {part: images for part, images in parts.items() if images}


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.is_dir())


def find_batches(folder: Path) -> Path | None:
    """The folder, or the subfolder that its archive unpacks to, that has the batches."""
    for pattern in ("", "cifar-10-*/", "cifar-10-*/cifar-10-*/"):
        for suffix in (".bin", ""):
            for first in sorted(folder.glob(f"{pattern}{BATCHES[0]}{suffix}")):
                return first.parent
    return None


def find_idx_files(folder: Path) -> dict[tuple[str, str], Path]:
    """Files by (train or test, image or label): the folder's own, else those of its subfolders."""
    for pattern in ("*", "*/*", "*/*/*"):
        found: dict[tuple[str, str], Path] = {}
        sets: dict[str, Path] = {}
        # Sorted backwards, a plain file replaces its slower gzipped copy.
        for path in sorted(folder.glob(pattern), reverse=True):
            if (match := _IDX_NAME.fullmatch(path.name.lower())) and path.is_file():
                found["train" if match["part"].startswith("train") else "test", match["role"]] = (
                    path
                )
                # Some archives wrap each file in a folder of its own name.
                home = path.parent.parent if _IDX_NAME.fullmatch(path.parent.name) else path.parent
                sets[f"{home}/{match['set']}"] = path.relative_to(folder)
        if len(sets) > 1:
            first, second, *_ = sets.values()
            raise InputError(
                f"{folder} holds several data sets, such as {first} and {second}. "
                "Give a folder with only one."
            )
        if found:
            return found
    return {}
