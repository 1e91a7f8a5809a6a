"""Every primitive of every device that is present, against float64 PyTorch."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

from critlab.core.devices import maths
from critlab.core.devices.cpu.device import CpuDevice
from critlab.core.devices.interface import LANES, Norm, Rates, Samples
from tests.oracle import (
    ACTIVATIONS,
    assert_close,
    channels_first,
    channels_last,
    to_samples,
    to_tensor,
)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def exact(array):
    return torch.tensor(array, dtype=torch.float64, requires_grad=True)


def large(*values):
    return pytest.param(*values, marks=pytest.mark.large)


def random_convolutions(count):
    random = np.random.default_rng(1)
    for _ in range(count):
        height, width, side = (int(n) for n in random.integers(1, [10, 10, 8]))
        c_in, c_out, packs = (int(n) for n in random.integers(1, [52, 28, 6]))
        yield large(packs, height, width, c_in, c_out, side, True)


@pytest.mark.parametrize(
    ("packs", "height", "width", "c_in", "c_out", "side", "padded"),
    [
        (1, 3, 4, 2, 3, 3, True),
        (2, 4, 3, 1, 2, 2, False),
        (3, 1, 1, 19, 5, 1, True),
        large(8, 14, 14, 16, 16, 3, True),
        large(3, 14, 14, 6, 16, 5, False),
        large(2, 9, 7, 32, 9, 5, False),
        large(2, 28, 28, 1, 6, 5, True),
        large(5, 1, 1, 400, 120, 1, True),
        large(2, 1, 1, 1024, 48, 1, True),
        large(3, 5, 4, 64, 7, 1, True),
        large(2, 1, 1, 16, 16, 3, True),
        large(14, 1, 1, 1100, 300, 1, True),
        large(1, 13, 11, 37, 46, 3, True),  # these three by Winograd's algorithm
        large(3, 11, 8, 70, 23, 3, False),
        large(1, 4, 4, 96, 96, 3, True),
        large(4, 12, 11, 1, 2, 10, False),
        *random_convolutions(40),
    ],
)
def test_convolution_and_its_gradients(device, packs, height, width, c_in, c_out, side, padded):
    x, weight = normal(packs * LANES, height, width, c_in), normal(c_out, side, side, c_in)
    bias = normal(c_out)
    exact_x, exact_weight, exact_bias = exact(x), exact(weight), exact(bias)
    pad = (side - 1) // 2 if padded else 0
    framed = functional.pad(
        exact_x.permute(0, 3, 1, 2), [pad, side // 2] * 2 if padded else [0] * 4
    )
    z = functional.conv2d(framed, exact_weight.permute(0, 3, 1, 2), exact_bias).permute(0, 2, 3, 1)
    dz = normal(*z.shape, seed=1)
    z.backward(torch.tensor(dz))

    x, dz, weight = to_tensor(device, x), to_tensor(device, dz), device.upload(weight)
    size = tuple(z.shape[1:3])
    biased = device.convolve(x, weight, device.upload(bias), pad, size)
    assert_close(to_samples(device, biased), z.detach())
    assert_close(
        to_samples(device, device.convolve(x, weight, None, pad, size)), z.detach().numpy() - bias
    )
    dx = device.convolve_back(dz, weight, pad, (height, width))
    assert_close(to_samples(device, dx), exact_x.grad)
    d_weight, d_bias = device.upload(normal(*weight.shape)), device.upload(bias)  # overwritten
    device.convolve_gradient(x, dz, pad, d_weight, d_bias)
    assert_close(device.download(d_weight), exact_weight.grad)
    assert_close(device.download(d_bias), exact_bias.grad)


@pytest.mark.parametrize(
    ("count", "height", "width", "c_in", "c_out", "side"),
    [
        large(6, 1, 1, 1100, 7, 1),
        large(2, 1, 1, 3, 2, 3),
        large(2, 3, 2, 800, 100, 2),
        *(large(*case.values[:-1]) for case in random_convolutions(20)),
    ],
)
def test_tensors_of_one_lane_give_what_a_pack_would(count, height, width, c_in, c_out, side):
    device, pad, size = CpuDevice(), (side - 1) // 2, (height, width)
    weight, bias = device.upload(normal(c_out, side, side, c_in)), device.upload(normal(c_out))
    norm = Norm(*(device.upload(normal(height * width * c_in, seed=seed)) for seed in (2, 3)))

    def results(as_tensor):
        x = as_tensor(normal(count, height, width, c_in))
        dz = as_tensor(normal(count, height, width, c_out, seed=1))
        gradients = [device.upload(np.full_like(each, 7)) for each in (weight, bias, *norm)]
        device.convolve_gradient(x, dz, pad, *gradients[:2])
        dx = device.convolve_back(dz, weight, pad, size)
        h, at = device.activate(as_tensor(normal(count, height, width, c_in) + 30), "gelu", norm)
        tensors = [device.convolve(x, weight, bias, pad, size), dx, h]
        tensors.append(device.activate_back(device.upload(dx), at, Norm(*gradients[2:])))
        if min(size) > 1:
            tensors += [pooled := device.pool(x), device.pool_back(pooled, x)]
        return gradients + [to_samples(device, tensor)[:count] for tensor in tensors]

    one_lane = results(lambda samples: device.upload(samples[..., None]))
    for found, expected in zip(one_lane, results(partial(to_tensor, device)), strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize(
    ("activation", "normalised"),
    [
        *((name, False) for name in ACTIVATIONS),
        *((name, True) if name in ("relu", "tanh") else large(name, True) for name in ACTIVATIONS),
    ],
)
def test_activation_and_its_derivatives(device, activation, normalised):
    shape = (2, 3, 3)
    z, gamma, beta = 2 * normal(2 * LANES, *shape) + 1, normal(18) + 1, normal(18, seed=1)

    def function(z, gamma, beta):
        flat = z.flatten(1)
        flat = functional.layer_norm(flat, (18,), gamma, beta) if normalised else flat
        return ACTIVATIONS[activation](flat).reshape(z.shape)

    norm = Norm(device.upload(gamma), device.upload(beta)) if normalised else None
    h, at = device.activate(to_tensor(device, z), activation, norm)
    assert_close(to_samples(device, h), function(exact(z), exact(gamma), exact(beta)).detach())

    # Two rounds of probes over the same two packs.
    twice, probes = exact(np.concatenate([z, z])), normal(4 * LANES, *shape, seed=2)
    _, tangent = torch.func.jvp(
        lambda z: function(z, exact(gamma).detach(), exact(beta).detach()),
        (twice.detach(),),
        (exact(probes).detach(),),
    )
    assert_close(to_samples(device, device.activate_jvp(to_tensor(device, probes), at)), tangent)
    function(twice, exact(gamma), exact(beta)).backward(torch.tensor(probes))
    pulled = device.activate_back(to_tensor(device, probes), at, None)
    assert_close(to_samples(device, pulled), twice.grad)

    if normalised:
        d_norm, dh = Norm(device.upload(gamma), device.upload(beta)), probes[: len(z)]
        device.activate_back(to_tensor(device, dh), at, d_norm)
        gamma, beta = exact(gamma), exact(beta)
        function(exact(z), gamma, beta).backward(torch.tensor(dh))
        assert_close(device.download(d_norm.gamma), gamma.grad)
        assert_close(device.download(d_norm.beta), beta.grad)


@pytest.mark.large
@pytest.mark.parametrize("activation", ["tanh", "erf"])
def test_smooth_activations_keep_their_relative_accuracy(device, activation):
    sizes = np.geomspace(1e-30, 1e30, 4000)
    z = np.concatenate([sizes, -sizes, np.linspace(-6, 6, 8000)]).astype(np.float32)
    h, _ = device.activate(to_tensor(device, z.reshape(LANES, 1, 1, -1)), activation, None)
    expected = ACTIVATIONS[activation](exact(z)).detach()
    np.testing.assert_allclose(to_samples(device, h).ravel(), expected, rtol=6e-7)


EXACT_SLOPES = {  # autodiff's own would cancel in the tails
    "sigmoid": lambda x: x.sigmoid() * (-x).sigmoid(),
    "silu": lambda x: x.sigmoid() * (1 + x * (-x).sigmoid()),
    "selu": lambda x: torch.func.grad(lambda x: functional.selu(x).sum())(x),
}


@pytest.mark.parametrize("points", [16, large(4000)])
@pytest.mark.parametrize("activation", EXACT_SLOPES)
def test_values_and_slopes_are_right_over_all_of_float32(device, activation, points):
    sizes = np.geomspace(1e-35, 3e38, points)
    z = np.concatenate([sizes, -sizes, np.linspace(-110, 110, 2 * points)]).astype(np.float32)
    tensor = z.reshape(LANES, 1, 1, -1)
    h, at = device.activate(to_tensor(device, tensor), activation, None)
    slopes = device.activate_jvp(to_tensor(device, np.ones_like(tensor)), at)

    x = exact(z).detach()
    values, slopes = to_samples(device, h).ravel(), to_samples(device, slopes).ravel()
    np.testing.assert_allclose(values, ACTIVATIONS[activation](x), rtol=1e-6, atol=2e-36)
    kept = abs(z + 1.28) > 0.5  # SiLU's slope crosses 0 there, so it has no relative accuracy
    np.testing.assert_allclose(slopes[kept], EXACT_SLOPES[activation](x)[kept], 1e-6, 2e-36)


@pytest.mark.large
def test_norm_is_accurate_for_many_features_far_from_zero(device):
    z = normal(LANES, 64, 64, 48) + 100
    ones = np.ones(z[0].size, np.float32)
    norm = Norm(device.upload(ones), device.upload(0 * ones))
    h, _ = device.activate(to_tensor(device, z), "linear", norm)
    assert_close(to_samples(device, h), functional.layer_norm(exact(z), z.shape[1:]).detach())


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_nan_is_passed_on(device, activation):
    h, _ = device.activate(to_tensor(device, np.full((LANES, 1, 1, 2), np.nan)), activation, None)
    assert np.isnan(device.download(h)).all()


def test_an_overflowing_variance_is_not_silence(device):
    norm = Norm(device.upload(np.ones(8, np.float32)), device.zeros((8,)))
    h, _ = device.activate(to_tensor(device, 1e25 * normal(LANES, 1, 1, 8)), "relu", norm)
    assert np.isnan(device.download(h)).all()


@pytest.mark.parametrize("size", [(4, 2), (5, 3)])
def test_pooling_and_its_derivatives_with_ties(device, size):
    x = np.round(normal(LANES, *size, 2))
    twice = channels_first(np.concatenate([x, x])).contiguous().requires_grad_()
    pooled, winners = functional.max_pool2d(twice, 2, return_indices=True)
    dx, dy = normal(2 * LANES, *size, 2), normal(*channels_last(pooled).shape)
    pooled.backward(channels_first(dy))
    tangent = channels_first(dx).flatten(2).gather(2, winners.flatten(2)).reshape(pooled.shape)

    x = to_tensor(device, x)
    assert_close(to_samples(device, device.pool(x)), channels_last(pooled)[:LANES])
    assert_close(
        to_samples(device, device.pool_jvp(to_tensor(device, dx), x)), channels_last(tangent)
    )
    assert_close(
        to_samples(device, device.pool_back(to_tensor(device, dy), x)), channels_last(twice.grad)
    )


@pytest.mark.parametrize("position", range(4))
def test_pooling_passes_nan_on(device, position):
    x = normal(LANES, 2, 2, 1)
    x[:, position // 2, position % 2] = np.nan
    assert np.isnan(device.download(device.pool(to_tensor(device, x)))).all()


def test_add_scaled(device):
    x, y = normal(LANES, 2, 1, 3), normal(LANES, 2, 1, 3, seed=1)
    total = to_tensor(device, y)
    device.add_scaled(total, 0.5, to_tensor(device, x))
    assert_close(to_samples(device, total), y + 0.5 * x)


@pytest.mark.parametrize("scale", [1, 1000])
def test_cross_entropy_ignores_spare_lanes(device, scale):
    count, classes = 21, 7
    logits, labels = (
        scale * normal(2 * LANES, 1, 1, classes),
        np.arange(2 * LANES, dtype=np.int32) % classes,
    )
    labels[count:] = -1
    used, targets = exact(logits[:count, 0, 0]), torch.tensor(labels[:count]).long()
    losses = functional.cross_entropy(used, targets, reduction="none")
    losses.mean().backward()

    scores, d_logits = device.cross_entropy(
        to_tensor(device, logits), device.upload(labels.reshape(2, LANES)), count
    )
    loss, correct = device.download(scores).transpose(1, 0, 2).reshape(2, -1)
    assert_close(loss, np.pad(losses.detach(), (0, 11)))
    assert correct.tolist() == (used.argmax(1) == targets).tolist() + [0] * 11
    assert_close(to_samples(device, d_logits)[:, 0, 0], np.pad(used.grad, [(0, 11), (0, 0)]))

    history, step = device.zeros((4,)), device.upload(np.array([6]))
    device.finish_step(scores, count, history, step)
    assert_close(device.download(history), [0, 0, losses.mean().item(), 0])
    assert device.download(step).tolist() == [7]


@pytest.mark.parametrize("size", [1, 19])
def test_squared_error(device, size):
    outputs, targets = normal(2 * LANES, 1, 1, size), normal(40, size, seed=1)
    outputs[21:] = np.nan
    rows = np.where(np.arange(2 * LANES) < 21, 39 - np.arange(2 * LANES), -1).astype(np.int32)
    predicted = exact(outputs[:21, 0, 0])
    losses = (predicted - exact(targets[rows[:21]])).square().mean(1)
    losses.mean().backward()

    given = to_tensor(device, outputs), device.upload(rows.reshape(2, LANES))
    scores, gradient = device.squared_error(*given, device.upload(targets), 21)
    found, hits = device.download(scores).transpose(1, 0, 2).reshape(2, -1)
    assert_close(found, np.pad(losses.detach(), (0, 11)))
    assert not hits.any()
    assert_close(to_samples(device, gradient)[:, 0, 0], np.pad(predicted.grad, ((0, 11), (0, 0))))


def test_an_update_takes_its_rate_by_the_step_and_decays_only_what_is_marked(device):
    parts = [exact(part) for part in normal(48).reshape(3, LANES)]
    decays, by_step = np.float32([2, 0, 0.5]), np.float32([0.01, 0.03, 0.02])
    groups = [{"params": [p], "weight_decay": float(d)} for p, d in zip(parts, decays, strict=True)]
    reference = torch.optim.AdamW(groups, 1)
    scheduler = torch.optim.lr_scheduler.LambdaLR(reference, lambda step: float(by_step[step % 3]))
    values, moments = device.upload(normal(48)), device.zeros((2, 48))
    rates = Rates(device.upload(by_step), device.upload(decays))
    for step in range(5):
        gradient, counter = normal(48, seed=step + 1), device.upload(np.array([step]))
        for part, own in zip(parts, gradient.reshape(3, LANES), strict=True):
            part.grad = exact(own).detach()
        reference.step()
        scheduler.step()
        device.update("adam", values, device.upload(gradient), moments, counter, rates)
    assert_close(device.download(values), torch.cat(parts).detach(), 1e-6)


@pytest.mark.parametrize(
    ("rule", "optimizer"),
    [
        ("adam", lambda values: torch.optim.Adam(values, 0.01)),
        ("momentum", lambda values: torch.optim.SGD(values, 0.01, momentum=0.9)),
        ("sgd", lambda values: torch.optim.SGD(values, 0.01)),
    ],
)
def test_update_rules(device, rule, optimizer):
    expected, values, moments = exact(normal(48)), device.upload(normal(48)), device.zeros((2, 48))
    reference, rates = optimizer([expected]), Rates(device.upload(np.float32([0.01])))
    for step in range(4):
        gradient = normal(48, seed=step + 1)
        expected.grad = exact(gradient).detach()
        reference.step()
        device.update(
            rule, values, device.upload(gradient), moments, device.upload(np.array([step])), rates
        )
    assert_close(device.download(values), expected.detach(), 1e-6)


@pytest.mark.parametrize("relative", [False, True])
def test_gain_penalty(device, relative):
    x, h, dh = (
        normal(3 * LANES, 1, 1, 4),
        normal(3 * LANES, 1, 2, 3),
        normal(3 * LANES, 1, 2, 3, seed=1),
    )
    output = exact(h)
    gain = (output[-LANES:] - output[:LANES]).square().mean() / 0.1**2
    if relative:
        gain = gain * np.square(x[:LANES]).mean() / output[:LANES].square().mean()
    (30 * gain.log() ** 2).backward()
    total = to_tensor(device, dh)
    device.hold_gain(to_tensor(device, x), to_tensor(device, h), total, 30.0, 0.1, relative)
    assert_close(to_samples(device, total), dh + output.grad.numpy())


def test_take_and_draw(device):
    x, y = normal(37, 2, 1, 3), np.arange(37, dtype=np.int32)
    samples = Samples(device.share(x), device.share(y))
    tensor, labels = device.take(samples, 5, 18)
    assert device.download(labels).ravel().tolist() == [*range(5, 23), *[-1] * 14]
    assert np.array_equal(to_samples(device, tensor), x[[*range(5, 23), *[22] * 14]])

    tensor, labels = device.draw(samples, device.upload(np.array([3])), 9, 20, 17, 0.25)
    rows = [maths.batch_sample(slot, 3, 37, 20, 9) for slot in range(17)]
    assert device.download(labels).ravel().tolist() == rows + [-1] * 31
    drawn = to_samples(device, tensor)
    assert np.array_equal(drawn[:17], x[rows])
    signs = [maths.rademacher_sign(position, 3, 9) for position in range(6 * LANES)]
    assert_close(
        drawn[-LANES:] - drawn[:LANES],
        0.25 * np.reshape(signs, (6, LANES)).T.reshape(LANES, 2, 1, 3),
    )


def test_rademacher(device):
    bits = np.random.default_rng(0).integers(0, 2**16, (2, 1, 2, 3), np.uint16)
    expected = 2 * (bits[..., None].astype(int) >> np.arange(LANES) & 1) - 1
    assert np.array_equal(device.download(device.rademacher(bits)), expected)


@pytest.mark.parametrize("scale", [1, 1e30, 1e-30, 0])
@pytest.mark.parametrize(("packs", "features"), [(3, 5), large(48, 3136), large(7, 301)])
def test_norms_and_gram_matrices_at_any_scale(device, packs, features, scale):
    host = np.float32(scale) * normal(packs, 1, 1, features, LANES)
    values, tensor = host[:, 0, 0].astype(np.float64), device.upload(host)
    assert_close(device.squared_norms(tensor), (values**2).sum(axis=1), 1e-12)
    assert_close(device.gram(tensor), np.einsum("ifl,jfl->lij", values, values), 2e-6)


def test_replay_does_the_work_once_a_call_and_spares_other_tensors(device):
    total, x = device.zeros((1, 1, 1, 2, LANES)), to_tensor(device, np.ones((LANES, 1, 1, 2)))
    replay = device.replayable(
        lambda: device.add_scaled(total, 1.0, device.activate(x, "relu", None)[0])
    )
    replay()
    bystander, _ = device.activate(to_tensor(device, np.full((LANES, 1, 1, 2), 7)), "relu", None)
    replay()
    replay()
    assert (device.download(total) == 3).all()
    assert (device.download(bystander) == 7).all()
