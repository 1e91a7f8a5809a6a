"""One snapshot of any subject: which inputs get which estimators, and in what chunks."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from critlab.measure.activity import Activity
from critlab.measure.hutchinson import squared_frobenius_norm, standard_error
from critlab.measure.maps import maps_at
from critlab.measure.participation import participation, probe_participation
from critlab.measure.rademacher import PACK, Rademacher
from critlab.measure.spectrum import spectrum_at
from critlab.measure.subject import (
    Budget,
    Floats,
    LayerProducts,
    Linearization,
    Outline,
    Subject,
    chunks,
)
from critlab.process_wide import one_blas_thread
from critlab.session.records import Layer, Maps, RangeFault, Snapshot, recorded, recorded_list

# Below this mean square, a float32 tensor's smaller values are denormal or gone.
_SMALLEST_SQUARE = 1e-68
_PROBE_STREAM = 3  # tells these random numbers from the others of the same seed
_HELD_PRODUCTS = 2**16  # as many as stay in the cache
_WITH_ERRORS = ("chi", "gain", "participation", "surviving")
_FROM_THE_INPUT = ("gain", "surviving", "gain_error", "surviving_error")

Parts = dict[str, list[Floats]]  # each measure's chunks, with the inputs along the first axis


def measure(subject: Subject, seed: int, mapped: Sequence[int | None] = ()) -> Snapshot:
    """The first inputs get Jacobian maps, one for each label in `mapped`, if they are images."""
    with measuring():
        return _measure(subject, seed, mapped)


@contextlib.contextmanager
def measuring() -> Iterator[None]:
    # Host matrices are small, and spinning BLAS threads would steal the kernels' cores.
    with one_blas_thread(), np.errstate(all="ignore"):
        yield


def _measure(subject: Subject, seed: int, mapped: Sequence[int | None]) -> Snapshot:
    outline, budget = subject.outline, subject.budget
    parts: Parts = defaultdict(list)
    maps: list[Maps] = []
    for inputs, count, gram in _chunks(budget):
        linear = subject.linearize(inputs)
        probes = Rademacher(lambda pack: [seed, _PROBE_STREAM, pack * PACK], inputs, count)
        groups = _in_groups(outline.layers, linear.layer_products(probes, gram))
        by_group = [_estimates(outline, layers, products, gram) for layers, products in groups]
        for key in by_group[0]:
            parts[key].append(np.concatenate([estimates[key] for estimates in by_group]).T)
        parts["q_input"].append(linear.q_input)
        with_spectrum = range(inputs.start, min(inputs.stop, budget.spectrum_inputs))
        for part in chunks(with_spectrum, budget.spectrum_chunk):
            linear = linear if part == inputs else subject.linearize(part)
            maps += _add_spectrum(parts, subject, linear, seed, mapped[part.start : part.stop])
        del linear, groups  # or two chunks' activations would be held at once

    by_input = {key: np.concatenate(values) for key, values in parts.items()}
    means = {}
    for key in _WITH_ERRORS:
        means[f"{key}_error"] = standard_error(by_input[key], by_input.pop(f"{key}_variance"))
    means |= {key: values.mean(axis=0) for key, values in by_input.items()}
    for key in ("chi", "gain"):
        # Where samples interact, noise can swamp a small estimate and even make it negative.
        means[key] = np.where(means[key] < 0, means[f"{key}_error"], means[key])
    snapshot = _snapshot(outline, means, maps)
    activity = Activity(len(outline.layers))
    subject.observe(activity)
    snapshot.measures |= activity.recorded(usable=np.isfinite(means["q"]))
    return snapshot


def _chunks(budget: Budget) -> Iterator[tuple[range, int, bool]]:
    """Inputs, the probes that each gets, and whether they give Gram matrices."""
    for inputs, probes, gram in (
        (range(budget.fully_probed), budget.probes, True),
        (range(budget.fully_probed, budget.inputs), budget.few_probes, False),
    ):
        for chunk in chunks(inputs, budget.chunk_size(probes, gram)):
            yield chunk, probes, gram


def _add_spectrum(
    parts: Parts, subject: Subject, linear: Linearization, seed: int, labels: Sequence[int | None]
) -> list[Maps]:
    outline = subject.outline
    spectrum = spectrum_at(linear, outline, subject.budget.spectrum_passes, seed)
    parts["singular_values"].append(spectrum.values)
    parts["effective_rank"].append(spectrum.effective_rank)
    if labels and outline.image and np.isfinite(spectrum.values).all():
        return maps_at(linear, spectrum, outline.image, labels)
    return []


def _in_groups(
    layers: list[Layer], products: Iterator[LayerProducts]
) -> Iterator[tuple[list[Layer], LayerProducts]]:
    """Stacked for several layers at once, since they are small and each call has its price."""
    held: list[LayerProducts] = []
    for end, (_, own) in enumerate(zip(layers, products, strict=True), 1):
        held.append(own)
        if end == len(layers) or len(held) * own.local.size >= _HELD_PRODUCTS:
            stacked = LayerProducts(*map(np.array, zip(*held, strict=True)))
            yield layers[end - len(held) : end], stacked
            held = []


def _estimates(
    outline: Outline, layers: list[Layer], products: LayerProducts, gram: bool
) -> dict[str, Floats]:
    """Each measure, shaped (layers, inputs)."""
    estimates = {"q": products.q}
    layer_in, layer_out = np.array([(each.n_in, each.n_out) for each in layers], float).T[..., None]
    for size, ratio, own, n_in in (
        ("chi", "participation", products.local, layer_in),
        ("gain", "surviving", products.chained, outline.n_input),
    ):
        squares = own.diagonal(axis1=-2, axis2=-1) if gram else own
        square, variance = squared_frobenius_norm(squares)
        estimates[size], estimates[f"{size}_variance"] = square / n_in, variance / n_in**2
        if gram:
            largest = np.minimum(n_in, layer_out)
            estimates[ratio], estimates[f"{ratio}_variance"] = participation(own, largest)
    if gram:
        estimates["probe_participation"] = probe_participation(products.local)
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
    lists = {key: recorded_list(values) for key, values in means.items()}
    fields = {key: lists.pop(key) for key in Snapshot.__struct_fields__ if key in lists}
    return Snapshot(
        q_input=q_input,
        singular_values=recorded_list(singular_values),
        effective_rank=recorded(effective_rank),
        range_fault=fault,
        maps=maps,
        measures={**lists},
        **fields,  # type: ignore[arg-type]
    )


def range_fault(mean_squares: Floats) -> RangeFault | None:
    """The first layer out of float32's range. An exact zero is a dead layer, not a fault."""
    for index, value in enumerate(mean_squares):
        if not math.isfinite(value):
            return RangeFault(index, "overflow")
        if 0 < value < _SMALLEST_SQUARE:
            return RangeFault(index, "underflow")
    return None
