"""Each block's gradient norm against float64 autodiff."""

import numpy as np
import pytest
from torch.nn import functional

from critlab.config import make_config
from critlab.core.nn.gradients import gradient_norms
from critlab.core.nn.initial import initial_values
from critlab.core.nn.network import Network
from critlab.core.nn.trainer import Trainer
from tests.nn.test_trainer import NETWORKS, labelled
from tests.oracle import Oracle, placed_network


def exact_norms(oracle, x, y):
    functional.cross_entropy(oracle.logits(x), y).backward()
    return [oracle.weights[f"blocks.{i}.weight"].grad.norm().item() for i in range(oracle.depth)]


@pytest.mark.parametrize("count", [21, 64])
@pytest.mark.parametrize(("shape", "options"), NETWORKS.values(), ids=NETWORKS)
def test_norms_are_those_of_the_first_samples(device, shape, options, count):
    network, oracle = placed_network(device, shape, 4, **options)
    samples, x, y = labelled(device, shape, 37, 4)
    expected = exact_norms(oracle, x[:count], y[:count])
    assert gradient_norms(device, network, samples, count) == pytest.approx(expected, rel=2e-5)


@pytest.mark.parametrize("sigma_w2", [1e-3, 1e3])
def test_an_untrainable_network_whose_squares_leave_float32(device, sigma_w2):
    options = {"arch": "mlp", "depth": 17, "width": 7, "norm": "none", "activation": "linear"}
    network = Network(make_config(options | {"sigma_w2": sigma_w2}), (1, 1, 5), 3)
    flat = initial_values(network)
    oracle = Oracle(network.config, network.parameters.named(flat))
    network.parameters.place(device, flat, trainable=False)
    samples, x, y = labelled(device, (1, 1, 5), 16, 3)
    expected = exact_norms(oracle, x, y)

    assert abs(np.log10(expected)).min() > 20
    np.testing.assert_allclose(gradient_norms(device, network, samples, 16), expected, rtol=1e-4)


def test_measuring_changes_no_bit_of_training(device):
    def state_after_steps(measured):
        shape, options = NETWORKS["residual"]
        network, _ = placed_network(device, shape, 3, batch_size=20, **options)
        samples, _, _ = labelled(device, shape, 47, 3)
        trainer = Trainer(device, network, samples, 1.0)
        for _ in range(4):
            trainer.train(1)
            if measured:
                gradient_norms(device, network, samples, 20)
        state = network.parameters.values, network.parameters.gradient, trainer.moments
        return [device.download(array).tobytes() for array in state]

    assert state_after_steps(measured=True) == state_after_steps(measured=False)
