"""Before a GPU is first trusted, it does a tiny job that uses every primitive.

The CPU's results come from a file, as compiling its kernels would take longer than all the rest.
To write that again: python -m critlab.core.devices.gpu.selfcheck
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.core.devices.interface import LANES, Array, Device, Norm, Rates, Samples
from critlab.core.devices.kernel_cache import keep, recall

_EXPECTED = Path(__file__).with_name("selfcheck.json")
_TOLERANCE = 1e-3  # of a result's largest value; rounding gives about 1e-6
_SIDE, _CHANNELS, _BATCH = 4, 3, 20
_CLASSES = _SIDE * _SIDE // 4 * _CHANNELS
# Both layers have one shape, since each shape is three more kernels to compile.
_SHAPES = {
    "first layer": (_CHANNELS, 3, 3, _CHANNELS),
    "first bias": (_CHANNELS,),
    "gamma": (_SIDE, _SIDE, _CHANNELS),
    "beta": (_SIDE, _SIDE, _CHANNELS),
    "second layer": (_CHANNELS, 3, 3, _CHANNELS),
    "second bias": (_CHANNELS,),
}
_SIZE = 17 * LANES  # room for all of them


def check_once(device: Device, setting: str) -> list[str]:
    """The results that differ. A pass is remembered for this `setting` and these kernels."""
    if recall("gpu", "passed", setting) is not None:
        return []
    device.compile_ahead(lambda: exercise(device))
    wrong = [name for name, gap in differences(device).items() if not gap <= _TOLERANCE]
    if not wrong:
        keep("gpu", "passed", setting, b"")
    return wrong


def differences(device: Device) -> dict[str, float]:
    """How far each result is from the CPU's, over its largest value."""
    found = exercise(device)
    return {
        name: float(np.abs(found[name].ravel() - expected).max() / np.abs(expected).max())
        for name, expected in json.loads(_EXPECTED.read_text()).items()
    }


def _views(flat: Array) -> dict[str, Array]:
    views, start = {}, 0
    for name, shape in _SHAPES.items():
        end = start + int(np.prod(shape))
        views[name], start = flat[start:end].reshape(shape), end
    return views


def exercise(device: Device) -> dict[str, NDArray[Any]]:
    """Three replayed training steps of a small network, then some probes of it."""
    random = np.random.RandomState(0)  # unlike a Generator's, its numbers never change
    images = random.standard_normal((50, _SIDE, _SIDE, _CHANNELS)).astype(np.float32)
    labels = random.randint(_CLASSES, size=50, dtype=np.int32)
    samples = Samples(device.upload(images), device.upload(labels))
    values = device.upload(random.standard_normal(_SIZE).astype(np.float32) / 2)
    gradient, moments = device.zeros((_SIZE,)), device.zeros((2, _SIZE))
    step, losses = device.zeros((1,), np.int64), device.zeros((3,))
    rates = Rates(device.upload(np.array([0.01, 0.02], np.float32)))
    weights, d = _views(values), _views(gradient)
    image, norm = (_SIDE, _SIDE), Norm(weights["gamma"], weights["beta"])

    def convolve(x: Array, layer: str = "first") -> Array:
        return device.convolve(x, weights[f"{layer} layer"], weights[f"{layer} bias"], 1, image)

    def train() -> None:
        x, y = device.draw(samples, step, 0, _BATCH, _BATCH, 0.1)
        h, at = device.activate(convolve(x), "relu", norm)
        top = convolve(h, "second")
        pooled = device.pool(top)
        scores, d_logits = device.cross_entropy(pooled.reshape(len(x), 1, 1, -1, LANES), y, _BATCH)
        d_top = device.pool_back(d_logits.reshape(pooled.shape), top)
        device.convolve_gradient(h, d_top, 1, d["second layer"], d["second bias"])
        dh = device.convolve_back(d_top, weights["second layer"], 1, image)
        device.hold_gain(x, h, dh, 0.1, 0.1, True)
        dz = device.activate_back(dh, at, Norm(d["gamma"], d["beta"]))
        device.convolve_gradient(x, dz, 1, d["first layer"], d["first bias"])
        device.update("adam", values, gradient, moments, step, rates)
        device.finish_step(scores, _BATCH, losses, step)

    replay = device.replayable(train)
    for _ in range(len(losses)):
        replay()

    x, taken = device.take(samples, 5, 10)
    probes = device.rademacher(random.randint(1 << LANES, size=(2, *x.shape[1:4]), dtype=np.uint16))
    h, at = device.activate(convolve(x), "relu", norm)
    tangent = device.pool_jvp(device.activate_jvp(convolve(probes), at), h)
    device.add_scaled(tangent[:1], 0.5, tangent[1:2])
    targets = device.upload(random.standard_normal((_CLASSES, h.size // LANES)).astype(np.float32))
    return {
        "the squared error": device.download(device.squared_error(h, taken, targets, 10)[0]),
        "the loss": device.download(losses),
        **{f"the {name} gradient": device.download(array) for name, array in d.items()},
        "the optimiser": device.download(moments),
        "the weights": device.download(values),
        "tangents": device.download(tangent),
        "squared norms": device.squared_norms(tangent),
        "Gram matrices": device.gram(tangent),
    }


def _write_expected() -> None:
    from critlab.core.devices.cpu.device import CpuDevice

    lines = [
        f'"{name}": [{",".join(f"{value:.7g}" for value in values.ravel())}]'
        for name, values in exercise(CpuDevice()).items()
    ]
    _EXPECTED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    _write_expected()
