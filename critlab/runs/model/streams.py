"""The random streams of one run, kept apart from those of the program around it."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

State = dict[str, NDArray[Any]]


class Streams:
    """Python's, NumPy's and PyTorch's global ones, which dropout and users' code draw from."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self._generators = {"cpu": torch.default_generator}
        if device.type == "cuda":
            torch.cuda.init()
            self._generators["cuda"] = torch.cuda.default_generators[device.index]
        outside = self._read()
        random.seed(seed)
        np.random.seed(seed)
        for generator in self._generators.values():
            generator.manual_seed(seed)
        self.state = self._read()
        self._write(outside)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        outside = self._read()
        self._write(self.state)
        try:
            yield
        finally:
            self.state = self._read()
            self._write(outside)

    def _read(self) -> State:
        _, words, gauss = random.getstate()
        numpy: Any = np.random.get_state()
        return {
            "python": np.array(words, np.uint32),
            "python_gauss": np.array([] if gauss is None else [gauss]),
            "numpy": numpy[1],
            "numpy_position": np.array(numpy[2:], np.float64),
            **{name: each.get_state().numpy() for name, each in self._generators.items()},
        }

    def _write(self, state: State) -> None:
        gauss = next(iter(state["python_gauss"].tolist()), None)
        random.setstate((random.Random.VERSION, tuple(state["python"].tolist()), gauss))
        position, has_gauss, gauss = state["numpy_position"].tolist()
        np.random.set_state(("MT19937", state["numpy"], int(position), int(has_gauss), gauss))
        for name, generator in self._generators.items():
            generator.set_state(torch.tensor(state[name]))
