"""Data sets: named ones, users' files and noise."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from critlab.config.schema import NAMED_DATA, Config
from critlab.data.dataset import Dataset, Scaling
from critlab.data.folders import fingerprint

__all__ = ["Dataset", "Scaling", "fingerprint", "load_dataset"]


def load_dataset(config: Config, announce: Callable[[str], None]) -> Dataset:
    """The data that `config` names. `announce` hears of slow steps, such as a download."""
    # `fingerprint` starts sooner without NumPy, and the default run without the readers.
    from critlab.data.default import shipped_fashion
    from critlab.data.noise import noise
    from critlab.data.prepare import prepare, refuse_table_options
    from critlab.data.targets import has_classes

    if config.data in NAMED_DATA:
        refuse_table_options(config)
    if config.data == "noise":
        return noise(config)
    if config.data in NAMED_DATA and config.is_regression:
        raise has_classes(config.data)
    if config.data == "fashion" and (shipped := shipped_fashion(config)):
        return shipped
    from critlab.data.named import read_named
    from critlab.data.read import read_path

    if config.data in NAMED_DATA:
        return prepare(read_named(config.data, announce), config)
    source = read_path(Path(config.data), config)
    checksum = source.checksum()
    return replace(prepare(source, config), checksum=checksum)
