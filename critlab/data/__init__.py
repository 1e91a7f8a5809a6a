"""Data sets: named ones, users' files and noise."""

from collections.abc import Callable
from pathlib import Path

from critlab.config.schema import Config
from critlab.data.dataset import Dataset
from critlab.data.default import shipped_fashion
from critlab.data.idx import find_idx_files, read_idx_folder
from critlab.data.noise import noise
from critlab.data.prepare import prepare

__all__ = ["Dataset", "load_dataset"]


def load_dataset(config: Config, announce: Callable[[str], None]) -> Dataset:
    """The data that `config` names. `announce` hears of slow steps, such as a download."""
    if config.data == "noise":
        return noise(config)
    if config.data == "fashion" and (shipped := shipped_fashion(config)):
        return shipped
    folder = Path(config.data)
    return prepare(read_idx_folder(folder, find_idx_files(folder)), config)
