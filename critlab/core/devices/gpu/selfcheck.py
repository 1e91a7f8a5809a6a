"""Before a GPU is first trusted, it does a tiny job that uses every primitive, as does the CPU."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from critlab.core.devices.interface import LANES, Array, Device, Norm, Samples
from critlab.core.devices.kernel_cache import cache_folder

_TOLERANCE = 1e-3  # of a result's largest value; rounding gives about 1e-6
_SIDE, _CHANNELS, _CLASSES, _BATCH = 4, 3, 3, 20
_SHAPES = {
    "convolution": (_CHANNELS, 3, 3, 2),
    "gamma": (_SIDE, _SIDE, _CHANNELS),
    "beta": (_SIDE, _SIDE, _CHANNELS),
    "dense": (_CLASSES, 1, 1, _SIDE * _SIDE // 4 * _CHANNELS),
    "bias": (_CLASSES,),
}
_SIZE = 16 * LANES  # room for all of them


def check_once(device: Device, setting: str) -> list[str]:
    """The results that differ. A pass is remembered for this `setting` and these kernels."""
    passed = cache_folder("gpu") / f"passed-{hashlib.sha256(setting.encode()).hexdigest()[:16]}"
    if passed.exists():
        return []
    from critlab.core.devices.cpu.device import CpuDevice

    expected = exercise(CpuDevice())
    wrong = [
        name
        for name, found in exercise(device).items()
        if not np.abs(found - expected[name]).max() <= _TOLERANCE * np.abs(expected[name]).max()
    ]
    if not wrong:
        passed.parent.mkdir(parents=True, exist_ok=True)
        passed.touch()
    return wrong


def _views(flat: Array) -> dict[str, Array]:
    views, start = {}, 0
    for name, shape in _SHAPES.items():
        end = start + int(np.prod(shape))
        views[name], start = flat[start:end].reshape(shape), end
    return views


def exercise(device: Device) -> dict[str, NDArray[Any]]:
    """Three replayed training steps of a small network, then some probes of it."""
    random = np.random.default_rng(0)
    images = random.standard_normal((50, _SIDE, _SIDE, 2), np.float32)
    labels = random.integers(_CLASSES, size=50, dtype=np.int32)
    samples = Samples(device.upload(images), device.upload(labels))
    values = device.upload(random.standard_normal(_SIZE, np.float32) / 2)
    gradient, moments = device.zeros((_SIZE,)), device.zeros((2, _SIZE))
    step, losses = device.zeros((1,), np.int64), device.zeros((3,))
    weights, d = _views(values), _views(gradient)
    image, norm = (_SIDE, _SIDE), Norm(weights["gamma"], weights["beta"])

    def convolve(x: Array) -> Array:
        return device.convolve(x, weights["convolution"], None, 1, image)

    def train() -> None:
        x, y = device.draw(samples, step, 0, _BATCH, _BATCH, 0.1)
        h, at = device.activate(convolve(x), "relu", norm)
        pooled = device.pool(h)
        flat = pooled.reshape(len(x), 1, 1, -1, LANES)
        logits = device.convolve(flat, weights["dense"], weights["bias"], 0, (1, 1))
        scores, d_logits = device.cross_entropy(logits, y, _BATCH)
        device.convolve_gradient(flat, d_logits, 0, d["dense"], d["bias"])
        d_flat = device.convolve_back(d_logits, weights["dense"], 0, (1, 1))
        dh = device.pool_back(d_flat.reshape(pooled.shape), h)
        device.hold_gain(x, h, dh, 0.1, 0.1, True)
        dz = device.activate_back(dh, at, Norm(d["gamma"], d["beta"]))
        device.convolve_gradient(x, dz, 1, d["convolution"], None)
        device.update("adam", values, gradient, moments, step, 0.01)
        device.finish_step(scores, _BATCH, losses, step)

    replay = device.replayable(train)
    for _ in range(len(losses)):
        replay()

    x, _ = device.take(samples, 5, 10)
    probes = device.rademacher(
        random.integers(1 << LANES, size=(3, *x.shape[1:4]), dtype=np.uint16)
    )
    h, at = device.activate(convolve(x), "relu", norm)
    tangent = device.pool_jvp(device.activate_jvp(convolve(probes), at), h)
    device.add_scaled(tangent[:1], 0.5, tangent[1:2])
    return {
        "the loss": device.download(losses),
        **{f"the {name} gradient": device.download(array) for name, array in d.items()},
        "the optimiser": device.download(moments),
        "the weights": device.download(values),
        "tangents": device.download(tangent),
        "squared norms": device.squared_norms(tangent),
        "Gram matrices": device.gram(tangent),
    }
