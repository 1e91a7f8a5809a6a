"""The random streams of one run, kept apart from those of the program around it."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


class Streams:
    """Python's, NumPy's and PyTorch's global ones, which dropout and users' code draw from."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self._generators = {"cpu": torch.default_generator}
        if device.type == "cuda":
            torch.cuda.init()
            self._generators["cuda"] = torch.cuda.default_generators[device.index]
        self._states = self._read()
        with self.in_use():
            random.seed(seed)
            np.random.seed(seed)
            for generator in self._generators.values():
                generator.manual_seed(seed)

    @contextlib.contextmanager
    def in_use(self, advance: bool = True) -> Iterator[None]:
        outside = self._read()
        self._write(self._states)
        try:
            yield
        finally:
            if advance:
                self._states = self._read()
            self._write(outside)

    def arrays(self) -> Arrays:
        (_, words, gauss), (_, key, *position) = self._states["python"], self._states["numpy"]
        return {
            "python": np.array(words, np.uint32),
            "python_gauss": np.array([] if gauss is None else [gauss]),
            "numpy": key,
            "numpy_position": np.array(position, np.float64),
            **{name: self._states[name].numpy() for name in self._generators},
        }

    def restore(self, arrays: Arrays) -> None:
        """A device that the run has not been on keeps its seed."""
        gauss = next(iter(arrays["python_gauss"].tolist()), None)
        self._states["python"] = random.Random.VERSION, tuple(arrays["python"].tolist()), gauss
        position, has_gauss, gauss = arrays["numpy_position"].tolist()
        self._states["numpy"] = "MT19937", arrays["numpy"], int(position), int(has_gauss), gauss
        self._states |= {key: torch.tensor(arrays[key]) for key in self._generators.keys() & arrays}

    def _read(self) -> dict[str, Any]:
        states = {name: each.get_state() for name, each in self._generators.items()}
        return {"python": random.getstate(), "numpy": np.random.get_state(), **states}

    def _write(self, states: dict[str, Any]) -> None:
        random.setstate(states["python"])
        np.random.set_state(states["numpy"])
        for name, generator in self._generators.items():
            generator.set_state(states[name])
