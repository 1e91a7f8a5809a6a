"""fashion, mnist and cifar10: a copy that is on the machine, else one download."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import platformdirs

from critlab.config.schema import Config
from critlab.data.default import FASHION_CLASSES
from critlab.data.download import DownloadError, download
from critlab.data.read import read_folder, read_path
from critlab.data.source import Source
from critlab.errors import InputError


@dataclass(frozen=True)
class Named:
    address: str  # of the folder that has the files
    checksums: dict[str, str]  # SHA-256 by file name
    in_keras: tuple[str, ...]  # its places in Keras's cache
    in_system: tuple[str, ...] = ()
    other_editions: tuple[str, ...] = ()  # files that serve as well in its own folder
    class_names: tuple[str, ...] | None = None


_KERAS_ADDRESS = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"
CATALOGUE = {
    "fashion": Named(
        _KERAS_ADDRESS,
        {
            "train-images-idx3-ubyte.gz": (
                "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84"
            ),
            "train-labels-idx1-ubyte.gz": (
                "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845"
            ),
            "t10k-images-idx3-ubyte.gz": (
                "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073"
            ),
            "t10k-labels-idx1-ubyte.gz": (
                "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5"
            ),
        },
        in_keras=("fashion-mnist",),
        in_system=("/usr/share/datasets/fashion-mnist",),
        class_names=FASHION_CLASSES,
    ),
    "mnist": Named(
        _KERAS_ADDRESS,
        {"mnist.npz": "731c5ac602752760c8e48fbffcf8c3b850d9dc2a2aedcf2cc48468fc17b673d1"},
        in_keras=("mnist.npz",),
    ),
    "cifar10": Named(
        _KERAS_ADDRESS,
        {
            "cifar-10-python.tar.gz": (
                "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce"
            )
        },
        in_keras=("cifar-10-batches-py-target", "cifar-10-batches-py"),
        other_editions=("cifar-10-binary.tar.gz",),
    ),
}


def own_folder(name: str) -> Path:
    """Where critlab downloads a set to, and where users without a network put it."""
    root = os.environ.get("CRITLAB_DATA") or platformdirs.user_data_path("critlab") / "datasets"
    return Path(root).expanduser() / name


def read_named(name: str, announce: Callable[[str], None]) -> Source:
    entry, folder = CATALOGUE[name], own_folder(name)
    keras = Path(os.environ.get("KERAS_HOME") or "~/.keras").expanduser() / "datasets"
    downloaded = folder.joinpath(*entry.checksums) if len(entry.checksums) == 1 else folder
    places = list(dict.fromkeys([folder, downloaded, *map(folder.joinpath, entry.other_editions)]))
    places += [*(keras / place for place in entry.in_keras), *map(Path, entry.in_system)]
    unusable: dict[Path, str] = {}
    source = _first_usable(places, unusable)
    if source is None:
        _download_all(name, folder, announce, unusable)
        source = read_path(downloaded, Config())
        unusable.pop(downloaded, None)
    return replace(
        source,
        name=name,
        class_names=source.class_names or entry.class_names,
        notes=tuple(unusable.values()),
    )


def _first_usable(places: list[Path], unusable: dict[Path, str]) -> Source | None:
    for place in places:
        try:
            source = read_path(place, Config()) if place.is_file() else read_folder(place)
            # An interrupted download can leave a sound training part.
            if source and len(source.parts) < 2:
                raise InputError(f"{place} has no test part.")
            if source:
                return source
        except (InputError, OSError) as error:
            unusable[place] = f"A copy was passed over: {error}"
    return None


def _download_all(
    name: str, folder: Path, announce: Callable[[str], None], unusable: dict[Path, str]
) -> None:
    entry = CATALOGUE[name]
    try:
        with _alone_in(folder):
            for file, sha256 in entry.checksums.items():
                download(entry.address + file, sha256, folder / file, announce)
    except DownloadError as cause:
        raise InputError(
            f"Cannot download {name}: {cause}. Put {', '.join(entry.checksums)} from "
            f"{entry.address} in {folder}, or give --data PATH."
            + "".join(f" {note}" for note in unusable.values())
        ) from None


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Runs that start together wait for one download, where the file system has locks."""
    with ExitStack() as stack:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            # Another user's lock file may be read-only, which is enough on a local disk.
            lock = folder / ".lock"
            mode = "r" if lock.exists() and not os.access(lock, os.W_OK) else "a"
            fcntl.flock(stack.enter_context(lock.open(mode)), fcntl.LOCK_EX)
        yield
