"""Where the rules draw their lines. `python -m benchmarks.diagnosis.fit` shows how each fares."""

from typing import NamedTuple

from critlab.session.records import Severity


class Limit(NamedTuple):
    """A value past `warning` is doubtful, and one past `fault` is failing."""

    warning: float
    fault: float

    def severity(self, value: float) -> Severity | None:
        direction = 1 if self.fault > self.warning else -1
        if direction * value >= direction * self.fault:
            return "fault"
        return "warning" if direction * value >= direction * self.warning else None

    def times(self, factor: float) -> "Limit":
        return Limit(self.warning * factor, self.fault * factor)


class ByRate(NamedTuple):
    usually: float
    in_warm_up: float  # less, since the rate has further to go


class Limits(NamedTuple):
    vanishing: Limit = Limit(5e-7, 1e-11)  # the net gain
    chaos: Limit = Limit(6e2, 3e4)  # the gain relative to the signal
    chaos_by_batch_norm: Limit = Limit(3e4, 3e5)
    # The part of the output's q that differs between inputs. A squared loss bears less of it.
    growth: Limit = Limit(3e3, 1e7)
    growth_of_values: Limit = Limit(1e3, 5e3)
    inner_growth: Limit = Limit(1e6, 1e8)  # the largest q over the first layer's
    merging: Limit = Limit(1.5e-2, 7e-3)  # the last layer's variation, times its CKA
    token_merging: Limit = Limit(3e-2, 1e-2)  # 1 less the cosine between tokens
    undropped: Limit = Limit(5e-2, 2e-3)
    attention: Limit = Limit(5e1, 1e2)  # the largest logit, where the entropy is low
    # In training. A sign that sound runs show too counts only with a setback: the share of its
    # fall that the loss has given back.
    grown_attention: Limit = Limit(2.5e3, 1e4)
    attention_in_doubt: float = 1e3  # with a setback, or while the rate still rises
    dying: ByRate = ByRate(0.75, 0.65)  # the share of a layer's units
    setback: ByRate = ByRate(0.35, 0.15)
    weight_growth: float = 5  # the factor since the start
    setback_with_growth: ByRate = ByRate(0.7, 0.6)
    large_update: float = 0.06  # of a layer's weights, in one step
    float16_peak: float = 2e4  # batches that were not measured hold values up to twice as large


LIMITS = Limits()
