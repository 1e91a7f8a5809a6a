"""The measures that need only one forward pass, each taken as its tensor goes by."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.activations import BOUNDS, RECTIFIERS
from critlab.measure import attention
from critlab.measure.geometry import Geometry, token_cosine
from critlab.measure.subject import Floats
from critlab.measure.units import dead_share, saturated_share


class Activity:
    """An `Observer`. Where a layer has several activations or attentions, the worst one counts."""

    def __init__(self, depth: int) -> None:
        self._depth = depth
        self.by_layer: dict[str, Floats] = defaultdict(lambda: np.full(depth, np.nan))
        self.whole: dict[str, float] = {}

    def input(self, values: NDArray[Any]) -> None:
        self._input = Geometry.of(values)
        self.whole["observed_inputs"] = len(values)
        if len(values) > 1:
            self.whole["cosine_input"] = float(self._input.cosines().mean())
            self.whole["variation_input"] = self._input.variation()
            self.whole["dimension_input"] = self._input.dimension()

    def output(self, layer: int, values: NDArray[Any], has_tokens: bool) -> None:
        if layer == self._depth:
            self.whole["q_output"] = float(np.mean(np.square(values, dtype=np.float64)))
            if len(values) > 1:
                self.whole["variation_output"] = Geometry.of(values).variation()
            return
        if has_tokens:
            self.by_layer["token_cosine"][layer] = token_cosine(values)
        if len(values) > 1:
            geometry = Geometry.of(values)
            self.by_layer["cosine"][layer] = geometry.cosines().mean()
            self.by_layer["variation"][layer] = geometry.variation()
            self.by_layer["dimension"][layer] = geometry.dimension()
            self.by_layer["cka"][layer] = geometry.cka(self._input)

    def activation(self, layer: int, kind: str, values: NDArray[Any]) -> None:
        if kind in RECTIFIERS:
            self._keep(np.fmax, "dead", layer, dead_share(values, kind))
        elif kind in BOUNDS:
            self._keep(np.fmax, "saturated", layer, saturated_share(values, kind))

    def attention(self, layer: int, logits: NDArray[Any]) -> None:
        self._keep(np.fmax, "attention_logit", layer, attention.largest_logit(logits))
        self._keep(np.fmin, "attention_entropy", layer, attention.entropy(logits))

    def weight(self, layer: int, root_mean_square: float, sample: NDArray[Any] | None) -> None:
        self._keep(np.fmin, "weight", layer, root_mean_square)
        if sample is not None and len(sample) > 1 and sample.any():
            self._keep(np.fmax, "weight_spread", layer, float(np.ptp(sample) / abs(sample).max()))

    def _keep(
        self, worse: Callable[[float, float], float], key: str, layer: int, value: float
    ) -> None:
        if layer < self._depth:
            self.by_layer[key][layer] = worse(self.by_layer[key][layer], value)
        else:
            self.whole[f"{key}_head"] = worse(self.whole.get(f"{key}_head", value), value)
