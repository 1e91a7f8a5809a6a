"""One snapshot of any subject: which inputs get which estimators, and in what chunks."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from threadpoolctl import ThreadpoolController

from critlab.measure.activity import Activity
from critlab.measure.hutchinson import squared_frobenius_norm, standard_error
from critlab.measure.maps import maps_at
from critlab.measure.participation import participation, probe_participation
from critlab.measure.rademacher import PACK, Rademacher
from critlab.measure.spectrum import spectrum_at
from critlab.measure.subject import Budget, Floats, LayerProducts, Outline, Subject, chunks
from critlab.session.records import Layer, Maps, RangeFault, Snapshot, recorded, recorded_list

# Input-probe pairs that bring chi's sampling error to about 0.3%.
_PAIRS_FOR_CHI = 768
# Below this mean square, a float32 tensor's smaller values are denormal or gone.
_SMALLEST_SQUARE = 1e-68
_PROBE_STREAM = 3  # tells these random numbers from the others of the same seed
_FROM_THE_INPUT = ("gain", "surviving")


def measure(subject: Subject, seed: int, mapped: Sequence[int | None] = ()) -> Snapshot:
    """The first inputs get Jacobian maps, one for each label in `mapped`, if they are images."""
    # Host matrices are small, and spinning BLAS threads would steal the kernels' cores.
    with _thread_pools().limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
        return _measure(subject, seed, mapped)


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _measure(subject: Subject, seed: int, mapped: Sequence[int | None]) -> Snapshot:
    outline, budget = subject.outline, subject.budget
    few = min(budget.probes, math.ceil(_PAIRS_FOR_CHI / budget.inputs))
    parts: dict[str, list[Floats]] = defaultdict(list)  # chunks, with the inputs along axis 0
    maps: list[Maps] = []
    for inputs in _chunks(budget, few):
        linear, gram = subject.linearize(inputs), inputs.start < budget.fully_probed
        probes = Rademacher(
            lambda pack: [seed, _PROBE_STREAM, pack * PACK], inputs, budget.probes if gram else few
        )
        by_layer = [
            _estimates(outline, layer, products, gram)
            for layer, products in zip(
                outline.layers, linear.layer_products(probes, gram), strict=True
            )
        ]
        for key in by_layer[0]:
            parts[key].append(np.stack([estimates[key] for estimates in by_layer], axis=1))
        parts["q_input"].append(linear.q_input)
        if inputs.start < budget.spectrum_inputs:
            spectrum = spectrum_at(linear, outline, seed)
            parts["singular_values"].append(spectrum.values)
            parts["effective_rank"].append(spectrum.effective_rank)
            labels = mapped[inputs.start : inputs.stop]
            if labels and outline.image and np.isfinite(spectrum.values).all():
                maps += maps_at(linear, spectrum, outline.image, labels)
            del spectrum
        del linear  # or two chunks' activations would be held at once

    by_input = {key: np.concatenate(values) for key, values in parts.items()}
    variances = by_input.pop("chi_variance")
    means = {key: values.mean(axis=0) for key, values in by_input.items()}
    means["chi_error"] = standard_error(by_input["chi"].T, variances.T, single_probe=few == 1)
    snapshot = _snapshot(outline, means, maps)
    activity = Activity(len(outline.layers))
    subject.observe(activity)
    usable = np.isfinite(means["q"])
    for key, values in activity.by_layer.items():
        snapshot.measures[key] = recorded_list(np.where(usable, values, np.nan))
    snapshot.measures |= {key: recorded(value) for key, value in activity.whole.items()}
    return snapshot


def _chunks(budget: Budget, few: int) -> Iterator[range]:
    """No chunk straddles the end of the fully probed inputs, nor of those with a spectrum."""
    edges = sorted({0, budget.fully_probed, budget.spectrum_inputs, budget.inputs})
    for start, stop in itertools.pairwise(edges):
        gram = start < budget.fully_probed
        yield from chunks(
            range(start, stop), budget.chunk_size(budget.probes if gram else few, gram)
        )


def _estimates(
    outline: Outline, layer: Layer, products: LayerProducts, gram: bool
) -> dict[str, Floats]:
    """One layer's measures at each input."""
    local, variance = squared_frobenius_norm(products.local)
    estimates = {
        "q": products.q,
        "chi": local / layer.n_in,
        "chi_variance": variance / layer.n_in**2,
        "gain": squared_frobenius_norm(products.chained)[0] / outline.n_input,
    }
    if gram:
        estimates["participation"] = participation(products.local, min(layer.n_in, layer.n_out))
        estimates["probe_participation"] = probe_participation(products.local)
        estimates["surviving"] = participation(products.chained, min(outline.n_input, layer.n_out))
    return estimates


def _snapshot(outline: Outline, means: dict[str, Floats], maps: list[Maps]) -> Snapshot:
    """Whatever depends on values that left float32 is stored as missing."""
    q_input = recorded(float(means.pop("q_input")))
    singular_values = means.pop("singular_values", np.empty(0))
    effective_rank = float(means.pop("effective_rank", np.nan))
    widths = np.array([layer.n_out for layer in outline.layers])
    signal_fault = range_fault(means["q"])
    tangent_fault = range_fault(means["gain"] * outline.n_input / widths)
    fault = min(filter(None, (signal_fault, tangent_fault)), key=lambda f: f.layer, default=None)
    for key, values in means.items():
        if own_fault := fault if key in _FROM_THE_INPUT else signal_fault:
            values[own_fault.layer :] = np.nan
    if fault:
        singular_values[:], effective_rank, maps = np.nan, np.nan, []
    return Snapshot(
        q_input=q_input,
        singular_values=recorded_list(singular_values),
        effective_rank=recorded(effective_rank),
        range_fault=fault,
        maps=maps,
        **{key: recorded_list(values) for key, values in means.items()},  # type: ignore[arg-type]
    )


def range_fault(mean_squares: Floats) -> RangeFault | None:
    """The first layer out of float32's range. An exact zero is a dead layer, not a fault."""
    for index, value in enumerate(mean_squares):
        if not math.isfinite(value):
            return RangeFault(index, "overflow")
        if 0 < value < _SMALLEST_SQUARE:
            return RangeFault(index, "underflow")
    return None
