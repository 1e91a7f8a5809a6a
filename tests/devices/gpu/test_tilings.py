"""Every way in which the GPU cuts up a convolution or a norm gives the float64 result."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("numba_cuda", reason="NVIDIA's compilers are not installed")

from critlab.activations import NORM_EPSILON
from critlab.core.devices.gpu import activation, convolution, weight_gradient
from critlab.core.devices.gpu.convolution import Geometry
from critlab.core.devices.interface import LANES, Norm

# Blocks, geometry, and the multiprocessors to plan for: the fewer, the larger the tiles.
CASES = {
    "largest tile": (1, Geometry((3, 3, 9), (3, 3, 17), 2, 1), 1),
    "several stages": (1, Geometry((1, 1, 150), (1, 1, 33), 1, 0), 1),
    "three slices": (1, Geometry((2, 3, 2), (2, 3, 5), 3, 1), 5),
    "sixteen slices": (1, Geometry((1, 1, 515), (1, 1, 3), 1, 0), 132),
    "several parts": (2, Geometry((4, 3, 1), (3, 2, 2), 2, 0), 132),
    "once miscompiled": (2, Geometry((5, 5, 32), (2, 2, 9), 4, 0), 4),
    "pad wider than the image": (1, Geometry((1, 2, 2), (1, 2, 3), 5, 2), 3),
}


def convolution_results(device, packs, shape):
    """Pairs of what the device finds and what float64 does, tap by tap."""
    random = np.random.default_rng(0)
    (in_height, in_width, inputs), (height, width, outputs), size, pad = shape
    x = random.standard_normal((packs, *shape.source, LANES), np.float32)
    dz = random.standard_normal((packs, *shape.target, LANES), np.float32)
    weight = random.standard_normal((outputs, size, size, inputs), np.float32)
    bias = random.standard_normal(outputs, np.float32)

    padded = np.pad(x.astype(float), [(0, 0), (pad, size), (pad, size), (0, 0), (0, 0)])
    z = np.zeros(dz.shape) + bias[:, None]
    dx, d_weight = np.zeros(padded.shape), np.zeros(weight.shape)
    for down, right in itertools.product(range(size), repeat=2):
        window = np.s_[:, down : down + height, right : right + width]
        tap = weight[:, down, right].astype(float)
        z += tap @ padded[window]
        dx[window] += tap.T @ dz
        d_weight[:, down, right] = np.tensordot(dz, padded[window], [(0, 1, 2, 4)] * 2)
    dx = dx[:, pad : pad + in_height, pad : pad + in_width]
    d_bias = dz.sum(axis=(0, 1, 2, 4), dtype=float)

    x, dz, weight, bias = map(device.upload, (x, dz, weight, bias))
    found = [
        device.convolve(x, weight, bias, pad, (height, width)),
        device.convolve_back(dz, weight, pad, (in_height, in_width)),
        device.zeros(weight.shape),
        device.zeros(bias.shape),
    ]
    device.convolve_gradient(x, dz, pad, *found[2:])
    return zip(map(device.download, found), (z, dx, d_weight, d_bias), strict=True)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=3e-6 * np.abs(expected).max())


@pytest.mark.parametrize("case", CASES)
def test_a_tiling_gives_the_float64_convolution(gpu, monkeypatch, case):
    packs, shape, multiprocessors = CASES[case]
    choose = convolution.choose_tiling
    monkeypatch.setattr(
        convolution, "choose_tiling", lambda layer, _, count: choose(layer, False, count)
    )
    monkeypatch.setattr(gpu.runtime, "multiprocessors", multiprocessors)
    for found, expected in convolution_results(gpu, packs, shape):
        assert_close(found, expected)


def test_the_cases_are_what_they_say():
    tilings = {
        name: convolution.choose_tiling(shape, False, multiprocessors)
        for name, (_, shape, multiprocessors) in CASES.items()
    }
    assert tilings["largest tile"].sites == 4
    assert tilings["largest tile"].channel_groups == 2
    staged = tilings["several stages"]
    assert staged.slices * staged.turns * staged.strip < 150
    assert tilings["three slices"].slices == 3
    assert tilings["once miscompiled"][:5] == (12, 2, 1, 2, 4)
    assert tilings["sixteen slices"].slices == 16


@pytest.mark.parametrize(("most_whole", "parts"), [(0, 2), (5000, 1)], ids=["in parts", "whole"])
def test_a_norm_keeps_its_precision_far_from_zero(gpu, monkeypatch, most_whole, parts):
    """Its parts are uneven, and a thread has more features than it loads at once."""
    monkeypatch.setattr(activation, "MOST_WHOLE", most_whole)
    monkeypatch.setattr(activation, "MOST_PARTS", 2)
    features = 1100
    assert activation.partition(features, normed=True)[1] == parts
    random = np.random.default_rng(0)
    z, change = random.standard_normal((2, 2, 1, 1, features, LANES), np.float32)
    z += np.linspace(100, 105, features, dtype=np.float32)[:, None]
    gamma, beta = random.standard_normal((2, features), np.float32)

    h, at = gpu.activate(gpu.upload(z), "tanh", Norm(gpu.upload(gamma), gpu.upload(beta)))
    tangent = gpu.activate_jvp(gpu.upload(change), at)
    d_norm = Norm(gpu.zeros((features,)), gpu.zeros((features,)))
    dz = gpu.activate_back(gpu.upload(change), at, d_norm)

    def function(z, gamma, beta):
        return torch.layer_norm(z.mT, (features,), gamma, beta, NORM_EPSILON).tanh().mT

    z, gamma, beta, change = (torch.tensor(each).double() for each in (z, gamma, beta, change))
    expected = torch.func.jvp(lambda z: function(z, gamma, beta), (z,), (change,))
    expected += torch.func.vjp(function, z, gamma, beta)[1](change)
    for found, exact in zip((h, tangent, dz, *d_norm), expected, strict=True):
        np.testing.assert_allclose(gpu.download(found), exact, atol=2e-4)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    side=st.integers(1, 64),
    inputs=st.integers(1, 5000),
    outputs=st.integers(1, 5000),
    size=st.integers(1, 11),
    many_packs=st.booleans(),
    multiprocessors=st.integers(1, 200),
    tiles=st.sampled_from([convolution.THREAD_TILES, *zip(convolution.THREAD_TILES)]),
)
def test_any_layer_is_tiled_within_the_hardware_s_limits(
    side, inputs, outputs, size, many_packs, multiprocessors, tiles
):
    shape = Geometry((side, side, inputs), (side, side, outputs), size, size // 2)
    tiling = convolution.choose_tiling(shape, many_packs, multiprocessors, tiles)
    gradient = weight_gradient.choose_tiling(outputs, size**2 * inputs + 1)
    for kernel in (  # each also asserts that its plan fits a thread's arrays
        convolution.convolve(shape, tiling, back=False),
        weight_gradient.weight_gradient(shape, gradient, biased=True),
    ):
        assert kernel.threads <= 256
        assert kernel.shared_bytes <= 48 * 1024


@pytest.mark.parametrize(
    "shape",
    [
        Geometry((14, 14, 16), (14, 14, 16), 3, 1),
        Geometry((28, 28, 64), (28, 28, 64), 3, 1),
        Geometry((14, 14, 6), (10, 10, 16), 5, 0),
        Geometry((1, 1, 1024), (1, 1, 1024), 1, 0),
    ],
)
def test_the_usual_layers_spread_over_an_h100_at_batch_128(shape):
    forward = convolution.choose_tiling(shape, False, 132)
    assert convolution.count_ctas(shape, forward, packs=8) >= 128
    gradient = weight_gradient.choose_tiling(shape.target[2], shape.size**2 * shape.source[2])
    sites = 8 * shape.target[0] * shape.target[1]
    parts = -(-sites // weight_gradient.sites_per_part(gradient, sites, 132))
    assert 100 <= parts * gradient.row_tiles * gradient.column_tiles <= 3 * 132
