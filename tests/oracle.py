"""The built-in networks again in float64 PyTorch, from the documented definitions alone."""

import numpy as np
import torch
from torch.nn import functional

from critlab.config import make_config
from critlab.core.devices.interface import LANES, packs_for
from critlab.core.nn.initial import initial_values
from critlab.core.nn.network import Network


def selu(x):
    """PyTorch 2.6's own takes exp(x) - 1, which loses small values."""
    at_minus_infinity = functional.selu(torch.tensor(-torch.inf, dtype=x.dtype))
    return torch.where(x > 0, functional.selu(x), -at_minus_infinity * x.clamp(max=0).expm1())


ACTIVATIONS = {
    "relu": torch.relu,
    "leaky_relu": functional.leaky_relu,
    "tanh": torch.tanh,
    "erf": torch.erf,
    "gelu": functional.gelu,
    "sigmoid": torch.sigmoid,
    "silu": functional.silu,
    "selu": selu,
    "linear": lambda x: x,
}


def to_tensor(device, samples):
    """(N, H, W, C) on the host as a device tensor, with zeros in the spare lanes."""
    padded = np.zeros((packs_for(len(samples)) * LANES, *samples.shape[1:]), np.float32)
    padded[: len(samples)] = samples
    blocked = padded.reshape(-1, LANES, *samples.shape[1:])
    return device.upload(np.ascontiguousarray(np.moveaxis(blocked, 1, -1)))


def to_samples(device, tensor):
    blocked = np.moveaxis(device.download(tensor), -1, 1)
    return blocked.reshape(-1, *blocked.shape[2:])


def channels_first(samples):
    return torch.tensor(np.asarray(samples), dtype=torch.float64).permute(0, 3, 1, 2)


def channels_last(tensor):
    return tensor.detach().permute(0, 2, 3, 1).numpy()


def assert_close(actual, expected, tolerance=2e-5):
    """To within `tolerance` of the largest expected value."""
    expected = np.asarray(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * abs(expected).max())


def placed_network(device, shape, classes, **options):
    """A network with every parameter disturbed, so that no gamma is 1 and no bias 0."""
    network = Network(make_config(options), shape, classes)
    flat = initial_values(network)
    random = np.random.default_rng(5)
    for parameter in network.parameters.by_name.values():
        if parameter.role != "weight":
            parameter.within(flat)[...] += random.normal(0, 0.2, parameter.shape)
    network.parameters.place(device, flat, trainable=True)
    return network, Oracle(network.config, network.parameters.named(flat))


class Oracle:
    def __init__(self, config, weights):
        self.config = config
        self.weights = {
            name: torch.tensor(np.array(array), dtype=torch.float64, requires_grad=True)
            for name, array in weights.items()
        }
        self.depth = 4 if config.arch == "lenet" else config.depth

    def _affine(self, key, x, padding="same"):
        weight, bias = self.weights[f"{key}.weight"], self.weights.get(f"{key}.bias")
        if weight.ndim == 2:
            return functional.linear(x.flatten(1), weight, bias)
        if padding == "same":
            side = weight.shape[-1]
            x = functional.pad(x, [(side - 1) // 2, side // 2] * 2)
        return functional.conv2d(x, weight, bias)

    def _activate(self, key, x):
        if self.config.norm == "layer":
            gamma, beta = self.weights[f"{key}.norm.weight"], self.weights[f"{key}.norm.bias"]
            variance, mean = torch.var_mean(x, tuple(range(1, x.ndim)), correction=0, keepdim=True)
            x = (x - mean) / (variance + 1e-5).sqrt() * gamma + beta
        return ACTIVATIONS[self.config.activation](x)

    def block(self, index, x):
        key, lenet = f"blocks.{index}", self.config.arch == "lenet"
        if self.config.residual and index:
            return self.config.residual * x + self._affine(key, self._activate(key, x))
        x = self._activate(key, self._affine(key, x, "valid" if lenet and index else "same"))
        return functional.max_pool2d(x, 2) if lenet and index < 2 else x

    def features(self, x, depth=None):
        for index in range(self.depth if depth is None else depth):
            x = self.block(index, x)
        return x

    def head(self, features):
        return self._affine("head", features)

    def logits(self, x):
        return self.head(self.features(x))
