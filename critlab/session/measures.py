"""The table of measures. A new measure is its estimator and one row here.

The file's checks, CSV, printed tables, panels, figures, comparisons and sweeps all read this table.
An estimator stores its values under the row's key in `Snapshot.measures`. A measure that is absent,
or all None, is left out everywhere.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from critlab.formatting import number, percent
from critlab.session import derived

if TYPE_CHECKING:  # the records import this table
    from critlab.session.records import Session, Snapshot, Values

Scale = Literal["log", "linear", "share"]  # a share is shown in per cent
# The first four have panels and figures that are drawn by hand. Each "general" measure gets a
# panel and a figure of its own. "evidence" is for the rules, and is only stored and exported.
Group = Literal["expansion", "raw", "directions", "outputs", "general", "evidence"]


def last(values: Values) -> float | None:
    return values[-1]


def last_known(values: Values) -> float | None:
    return next((value for value in reversed(values) if value is not None), None)


def largest(values: Values) -> float | None:
    return max((value for value in values if value is not None), default=None)


def smallest(values: Values) -> float | None:
    return min((value for value in values if value is not None), default=None)


def on_scale(value: float | None, scale: Scale) -> str:
    return percent(value) if scale == "share" else number(value)


class Measure(Struct, frozen=True):
    key: str  # in files, CSV and Python
    label: str  # short, in lower case
    help: str
    scale: Scale = "log"
    per_layer: bool = True  # or one value for the whole network
    group: Group = "general"
    signed: bool = False  # may be negative
    neutral: float | None = None  # the value at which nothing grows or shrinks
    # The one value that comparisons and sweeps keep of a snapshot. None leaves it out of them.
    summary: Callable[[Values], float | None] | None = last_known
    # For a measure that follows from others, and so is not stored.
    derive: Callable[[Session, Snapshot], Values | float | None] | None = None
    title: str = ""  # where there is room for more than the label

    @property
    def name(self) -> str:
        return self.title or self.label

    @property
    def summary_label(self) -> str:
        """The label of `value`, which says so if that is an extreme over the layers."""
        if self.summary in (largest, smallest):
            return f"{'max' if self.summary is largest else 'min'} {self.label}"
        return self.label

    @property
    def is_standard(self) -> bool:
        """Whether CSV and JSON have a place for it even if it was not measured."""
        return self.group not in ("general", "evidence")

    def has_column(self, session: Session, snapshots: Iterable[Snapshot]) -> bool:
        if self.key == "accuracy" and derived.is_regression(session):
            return False
        return self.is_standard or self.is_in(session, snapshots)

    def values(self, session: Session, snapshot: Snapshot) -> Values:
        """One for each layer, or just one for the whole network. None where it is absent."""
        found = self.derive(session, snapshot) if self.derive else getattr(snapshot, self.key)
        if isinstance(found, list):
            return found or [None] * len(session.layers)
        return [found]

    def value(self, session: Session, snapshot: Snapshot) -> float | None:
        """The one value that stands for the whole network."""
        return (self.summary or last_known)(self.values(session, snapshot))

    def predicted(self, session: Session) -> Values:
        """By mean-field theory, for each layer at the start. Empty if there is no prediction."""
        # The theory's chi is per unit.
        field = {"chi_per_unit": "chi", "chi": ""}.get(self.key, self.key)
        return getattr(session.theory, field, [])

    def is_in(self, session: Session, snapshots: Iterable[Snapshot]) -> bool:
        return any(last_known(self.values(session, s)) is not None for s in snapshots)

    def text(self, value: float | None) -> str:
        return on_scale(value, self.scale)


def _evidence(key: str, about: str, per_layer: bool = True) -> Measure:
    label = key.replace("_", " ")
    return Measure(
        key, label, about, per_layer=per_layer, group="evidence", signed=True, summary=None
    )


def _net_products(session: Session, snapshot: Snapshot) -> Values:
    """The product of chi per unit, rescaled as the net gain rescales the gain per unit."""
    products = derived.cumulative_product(derived.chi_per_unit(session, snapshot))
    gains = zip(
        derived.net_gains(session, snapshot), derived.gain_per_unit(session, snapshot), strict=False
    )
    for index, (product, (net, gain)) in enumerate(zip(products, gains, strict=False)):
        if product and gain:
            scaled = math.nan if net is None else product * (net / gain)
            products[index] = scaled if math.isfinite(scaled) else None
    return products


_ROWS = [
    Measure(
        "chi",
        "raw chi",
        "The factor by which one layer multiplies the squared size of a small change of its input."
        " It counts widening too.",
        group="raw",
        neutral=1,
        summary=None,
    ),
    Measure(
        "chi_error",
        "error",
        "The standard error of the raw chi.",
        group="raw",
        summary=None,
    ),
    Measure(
        "chi_per_unit",
        "chi",
        "Chi with the layer's widening taken out. At 1 the layer is critical.",
        group="expansion",
        neutral=1,
        summary=None,
        derive=derived.chi_per_unit,
    ),
    Measure(
        "product",
        "raw product",
        "The cumulative product of raw chi: the raw gain, if the layers were independent.",
        group="raw",
        neutral=1,
        summary=None,
        derive=lambda _, snapshot: derived.cumulative_product(snapshot.chi),
    ),
    Measure(
        "gain",
        "raw gain",
        "The factor by which the layers so far multiply the squared size of a small change of the"
        " network's input. It counts widening too.",
        group="raw",
        neutral=1,
        summary=None,
    ),
    Measure(
        "gain_per_unit",
        "gain per unit",
        "The gain with widening taken out.",
        group="evidence",
        neutral=1,
        summary=None,
        derive=derived.gain_per_unit,
    ),
    Measure(
        "net_product",
        "product",
        "The cumulative product of chi in the unit of the net gain: the net gain, if the layers"
        " were independent.",
        group="expansion",
        neutral=1,
        summary=None,
        derive=_net_products,
        title="cumulative product",
    ),
    Measure(
        "net_gain",
        "net gain",
        "The gain per unit from the input to this layer, relative to the signal where the network"
        " normalises it.",
        group="expansion",
        neutral=1,
        derive=derived.net_gains,
    ),
    Measure("q", "q", "The mean square of the layer's output.", group="expansion", summary=None),
    Measure(
        "q_input",
        "q of the input",
        "The mean square of the network's input.",
        per_layer=False,
        group="evidence",
        summary=None,
    ),
    Measure(
        "participation",
        "participation",
        "The number of directions that one layer's Jacobian really uses.",
        group="directions",
        summary=None,
    ),
    Measure(
        "probe_participation",
        "by probes",
        "The participation ratio of the probes' responses, which cannot exceed their number.",
        group="raw",
        summary=None,
    ),
    Measure(
        "surviving",
        "surviving",
        "The number of the input's directions that survive to this layer.",
        group="directions",
        summary=last,
        title="surviving directions",
    ),
    Measure("loss", "loss", "On the test set.", per_layer=False, group="outputs", signed=True),
    Measure(
        "train_loss",
        "training loss",
        "The mean over the steps since the snapshot before.",
        per_layer=False,
        group="outputs",
        signed=True,
        summary=None,
    ),
    Measure(
        "accuracy",
        "accuracy",
        "The share of the test set that is classified correctly.",
        scale="share",
        per_layer=False,
        group="outputs",
        signed=True,  # a user's own score may be anything
    ),
    Measure(
        "r2",
        "R²",
        "The share of the test targets' variance that a regression explains. A constant gets 0.",
        scale="linear",
        per_layer=False,
        signed=True,
        derive=derived.r_squared,
    ),
    Measure(
        "top_singular_value",
        "top singular value",
        "Of the Jacobian of the outputs with respect to the input.",
        per_layer=False,
        group="outputs",
        derive=lambda _, snapshot: next(iter(snapshot.singular_values), None),
    ),
    Measure(
        "effective_rank",
        "effective rank",
        "The number of that Jacobian's singular values that matter.",
        scale="linear",
        per_layer=False,
        group="outputs",
    ),
    Measure(
        "cosine",
        "input cosine",
        "The mean cosine between the layer's outputs for two inputs. At 1 they have merged.",
        scale="linear",
        signed=True,
        title="cosine between inputs",
    ),
    Measure(
        "token_cosine",
        "token cosine",
        "The mean cosine between two tokens of one input. At 1 they have merged.",
        scale="linear",
        signed=True,
        title="cosine between tokens",
    ),
    Measure(
        "cka",
        "CKA",
        "How far inputs that were alike still are: centred kernel alignment with the input, from 0"
        " for unrelated to 1 for the same geometry.",
        scale="linear",
        signed=True,
        title="CKA with the input",
    ),
    Measure(
        "dead",
        "dead units",
        "The share of the layer's rectifiers that are off for every input.",
        scale="share",
        summary=largest,
    ),
    Measure(
        "saturated",
        "saturated",
        "The share of a bounded activation's values that are at a bound, where it is flat.",
        scale="share",
        summary=largest,
        title="saturated units",
    ),
    Measure(
        "gradient",
        "gradient",
        "The norm of the loss's gradient with respect to the layer's weights.",
        summary=smallest,
    ),
    Measure(
        "update",
        "update",
        "The size of one step's change of the layer's weights, relative to the weights.",
        summary=largest,
    ),
    Measure(
        "attention_logit",
        "attention logit",
        "The largest logit of the layer's attention. Training suffers from about 1,000.",
        summary=largest,
        title="largest attention logit",
    ),
    Measure(
        "attention_entropy",
        "attention entropy",
        "1 where attention is even over the keys, and 0 where it picks one.",
        scale="linear",
        summary=smallest,
    ),
    *(
        _evidence(f"{key}_error", f"The standard error of the {name}, due to the probes.")
        for key, name in (
            ("gain", "raw gain"),
            ("participation", "participation ratio"),
            ("surviving", "surviving directions"),
        )
    ),
    _evidence("variation", "The share of the layer's q that differs between inputs."),
    _evidence("peak", "The largest value that the layer's matrix products and activations give."),
    _evidence("dimension", "The number of directions in which the inputs differ at this layer."),
    _evidence("weight", "The root mean square of the smallest of the layer's weight tensors."),
    _evidence(
        "weight_spread", "The range of the layer's weights over the largest: 0 if all alike."
    ),
    *(
        _evidence(key, about, per_layer=False)
        for key, about in {
            "observed_inputs": "The number of inputs that geometry and units are taken over.",
            "cosine_input": "The mean cosine between two different inputs.",
            "variation_input": "The share of the input's q that differs between inputs.",
            "dimension_input": "The number of directions in which the inputs differ.",
            "q_output": "The mean square of the network's output.",
            "variation_output": "The share of the output's q that differs between inputs.",
            "peak_head": "The largest value that the head gives.",
            "half_precision": "1 if training is known to run in float16.",
            "median_loss": "The median of the last 20 training losses.",
            "best_loss": "The lowest such median at any reading so far.",
            "rate": "The learning rate, where it is known.",
            "dead_head": "The share of the head's rectifiers that are off for every input.",
            "saturated_head": "The share of the head's bounded values that are at a bound.",
            "weight_spread_head": "The range of the head's weights over the largest.",
            "weight_head": "The root mean square of the smallest of the head's weight tensors.",
        }.items()
    ),
]
MEASURES = {measure.key: measure for measure in _ROWS}


SCORES = ("accuracy", "r2")  # of a classifier and of a regression: 1 is perfect


def score_measure(*sessions: Session) -> Measure:
    """What says best how these runs did."""
    return MEASURES["r2" if all(map(derived.is_regression, sessions)) else "accuracy"]


def in_group(*groups: Group) -> list[Measure]:
    return [measure for measure in MEASURES.values() if measure.group in groups]


def present(session: Session, *groups: Group) -> list[Measure]:
    """The groups' measures that a session has, told quickly by its first and last snapshots."""
    outer = session.snapshots[:2] + session.snapshots[-2:]
    return [measure for measure in in_group(*groups) if measure.is_in(session, outer)]


def summarised() -> list[Measure]:
    """The measures that comparisons and sweeps show."""
    return [m for m in MEASURES.values() if m.summary and m.group != "evidence"]
