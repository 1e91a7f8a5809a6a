"""Users' scalars on their way to the host, without making the training loop wait for a GPU."""

import re
import sys
from collections import deque
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from critlab.errors import InputError

MOST_SCALARS = 64
_ON_A_GPU = re.compile("CUDA|GPU")
# For arrays that cannot be copied without a wait. A reading has to wait anyway.
_AT_A_READING = SimpleNamespace(query=lambda: False, synchronize=lambda: None)
Row = tuple[int, dict[str, float]]  # a step, and its values by name


class Scalars:
    """`complain` hears of a value that cannot be kept. The step's others are."""

    def __init__(self, complain: Callable[[Exception], None]) -> None:
        self._complain = complain
        self._names: set[str] = set()
        # Each with what tells whether its copies have arrived, if they were on a device.
        self._pending: deque[tuple[int, dict[str, Any], list[Any]]] = deque()

    def add(self, step: int, values: Mapping[str, Any]) -> None:
        """They are copied, since the loop may reuse its tensors."""
        copies, devices, events = {}, set(), []
        for name, value in values.items():
            if value is None:
                continue
            try:
                if name not in self._names:
                    self._admit(name)
                if type(value) is float:
                    copies[name] = value
                elif getattr(value, "is_cpu", None) is False:  # PyTorch's, on an accelerator
                    copies[name] = value.detach().reshape(()).to("cpu", non_blocking=True)
                    devices.add(value.device)
                elif _ON_A_GPU.search(str(getattr(value, "device", ""))):  # CuPy's or TensorFlow's
                    copies[name] = value.reshape(()) + 0 if hasattr(value, "reshape") else value
                    events.append(_AT_A_READING)
                else:
                    copies[name] = float(value.item() if hasattr(value, "item") else value)
            except InputError as error:
                self._complain(error)
            except (TypeError, ValueError, RuntimeError):
                self._complain(InputError(f"`{name}` must be one number, not {_kind(value)}."))
        self._pending.append((step, copies, [*events, *map(_event_after_copies, devices)]))

    def arrived(self, wait: bool = False) -> list[Row]:
        """The steps whose values are on the host, in order, and each only once."""
        rows = []
        while self._pending:
            step, copies, events = self._pending[0]
            if not wait and not all(event.query() for event in events):
                break
            for event in events:
                event.synchronize()
            rows.append((step, {k: float(v) for k, v in copies.items()} if events else copies))
            self._pending.popleft()
        return rows

    def _admit(self, name: str) -> None:
        if len(self._names) >= MOST_SCALARS:
            raise InputError(
                f"A session keeps {MOST_SCALARS} scalars, so `{name}` is left out: pass fewer."
            )
        self._names.add(name)


def _event_after_copies(device: Any) -> Any:
    torch = sys.modules["torch"]
    event = torch.Event(device)
    event.record(torch.accelerator.current_stream(device))
    return event


def _kind(value: Any) -> str:
    shape = getattr(value, "shape", None)
    return type(value).__name__ if shape is None else f"an array of shape {tuple(shape)}"
