"""The `criticality.json` of the original script, converted to a session as it is loaded.

It holds each layer's raw chi and probe participation before and after training, and the two
accuracies. Every other measure is absent.
"""

import json

import msgspec

from critlab.session.records import Layer, Session, Snapshot, recorded, recorded_list

# Constants of the script: no option changes them, and it does not write them down.
_INPUT_SIZE, _LAYER_SIZE = 14 * 14, 16 * 14 * 14
_NOTE = (
    "This file is from the original script. It holds no gains and no step counts: step 1 stands"
    " for the end of training. The layers' sizes are the script's constants, 14 x 14 inputs and 16"
    " channels. If you edited those, trust only the raw chi of the first layer."
)


class _Probed(msgspec.Struct):
    chi: float | None
    pr: float | None = None
    n_probe: int | None = None


class _File(msgspec.Struct):
    init: list[_Probed]
    trained: list[_Probed] = []
    acc_init: float | None = None
    acc_trained: float | None = None


def read_original(text: str | bytes) -> Session | None:
    """None if `text` is not the script's file. A `ValueError` says what is wrong with one."""
    try:
        document = json.loads(text)  # unlike msgspec, it reads the NaN that the script writes
    except (ValueError, RecursionError):
        return None
    if not isinstance(document, dict) or "init" not in document or "format" in document:
        return None
    file = msgspec.convert(document, _File)
    if not file.init or len(file.trained) not in (0, len(file.init)):
        raise ValueError(f"`init` has {len(file.init)} layers and `trained` {len(file.trained)}")
    stages = [(file.init, file.acc_init), (file.trained, file.acc_trained)]
    return Session(
        status="finished",
        config={"probes": file.init[0].n_probe},
        layers=[
            Layer(f"layer{index + 1}", _LAYER_SIZE if index else _INPUT_SIZE, _LAYER_SIZE)
            for index in range(len(file.init))
        ],
        notes=[_NOTE],
        snapshots=[
            _snapshot(step, layers, accuracy)
            for step, (layers, accuracy) in enumerate(stages)
            if layers
        ],
    )


def _snapshot(step: int, layers: list[_Probed], accuracy: float | None) -> Snapshot:
    return Snapshot(
        step=step,
        accuracy=recorded(accuracy),
        chi=recorded_list(layer.chi for layer in layers),
        probe_participation=recorded_list(layer.pr for layer in layers),
    )
