"""The networks that the training and snapshot benchmarks time, with the same data for everyone."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from critlab.activations import ACTIVATIONS
from critlab.config import make_config
from critlab.core.nn.initial import initial_values
from critlab.core.nn.layers import Affine
from critlab.core.nn.network import Network


def products(affine: Affine) -> int:
    """For one sample, without the taps that fall on padding."""
    if not affine.side:
        return affine.weight.size
    taps = [
        sum(0 <= at + tap - affine.pad < size for at in range(out) for tap in range(affine.side))
        for size, out in zip(affine.shape_in[:2], affine.shape_out[:2], strict=True)
    ]
    return math.prod(taps) * affine.shape_in[2] * affine.shape_out[2]


@dataclass(frozen=True)
class Case:
    name: str
    shape: tuple[int, int, int]
    options: dict[str, Any]
    classes: int = 10

    def network(self) -> Network:
        return Network(make_config(self.options), self.shape, self.classes)

    def weights(self) -> dict[str, np.ndarray]:
        network = self.network()
        named = network.parameters.named(initial_values(network))
        return {name: np.ascontiguousarray(array) for name, array in named.items()}

    def samples(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        random = np.random.default_rng(0)
        x = random.standard_normal((count, *self.shape), np.float32)
        return x, random.integers(0, self.classes, count, np.int32)

    def step_flops(self, count: Callable[[Affine], int] = products) -> float:
        """Of a training step's products."""
        network = self.network()
        forward = [count(a) for a in (*(b.affine for b in network.blocks), network.head)]
        return 2.0 * network.config.batch_size * (3 * sum(forward) - forward[0])

    def step_bytes(self) -> float:
        """Adam's seven streams, and each block's output written once and read once."""
        network = self.network()
        activations = sum(layer.n_out for layer in network.layers) * network.config.batch_size
        return 4.0 * (7 * network.parameters.size + 2 * activations)


NAMED = [
    Case("stack", (14, 14, 1), {}),
    Case("lenet", (28, 28, 1), {"preset": "lenet"}),
    Case("large conv", (28, 28, 1), {"channels": 64, "depth": 20}),
    Case("large dense", (14, 14, 1), {"arch": "mlp", "width": 1024, "depth": 50, "norm": "none"}),
]


def drawn(
    count: int, seed: int, batch_size: int | None = None, most_flops: float = 3e10
) -> Iterator[Case]:
    """Convolutional stacks of random shapes, so that nobody has tuned to them."""
    random = np.random.default_rng(seed)

    def pick(*choices: Any) -> Any:
        return choices[random.integers(len(choices))]

    while count:
        options = {
            "channels": pick(3, 8, 10, 16, 24, 32, 48),
            "kernel": pick(1, 3, 3, 5),
            "depth": pick(1, 3, 5, 8, 20, 200),
            "batch_size": pick(*[batch_size] if batch_size else (1, 50, 128, 128, 1000)),
            "activation": pick(*ACTIVATIONS),
            "norm": pick("layer", "layer", "none"),
        }
        grid, colours, classes = pick(7, 14, 20, 32), pick(1, 3), pick(10, 10, 100)
        name = "{0}x{0}x{1} c{channels} k{kernel} d{depth} b{batch_size} {activation} {norm} {2}"
        if options["norm"] == "none":
            options["sigma_w2"] = 2 if options["activation"].endswith("lu") else 1
        case = Case(
            name.format(grid, colours, classes, **options), (grid, grid, colours), options, classes
        )
        if case.step_flops() <= most_flops and case.step_bytes() < 1e9:
            count -= 1
            yield case
