"""A weights file: an .npz in PyTorch's axis order, which says how inputs must be scaled."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.config.option import did_you_mean
from critlab.core.nn.parameters import Parameters
from critlab.data import Dataset
from critlab.data.npz import read_arrays
from critlab.errors import InputError

INPUT, OUTPUT = "input.", "output."
# In full, since a user's model may have a module named `input` or `output`.
_OF_THE_DATA = {
    *(INPUT + name for name in ("offset", "scale", "shape", "classes", "features", "fill")),
    *(OUTPUT + name for name in ("offset", "scale")),
}


def input_arrays(data: Dataset) -> dict[str, NDArray[Any]]:
    """The network takes (value in the file - offset) / scale, where a gap's value is `fill`.

    A regression's prediction is the network's output * scale + offset.
    """
    arrays = {
        "offset": data.scaling.offset,
        "scale": data.scaling.scale,
        "shape": np.array(data.shape),
        "classes": np.array(data.classes, str),
    }
    if data.fill is not None:
        arrays |= {"features": np.array(data.features), "fill": data.fill}
    arrays = {INPUT + name: array for name, array in arrays.items()}
    if targets := data.target_scaling:
        arrays |= {f"{OUTPUT}offset": targets.offset, f"{OUTPUT}scale": targets.scale}
    return arrays


def network_arrays(arrays: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """A weights file's, without those that describe the data."""
    return {key: array for key, array in arrays.items() if key not in _OF_THE_DATA}


def read_weights(path: Path, parameters: Parameters) -> dict[str, NDArray[Any]]:
    """The file's arrays, checked against the network. Biases and norms may be missing."""
    arrays = network_arrays(read_arrays(path))
    known = parameters.by_name
    remedy = "Give the --arch, --depth, --norm and sizes of the network that it came from."
    for name, array in arrays.items():
        if name not in known:
            hint = did_you_mean(name, known.keys() - arrays.keys()) or f" {remedy}"
            raise InputError(f"{path} has {name!r}, which this network does not.{hint}")
        if array.shape != known[name].file_shape:
            raise InputError(
                f"{path}: {name} has shape {array.shape}, and this network needs "
                f"{known[name].file_shape}. {remedy}"
            )
        if array.dtype.kind not in "fiu" or not (abs(array) <= np.finfo(np.float32).max).all():
            raise InputError(f"{path}: {name} must hold finite float32 numbers. Use a sound file.")
    for name, parameter in known.items():
        if parameter.role == "weight" and name not in arrays:
            raise InputError(f"{path} lacks {name}. {remedy}")
    return arrays
