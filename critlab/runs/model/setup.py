"""A user's model with its data, loss and optimiser, on a device and ready for a first step."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from critlab.config import Config
from critlab.core.devices import gpu_index
from critlab.core.devices.gpu.discover import idlest_first
from critlab.core.devices.gpu.driver import find_driver
from critlab.core.nn.weights import network_arrays
from critlab.data import load_dataset
from critlab.data.npz import read_arrays
from critlab.errors import InputError
from critlab.machine import threads
from critlab.models.model import OwnModel, make_choices
from critlab.repair.user_model import tune_model
from critlab.runs.model.code import Builder
from critlab.runs.model.sgdw import SGDW
from critlab.runs.model.state import load_weights
from critlab.runs.model.streams import Streams
from critlab.session.records import Session, Snapshot

OFFERED = ("input_shape", "num_classes")
_DATA_SHARE = 0.25  # of a GPU's free memory. Larger data stays on the host


class Setup:
    """Unless the run goes on from a checkpoint, its weights are as --weights and --init ask."""

    def __init__(self, config: Config, announce: Callable[[str], None]) -> None:
        self.config, self.builder = config, Builder(config)
        self.builder.check_keywords(OFFERED)
        self.device, self.notes = _device(config.device)
        announce("Loading data")
        self.data = data = load_dataset(config, announce)
        self.notes += data.notes
        self.x_train, self.x_test = (
            self._placed(_laid_out(x)) for x in (data.x_train, data.x_test)
        )
        self.y_train, self.y_test = (self._placed(_targets(y)) for y in (data.y_train, data.y_test))
        announce("Building the model")
        self.streams = Streams(config.seed, self.device)
        with self.streams.in_use():
            self.model = self._build()
        with self.streams.in_use(advance=False):
            self._put_channels_last()
        if config.weights:
            arrays = read_arrays(Path(config.weights))
            weights = network_arrays(arrays)
            load_weights(self.model, weights, config.weights)
        # Unless they are asked for, the probes are as many as the model can afford.
        probes = None if config.probes == Config.probes else config.probes
        choices = make_choices(
            training=True, seed=config.seed, probes=probes, probe_inputs=config.probe_inputs
        )
        inputs = self.x_test[: config.probe_inputs].to(self.device)
        self.subject = OwnModel(self.model, inputs, choices)
        self.subject.brief = config.epochs > 0 and not config.probe_every

    def start(self, announce: Callable[[str], None]) -> tuple[Snapshot, Session]:
        """Tunes the start if --init asks for that, and measures it."""
        if self.config.init == "gaussian":
            announce("Measuring the start")
            return self.subject.snapshot()
        announce("Tuning the start")
        with self.streams.in_use():
            return tune_model(
                self.subject, "auto" if self.config.init == "critical" else "isometric"
            )

    def loss(self, output: Any, targets: Tensor) -> Tensor:
        output = scores_in(output)
        if self.config.is_regression:
            return nn.functional.mse_loss(output.reshape(targets.shape), targets)
        return nn.functional.cross_entropy(output, targets)

    def optimizer(self) -> torch.optim.Optimizer:
        """Only matrices decay."""
        config = self.config
        trained = [each for each in self.model.parameters() if each.requires_grad]
        if not trained:
            raise InputError(f"{self.builder.name} has no parameters to train: give --epochs 0.")
        decay = "weight_decay" if config.optimizer == "adam" else "decoupled_decay"
        groups: list[dict[str, Any]] = [
            {"params": [each for each in trained if each.ndim > 1], decay: config.weight_decay},
            {"params": [each for each in trained if each.ndim <= 1], decay: 0.0},
        ]
        if not config.weight_decay:  # each group costs a step a call
            groups = [{"params": trained, decay: 0.0}]
        groups = [group for group in groups if group["params"]]
        fused = all(each.is_floating_point() for each in trained) or None
        if config.optimizer == "adam":
            return torch.optim.AdamW(groups, config.lr, fused=fused)
        return SGDW(groups, config.lr, 0.9 if config.optimizer == "momentum" else 0, fused=fused)

    def _placed(self, array: NDArray[Any]) -> Tensor:
        tensor = torch.from_numpy(_own(array))
        if self.device.type == "cpu":
            return tensor
        fits = tensor.nbytes < _DATA_SHARE * torch.cuda.mem_get_info(self.device)[0]
        return tensor.to(self.device) if fits else tensor

    def _put_channels_last(self) -> None:
        """A CPU convolves faster so. A model that calls `view` on an image cannot take it."""
        if self.x_test.ndim != 4 or self.device.type != "cpu":
            return
        data = self.data
        train, test = (torch.from_numpy(_own(x)).movedim(3, 1) for x in (data.x_train, data.x_test))
        with contextlib.suppress(RuntimeError), torch.no_grad():
            self.model.eval()(test[[0, -1]])
            self.x_train, self.x_test = train, test
        self.model.train()

    def _build(self) -> nn.Module:
        builder, shape, outputs = self.builder, tuple(self.x_test.shape[1:]), self.data.outputs
        model = builder.build(dict(zip(OFFERED, (shape, outputs), strict=True)))
        if not isinstance(model, nn.Module):
            raise InputError(
                f"{builder.name} must return a PyTorch module, not a {type(model).__name__}."
            )
        sample, spelt = self.x_test[[0, -1]].to(self.device), " x ".join(map(str, shape))
        remedy = (
            "Give other --data or another --grid, or take the keyword `input_shape` in your"
            " function."
        )
        # This pass also makes the weights of lazy modules.
        with builder.blamed(f"The model does not take inputs of {spelt}", remedy), torch.no_grad():
            output = scores_in(model.to(self.device).eval()(sample))
        got = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        if got != (2, outputs) and not (self.config.is_regression and (got, outputs) == ((2,), 1)):
            what = "targets" if self.config.is_regression else "classes"
            raise InputError(
                f"For 2 samples the model gives {got}, and with this data's {outputs} {what} it"
                f" must give (2, {outputs}). Take the keyword `num_classes` in your function."
            )
        return model.train()


def scores_in(output: Any) -> Any:
    return getattr(output, "logits", output)


def _own(array: NDArray[Any]) -> NDArray[Any]:
    """In order and writable, as PyTorch wants it, with a copy only if it is not so yet."""
    return np.require(array, requirements=["C", "W"])


def _laid_out(x: NDArray[np.float32]) -> NDArray[np.float32]:
    """Tables as (N, features), and images as (N, C, H, W)."""
    return x[:, 0, 0] if x.shape[1:3] == (1, 1) else x.transpose(0, 3, 1, 2).copy()


def _targets(y: NDArray[Any]) -> NDArray[Any]:
    return y.astype(np.int64) if y.dtype.kind == "i" else y


def _device(name: str) -> tuple[torch.device, list[str]]:
    if name != "cpu" and torch.cuda.is_available():
        index, count = gpu_index(name), torch.cuda.device_count()
        if index is not None and index >= count:
            raise InputError(f"There is no gpu:{index}. PyTorch sees {count}, from gpu:0.")
        if index is None:
            cards = enumerate(driver.cards if (driver := find_driver()) else [])
            index = next(iter(idlest_first({at: card.bus for at, card in cards})), 0)
        return torch.device("cuda", index), []
    problem = "PyTorch finds no GPU. If there is one, install a build of PyTorch with CUDA."
    if name.startswith("gpu"):
        raise InputError(f"{problem} Or use --device cpu.")
    torch.set_num_threads(min(torch.get_num_threads(), threads("OMP_NUM_THREADS")))
    is_passed_over = name == "auto" and (driver := find_driver()) and driver.cards
    return torch.device("cpu"), [f"Running on the CPU. {problem}"] if is_passed_over else []
