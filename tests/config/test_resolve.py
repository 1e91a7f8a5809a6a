import argparse
import shlex

import numpy as np
import pytest

from critlab.cli.flags import add_run_options, option_sources
from critlab.config import command_line, make_config
from critlab.errors import InputError


def test_later_sources_win_over_the_preset():
    config = make_config({"epochs": 3, "lr": 0.5}, {"preset": "lenet", "lr": "1e-2"})
    assert (config.arch, config.epochs, config.lr) == ("lenet", 3, 0.01)


@pytest.mark.parametrize(
    ("options", "cut"),
    [
        ({}, (14, 20_000, "pooled")),
        ({"data": "MNIST", "grid": 7}, (7, 20_000, "pooled")),
        ({"data": "cifar10"}, (None, None, "own")),
        ({"preset": "lenet", "data": "fashion"}, (None, None, "own")),
    ],
)
def test_the_stack_cut_is_for_fashion_and_mnist_alone(options, cut):
    config = make_config(options)
    assert (config.grid, config.n_train, config.split) == cut


def test_alpha_is_another_name_for_sigma_w2():
    assert make_config({"sigma_w2": 5}, {"alpha": 1.5}).sigma_w2 == 3
    assert make_config({"alpha": 1.5}, {"sigma_w2": 5}).alpha == 2.5


def test_values_as_people_and_numpy_give_them():
    config = make_config({"Batch-Size": np.int64(64), "activation": "Leaky-ReLU", "n_train": "1e4"})
    assert (config.batch_size, config.activation, config.n_train) == (64, "leaky_relu", 10_000)
    assert type(config.batch_size) is int


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dept": 3}, "Did you mean depth"),
        ({"depth": 0}, "--depth must be a whole number from 1"),
        ({"depth": 2.5}, "whole number"),
        ({"depth": True}, "whole number"),
        ({"depth": None}, "whole number"),
        ({"lr": "nan"}, "--lr must be a number"),
        ({"activation": "tahn"}, "Did you mean tanh"),
        ({"device": "cuda"}, "auto or cpu or gpu"),
        ({"alpha": 1, "sigma_w2": 3}, "disagree"),
        ({"arch": "lenet", "residual": 1}, "--arch conv or mlp"),
        ({"init": "critical", "alpha": 0}, "above 0"),
    ],
)
def test_errors_name_the_option_and_the_remedy(options, message):
    with pytest.raises(InputError, match=message):
        make_config(options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"preset": "relu50", "fan": False, "alpha": 0.75},
        {"preset": "lenet", "data": "fashion", "standardize": True},
        {"data": "/tmp/it's; $(a table).csv", "grid": 14, "lr": 1e-5},
    ],
)
def test_the_command_line_and_the_stored_config_give_the_run_again(options):
    config, parser = make_config(options), argparse.ArgumentParser()
    add_run_options(parser)
    arguments = parser.parse_args(shlex.split(command_line(config))[1:])
    assert make_config(*option_sources(arguments)) == config
    assert make_config(config.to_dict()) == config
