"""A stacked LSTM, GRU or RNN, run one layer at a time so that each is a block."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from critlab.models.torch.cuts import cut_by
from critlab.models.tracing.dataflow import FINAL_STATES, Dataflow

RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")


def is_stacked(args: Any) -> bool:
    return bool(args[5 if _is_packed(args) else 4] > 1)


def _is_packed(args: Any) -> bool:
    return isinstance(args[1], Tensor) and not args[1].is_floating_point()


def layer_by_layer(flow: Dataflow, kind: str, func: Callable[..., Any], args: Any) -> Any:
    """`func` and `args` are those of the one call that PyTorch makes for the whole stack."""
    packed = _is_packed(args)
    signal, sizes = args[0], args[1:2] if packed else ()
    initial, weights, has_biases, layers, dropout, training, *layout = args[1 + packed :]
    is_lstm, each, module = kind == "lstm", len(weights) // layers, flow.module
    starts = [state.chunk(layers) for state in (initial if is_lstm else [initial])]
    finals, cut = [], cut_by(kind)
    for layer in range(layers):
        own, start = weights[layer * each : (layer + 1) * each], [s[layer] for s in starts]
        signal = flow.enter(f"{module}.{layer}".lstrip("."), kind.upper(), signal)
        state = start if is_lstm else start[0]
        results = func(signal, *sizes, state, own, has_biases, 1, 0.0, training, *layout)
        matrices = tuple(weight for weight in own if weight.ndim > 1)
        signal, *final = flow.operation(kind, [signal], results, matrices, cut)
        finals.append(final)
        if layer < layers - 1:
            if dropout and training:
                (signal,) = flow.operation(
                    "dropout", [signal], [functional.dropout(signal, dropout)]
                )
            signal = _by_way_of_rows(flow, signal, *sizes) if packed else signal
        signal = flow.leave(signal)
    # A model that reads the final states takes the top layer's, so the others count as no skip.
    stacked = [torch.cat(states) for states in zip(*finals, strict=True)]
    return signal, *(
        flow.operation(FINAL_STATES, [top], [states])[0]
        for top, states in zip(finals[-1], stacked, strict=True)
    )


def _by_way_of_rows(flow: Dataflow, data: Tensor, sizes: Tensor) -> Any:
    """Packed values have no axis of samples to be read along, so they are padded for a moment."""
    padded, lengths = torch._pad_packed_sequence(data, sizes, True, 0.0, len(sizes))
    (padded,) = flow.operation("pad_packed_sequence", [data], [padded])
    data, _ = torch._pack_padded_sequence(padded, lengths, True)
    return flow.operation("pack_padded_sequence", [padded], [data])[0]
