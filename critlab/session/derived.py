"""Quantities that follow from a snapshot and are therefore not stored."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the records import this module, through the table of measures
    from critlab.session.records import Session, Snapshot, Values


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def is_regression(session: Session) -> bool:
    """That critlab trained. A watched loop's config may have any keys."""
    return session.config.get("loss") == "squared" and session.constant_loss is not None


def r_squared(session: Session, snapshot: Snapshot) -> float | None:
    if snapshot.loss is None or not session.constant_loss or not is_regression(session):
        return None
    return _finite(1 - snapshot.loss / session.constant_loss)


def input_size(session: Session) -> int:
    return session.n_input or session.layers[0].n_in


def chi_per_unit(session: Session, snapshot: Snapshot) -> Values:
    """chi · n_in / n_out: the literature's χ, for which 1 is critical."""
    return [
        None if chi is None else _finite(chi * layer.n_in / layer.n_out)
        for chi, layer in zip(snapshot.chi, session.layers, strict=False)
    ]


def gain_per_unit(session: Session, snapshot: Snapshot) -> Values:
    return [
        None if gain is None else _finite(gain * input_size(session) / layer.n_out)
        for gain, layer in zip(snapshot.gain, session.layers, strict=False)
    ]


def cumulative_product(values: Values) -> Values:
    """Running products, None from the first missing value or overflow on."""
    products: Values = []
    product = 1.0
    for value in values:
        product *= math.nan if value is None else value
        products.append(_finite(product))
    return products


def net_gains(session: Session, snapshot: Snapshot) -> Values:
    """The gain per unit from the input to each layer, without the scale that norms take out.

    A norm forgives only what comes before it. Up to the last one the gain is relative to the
    signal; past it, the signal is taken to have left the norm with a mean square of 1.
    """
    gains, normalised = gain_per_unit(session, snapshot), normalised_layers(session)
    if not session.normalised:
        return gains
    sizes = [*snapshot.q[:normalised], *[1.0] * len(gains)]
    return [_relative(gain, snapshot.q_input, q) for gain, q in zip(gains, sizes, strict=False)]


def _relative(gain: float | None, q_input: float | None, q: float | None) -> float | None:
    if gain == 0:
        return 0.0
    return _finite(gain * q_input / q) if gain and q_input and q else None


def expected_surviving(session: Session, depth: int) -> float:
    """The directions that `depth` random ReLU layers of these widths would leave."""
    return 1 / (1 / input_size(session) + sum(2 / layer.n_out for layer in session.layers[:depth]))


def normalised_layers(session: Session) -> int:
    count = session.structure.normalised_layers
    return 0 if not session.normalised else len(session.layers) if count is None else count
