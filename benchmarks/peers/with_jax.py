"""A training step in JAX under jit, with or without scan over the steps."""

import functools
import os
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the contenders share one GPU

import jax
import jax.numpy as jnp
from cases import Case

from critlab.core.nn.layers import Activate, Affine, Module

_ACTIVATIONS = {
    "relu": jax.nn.relu,
    "leaky_relu": jax.nn.leaky_relu,
    "tanh": jnp.tanh,
    "erf": jax.lax.erf,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "sigmoid": jax.nn.sigmoid,
    "silu": jax.nn.silu,
    "selu": jax.nn.selu,
    "linear": lambda x: x,
}


def _apply(module: Module, weights: dict[str, Any], x: Any) -> Any:
    if isinstance(module, Affine):
        weight = weights[module.weight.name]
        if module.side:
            padding, axes = [(module.pad, module.pad)] * 2, ("NHWC", "OHWI", "NHWC")
            x = jax.lax.conv_general_dilated(x, weight, (1, 1), padding, dimension_numbers=axes)
        else:
            x = (x.reshape(len(x), -1) @ weight.reshape(len(weight), -1).T)[:, None, None]
        return x + weights[module.bias.name] if module.bias else x
    if not isinstance(module, Activate):
        return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    if module.norm:
        gain, shift = (weights[parameter.name] for parameter in module.norm)
        x = jax.nn.standardize(x, axis=(1, 2, 3), epsilon=1e-5) * gain + shift
    return _ACTIVATIONS[module.activation](x)


def training(case: Case, device: str, steps: int, scan: bool) -> tuple[Any, Any]:
    jax.config.update("jax_platforms", "cuda" if device == "gpu" else "cpu")
    jax.config.update("jax_default_matmul_precision", "float32")
    network = case.network()
    by_name = network.parameters.by_name
    weights = {name: jnp.array(by_name[name].from_file(a)) for name, a in case.weights().items()}
    x, y = map(jnp.array, case.samples(network.config.batch_size))

    def loss_of(weights: Any, x: Any, y: Any) -> Any:
        for module in [*(m for block in network.blocks for m in block.modules), network.head]:
            x = _apply(module, weights, x)
        return -jnp.take_along_axis(jax.nn.log_softmax(x[:, 0, 0]), y[:, None], 1).mean()

    def step(state: Any, x: Any, y: Any) -> tuple[Any, Any]:
        weights, first, second, count = state
        loss, gradient = jax.value_and_grad(loss_of)(weights, x, y)
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, gradient)
        second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, gradient)

        def moved(weight: Any, m: Any, v: Any) -> Any:
            return weight - 1e-3 * m / (1 - 0.9**count) / (jnp.sqrt(v / (1 - 0.999**count)) + 1e-8)

        return (jax.tree.map(moved, weights, first, second), first, second, count + 1), loss

    once = jax.jit(step, donate_argnums=0)
    many = jax.jit(
        lambda state, x, y: jax.lax.scan(lambda s, _: step(s, x, y), state, length=steps),
        donate_argnums=0,
    )
    state = (weights, *(jax.tree.map(jnp.zeros_like, weights) for _ in range(2)), jnp.float32(1))
    losses = []
    for _ in range(2):
        state, loss = once(state, x, y)
        losses.append(float(loss))

    def work() -> int:
        nonlocal state
        for _ in range(1 if scan else steps):
            state, loss = (many if scan else once)(state, x, y)
        loss.block_until_ready()
        return steps

    return losses, work
