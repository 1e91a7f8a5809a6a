"""Steps into a PyTorch pass, to read the signal and put another in its place."""

from collections.abc import Sequence

from torch import Tensor

from critlab.models.torch.graph import flat
from critlab.models.tracing.dataflow import Key
from critlab.models.tracing.taps import Tap


class Done(Exception):
    """Spares the rest of a pass."""


class Replay:
    """A `Dataflow`'s tap."""

    def __init__(self, taps: Sequence[Tap], values: Sequence[Tensor]) -> None:
        self._values = {tap.key: (tap, value) for tap, value in zip(taps, values, strict=True)}
        self.arrived: dict[Key, Tensor] = {}

    def __call__(self, key: Key, tensor: Tensor) -> Tensor:
        if key not in self._values:
            return tensor
        tap, value = self._values[key]
        self.arrived[key] = flat(tensor.detach(), tap, len(value)).clone()
        if len(self.arrived) == len(self._values):
            raise Done
        # In place, since the model may go on with a tensor that it has changed in place.
        tensor = tensor.clone() if 0 in tensor.stride() else tensor
        batch_first = tensor.movedim(tap.batch_axis, 0)
        batch_first.copy_(value.reshape(batch_first.shape))
        return tensor
