"""One snapshot of any subject: chi, gain, q, participation and the spectrum."""

import functools
import math

import numpy as np
from threadpoolctl import ThreadpoolController

from critlab.measure.participation import participation, probe_participation
from critlab.measure.subject import Floats, Responses, Subject
from critlab.session.records import RangeFault, Snapshot, recorded, recorded_list

FULLY_PROBED_INPUTS = 16
# Input-probe pairs that bring chi's sampling error to about 0.3%.
_PAIRS_FOR_CHI = 768
# Below this mean square, a float32 tensor's smaller values are denormal or gone.
_SMALLEST_SQUARE = 1e-68


def measure(subject: Subject, probes: int, full: int = FULLY_PROBED_INPUTS) -> Snapshot:
    """The first `full` inputs get all the probes and give the ratios; the rest a few, for chi."""
    # Host matrices are small, and spinning BLAS threads would steal the kernels' cores.
    with _thread_pools().limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
        return _measure(subject, probes, full)


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _measure(subject: Subject, probes: int, full: int) -> Snapshot:
    layers, n_input, count = subject.layers, subject.n_input, len(subject.input_q)
    full = min(full, count)
    few = min(probes, math.ceil(_PAIRS_FOR_CHI / count))
    # For each layer and input: means over the probes, and the variance of `local`'s.
    q, local, chained, local_variance = np.empty((4, len(layers), count))
    own_ratio, probe_ratio, surviving = np.empty((3, len(layers)))

    def tally(index: int, inputs: slice, responses: Responses) -> None:
        q[index, inputs] = responses.q
        own, onward = _squared_norms(responses.local), _squared_norms(responses.chained)
        local[index, inputs], chained[index, inputs] = own.mean(axis=1), onward.mean(axis=1)
        local_variance[index, inputs] = own.var(axis=1) / np.float64(own.shape[1] - 1)

    for index, responses in enumerate(subject.respond(range(full), probes, gram=True)):
        layer = layers[index]
        tally(index, slice(full), responses)
        own_ratio[index] = participation(responses.local, min(layer.n_in, layer.n_out))
        probe_ratio[index] = probe_participation(responses.local)
        surviving[index] = participation(responses.chained, min(n_input, layer.n_out))
    if count > full:
        for index, responses in enumerate(subject.respond(range(full, count), few, gram=False)):
            tally(index, slice(full, None), responses)

    n_in = np.array([layer.n_in for layer in layers])
    mean_q, mean_chi = q.mean(axis=1), local.mean(axis=1) / n_in
    gain = chained.mean(axis=1) / n_input
    # The inputs are fixed, so the error is the probes' alone. With one probe of an input, the
    # spread between inputs has to stand in for it, and overstates it.
    if few > 1:
        chi_error = np.sqrt(local_variance.sum(axis=1)) / count / n_in
    else:
        chi_error = local.std(axis=1) / np.sqrt(np.float64(count - 1)) / n_in

    signal_fault = range_fault(mean_q)
    tangent_fault = range_fault(gain * n_input / np.array([layer.n_out for layer in layers]))
    if signal_fault:
        for values in (mean_q, mean_chi, chi_error, own_ratio, probe_ratio):
            values[signal_fault.layer :] = np.nan
    faults = [fault for fault in (signal_fault, tangent_fault) if fault]
    fault = min(faults, key=lambda fault: fault.layer, default=None)
    if fault:
        gain[fault.layer :] = surviving[fault.layer :] = np.nan

    singular_values, effective_rank = _mean_spectrum(subject)
    if fault:
        singular_values[:], effective_rank = np.nan, np.nan
    return Snapshot(
        chi=recorded_list(mean_chi),
        chi_error=recorded_list(chi_error),
        gain=recorded_list(gain),
        q=recorded_list(mean_q),
        q_input=recorded(subject.input_q.mean()),
        participation=recorded_list(own_ratio),
        probe_participation=recorded_list(probe_ratio),
        surviving=recorded_list(surviving),
        singular_values=recorded_list(singular_values),
        effective_rank=recorded(effective_rank),
        range_fault=fault,
    )


def _squared_norms(responses: Floats) -> Floats:
    return responses if responses.ndim == 2 else responses.diagonal(axis1=1, axis2=2)


def range_fault(mean_squares: Floats) -> RangeFault | None:
    """The first layer out of float32's range. An exact zero is a dead layer, not a fault."""
    for index, value in enumerate(mean_squares):
        if not math.isfinite(value):
            return RangeFault(index, "overflow")
        if 0 < value < _SMALLEST_SQUARE:
            return RangeFault(index, "underflow")
    return None


def _mean_spectrum(subject: Subject) -> tuple[Floats, float]:
    chunks = list(subject.spectra())
    if not chunks:
        return np.empty(0), np.nan
    values = np.concatenate([chunk.values for chunk in chunks])
    ranks = np.concatenate([chunk.effective_rank for chunk in chunks])
    return values.mean(axis=0), float(ranks.mean())
