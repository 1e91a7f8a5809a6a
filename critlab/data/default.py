"""The part of Fashion-MNIST that ships with critlab, so that the default run needs no network."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from critlab.config.schema import STACK_CUT, Config
from critlab.data.dataset import Dataset, Scaling
from critlab.data.prepare import assemble
from critlab.data.source import Samples, Source
from critlab.data.split import pooled_order

FILE = Path(__file__).parent / "shipped" / "fashion-14x14.npz"
FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
_COUNT = STACK_CUT["n_train"] + STACK_CUT["n_test"]
_SIDE = STACK_CUT["grid"]


def shipped_fashion(config: Config) -> Dataset | None:
    """The same arrays, bit for bit, as the full set gives; None if `config` needs the full set."""
    if not (config.split == "pooled" and config.n_train and config.n_test and config.grid):
        return None
    if config.n_train + config.n_test > _COUNT or _SIDE % config.grid:
        return None
    with np.load(FILE) as arrays:
        sums, y = arrays["high"].astype(np.uint16) << 8, arrays["labels"].astype(np.int32)
        sums |= arrays["low"]
    source = Source("fashion", (Samples(sums, y, divisor=4 * 255),))
    train, test = np.split(np.arange(config.n_train + config.n_test), [config.n_train])
    data = assemble(source, config, y, FASHION_CLASSES, train, test)
    # Users have pixels, not sums of four.
    offset, scale = np.asarray(data.scaling.offset / 4), np.asarray(data.scaling.scale / 4)
    return replace(data, scaling=Scaling(offset, scale))


def write_shipped(full: Source, path: Path) -> None:
    """Keep the exact 2×2 sums of the first images in pooled order. Split in bytes they zip best."""
    images = np.concatenate([part.x for part in full.parts])
    labels = np.concatenate([part.labels for part in full.parts])
    rows = pooled_order(len(images))[:_COUNT]
    sums = images[rows].reshape(_COUNT, _SIDE, 2, _SIDE, 2, 1).sum((2, 4))
    high, low = (byte.astype(np.uint8) for byte in np.divmod(sums, 256))
    np.savez_compressed(path, high=high, low=low, labels=labels[rows])
