"""The measures that need only one forward pass, each taken as its tensor goes by."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.activations import BOUNDS, RECTIFIERS
from critlab.measure import attention
from critlab.measure.geometry import Geometry, offset_gram, token_cosine
from critlab.measure.subject import Floats
from critlab.measure.units import dead_share, saturated_share
from critlab.session.records import Values, recorded, recorded_list

_HELD_PRODUCTS = 2**15  # as many as stay in the cache


class Activity:
    """An `Observer`. Where a layer has several activations or attentions, the worst one counts."""

    def __init__(self, depth: int) -> None:
        self._depth = depth
        self.by_layer: dict[str, Floats] = defaultdict(lambda: np.full(depth, np.nan))
        self.whole: dict[str, float] = {}
        self._grams: dict[int, NDArray[Any]] = {}

    def recorded(self, usable: NDArray[np.bool_]) -> dict[str, Values | float | None]:
        """As a snapshot stores them, with no values for layers that are not `usable`."""
        by_layer = {k: recorded_list(np.where(usable, v, np.nan)) for k, v in self.by_layer.items()}
        return {**by_layer, **{key: recorded(value) for key, value in self.whole.items()}}

    def input(self, values: NDArray[Any]) -> None:
        self.whole["observed_inputs"] = len(values)
        if len(values) > 1:
            self._input = Geometry([offset_gram(values)])
            self.whole["cosine_input"] = float(self._input.cosines().mean())
            self.whole["variation_input"] = self._input.variation().item()
            self.whole["dimension_input"] = self._input.dimension().item()

    def output(self, layer: int, values: NDArray[Any], has_tokens: bool) -> None:
        if layer == self._depth:
            self.whole["q_output"] = float(np.mean(np.square(values, dtype=np.float64)))
            if len(values) > 1:
                self.whole["variation_output"] = Geometry([offset_gram(values)]).variation().item()
            return
        if has_tokens:
            self.by_layer["token_cosine"][layer] = token_cosine(values)
        if len(values) > 1:
            self._grams[layer] = offset_gram(values)
            if layer == self._depth - 1 or len(self._grams) * len(values) ** 2 >= _HELD_PRODUCTS:
                self._take_geometry()

    def _take_geometry(self) -> None:
        """For several layers at once, since the matrices are small and each call has its price."""
        layers, geometry = list(self._grams), Geometry(list(self._grams.values()))
        self._grams.clear()
        self.by_layer["cosine"][layers] = geometry.cosines().mean(axis=1)
        self.by_layer["variation"][layers] = geometry.variation()
        self.by_layer["dimension"][layers] = geometry.dimension()
        self.by_layer["cka"][layers] = geometry.cka(self._input)

    def activation(self, layer: int, kind: str, values: NDArray[Any]) -> None:
        if kind in RECTIFIERS:
            self._keep(np.fmax, "dead", layer, dead_share(values, kind))
        elif kind in BOUNDS:
            self._keep(np.fmax, "saturated", layer, saturated_share(values, kind))

    def peak(self, layer: int, value: float) -> None:
        self._keep(np.fmax, "peak", layer, value if value == value else np.inf)

    def attention(self, layer: int, logits: NDArray[Any]) -> None:
        self._keep(np.fmax, "attention_logit", layer, attention.largest_logit(logits))
        self._keep(np.fmin, "attention_entropy", layer, attention.entropy(logits))

    def weight(self, layer: int, root_mean_square: float, sample: NDArray[Any] | None) -> None:
        self._keep(np.fmin, "weight", layer, root_mean_square)
        if sample is None or len(sample) < 2:
            return
        low, high = sample.min(), sample.max()
        if low or high:
            self._keep(np.fmax, "weight_spread", layer, float((high - low) / max(high, -low)))

    def _keep(
        self, worse: Callable[[float, float], float], key: str, layer: int, value: float
    ) -> None:
        if layer < self._depth:
            self.by_layer[key][layer] = worse(self.by_layer[key][layer], value)
        else:
            self.whole[f"{key}_head"] = worse(self.whole.get(f"{key}_head", value), value)
