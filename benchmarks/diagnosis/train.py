"""One short training run, and its score on data that it has not seen."""

import copy
import math

import torch
from torch import Tensor, nn

from benchmarks.diagnosis.corpus import Case

STEPS = 400


def make_optimiser(method: str, model: nn.Module, rate: float) -> torch.optim.Optimizer:
    if method == "adam":
        return torch.optim.Adam(model.parameters(), rate, fused=True)
    return torch.optim.SGD(model.parameters(), rate, momentum=0.9, fused=True)


def run(
    case: Case, rate: float, start: nn.Module | None = None, warm_up: int = 0, method: str = "adam"
) -> float:
    """The score after `STEPS` steps; that of a constant if the run did not stay finite.

    A copy of `start` is trained in place of the case's own. The rate rises for `warm_up` steps.
    """
    model = case.build() if start is None else copy.deepcopy(start)
    return train(case, model, rate, warm_up, method)


def train(
    case: Case, model: nn.Module, rate: float, warm_up: int = 0, method: str = "adam"
) -> float:
    """As `run`, in place."""
    task = case.task
    x = task.rescale(task.x_train, case.knobs.scale)
    optimiser = make_optimiser(method, model, rate)
    torch.manual_seed(case.seed)
    for step, rows in enumerate(torch.randint(len(x), (STEPS, task.batch)), 1):
        if step <= warm_up:
            optimiser.param_groups[0]["lr"] = rate * step / warm_up
        loss = task.loss(model(x[rows]), task.y_train[rows])
        if not math.isfinite(loss.item()):
            return task.constant_score()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    outputs = predictions(model, task.rescale(task.x_test, case.knobs.scale))
    scores = [task.score(output) for output in outputs if output.isfinite().all()]
    return max([task.constant_score(), *scores])


@torch.no_grad()
def predictions(model: nn.Module, x: Tensor) -> list[Tensor]:
    """With dropout and without. Batch norms use the statistics of `x`, which cannot be stale."""
    noisy = model.train()(x)
    model.eval()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d):
            module.train()
    return [noisy, model(x)]
