"""The peer: `torch-lr-finder`'s range test, read in the two usual ways."""

import contextlib
import io

import numpy as np
import torch
from matplotlib.figure import Figure
from torch.utils.data import DataLoader, TensorDataset
from torch_lr_finder import LRFinder

from benchmarks.diagnosis.corpus import Case
from benchmarks.diagnosis.train import make_optimiser

STEPS = 150  # what `check` is allowed; the package's default is 100


def finder_rates(case: Case, method: str) -> dict[str, float | None]:
    """Its own suggestion, the steepest fall of the loss, and a tenth of the lowest loss's rate."""
    task, model = case.task, case.build()
    data = TensorDataset(task.rescale(task.x_train, case.knobs.scale), task.y_train)
    finder = LRFinder(model, make_optimiser(method, model, 1e-7), task.loss)
    torch.manual_seed(case.seed)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        finder.range_test(DataLoader(data, task.batch, shuffle=True), end_lr=10, num_iter=STEPS)
        # It does not stop at a NaN, and would then suggest that step's rate.
        finite = int(np.isfinite(finder.history["loss"]).sum())
        history = finder.history = {key: each[:finite] for key, each in finder.history.items()}
        try:
            steepest = finder.plot(ax=Figure().subplots())[1]
        except RuntimeError:  # too few steps
            steepest = None
    lowest = history["lr"][np.argmin(history["loss"])] / 10 if finite else None
    return {"torch-lr-finder, steepest fall": steepest, "torch-lr-finder, lowest loss / 10": lowest}
