"""Rademacher vectors: the ±1 probes of Hutchinson's estimator."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

PACK = 16  # inputs that share a generator, and the bits of each word that it draws


@dataclass
class Rademacher:
    """`count` independent vectors for each of `inputs`, at each draw.

    Generators are seeded by the pack, so an input gets the same vectors on every device, in
    every framework and however the inputs are cut into chunks.
    """

    seed_of_pack: Callable[[int], list[int]]
    inputs: range
    count: int

    def __post_init__(self) -> None:
        packs = range(self.inputs[0] // PACK, self.inputs[-1] // PACK + 1)
        self._generators = [np.random.default_rng(self.seed_of_pack(pack)) for pack in packs]

    def restarted(self, inputs: range) -> "Rademacher":
        return replace(self, inputs=inputs)

    def packed(self, size: int) -> NDArray[np.uint16]:
        """Shaped (count, packs, size). Bit i of a word is set where its pack's input i has +1."""
        words = self.count * size
        drawn = [
            generator.bit_generator.random_raw(-(-words // 4)).view(np.uint16)[:words]
            for generator in self._generators
        ]
        if len(drawn) == 1:
            return drawn[0].reshape(self.count, 1, size)
        return np.stack([pack.reshape(self.count, size) for pack in drawn], axis=1)

    def unpacked(self, size: int) -> NDArray[np.int8]:
        """Shaped (count, inputs, size)."""
        words = self.packed(size)
        halves = words.astype(np.uint8), (words >> 8).astype(np.uint8)
        vectors = np.empty((self.count, len(self.inputs), size), np.int8)
        for row in range(len(self.inputs)):
            pack, bit = divmod(self.inputs[0] % PACK + row, PACK)
            np.not_equal(
                halves[bit // 8][:, pack] & (1 << bit % 8), 0, out=vectors[:, row].view(bool)
            )
        vectors *= 2
        vectors -= 1
        return vectors
