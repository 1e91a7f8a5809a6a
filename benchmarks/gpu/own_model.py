"""A user's PyTorch models on the GPU: measured as on the CPU, and left as they were."""

import argparse
import copy
import time
import traceback

import numpy as np
import torch
from torch import nn

import critlab
from gpu.outcome import Outcome, judged

_MEASURES = ("chi", "gain", "q")
_TOLERANCE = 1e-2


def _convolutional() -> tuple[nn.Module, torch.Tensor]:
    def block(inputs: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU())

    blocks = block(3), block(16), block(16)
    return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(1024, 10)), torch.randn(32, 3, 8, 8)


def _transformer() -> tuple[nn.Module, torch.Tensor]:
    layers = [nn.TransformerEncoderLayer(32, 4, 64, 0, batch_first=True) for _ in range(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(256, 10)), torch.randn(32, 8, 32)


class _Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(8, 32, 2, batch_first=True), nn.Linear(32, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(x)[0][:, -1])


def _recurrent() -> tuple[nn.Module, torch.Tensor]:
    return _Recurrent(), torch.randn(32, 6, 8)


def _plain(depth: int) -> nn.Module:
    layers = (layer for _ in range(depth) for layer in (nn.Linear(64, 64), nn.Tanh()))
    return nn.Sequential(*layers, nn.Linear(64, 10))


def _probed_alike(make, device: str) -> bool:
    model, inputs = make()
    moved = copy.deepcopy(model).to(device)
    before = copy.deepcopy(moved.state_dict())
    expected = critlab.probe(model, inputs, probes=8)
    start = time.perf_counter()
    found = critlab.probe(moved, inputs.to(device), probes=8)
    seconds = time.perf_counter() - start
    gap = np.max(
        [np.abs(np.divide(getattr(found, m), getattr(expected, m)) - 1) for m in _MEASURES]
    )
    print(f"{make.__name__.strip('_')}: within {gap:.0e} of the CPU's, in {seconds:.2f} s")
    untouched = all(torch.equal(value, before[name]) for name, value in moved.state_dict().items())
    return gap <= _TOLERANCE and untouched


def _watching_changes_no_bit(device: str) -> bool:
    def last_loss(watched: bool) -> float:
        torch.manual_seed(0)
        model = nn.Sequential(nn.Dropout(0.1), *_plain(3)).to(device)
        x, y = torch.randn(64, 64, device=device), torch.randint(10, (64,), device=device)
        optimizer = torch.optim.Adam(model.parameters())
        watcher = critlab.watch(model, x, every=10, probes=4) if watched else None
        for _ in range(20):
            optimizer.zero_grad()
            (loss := nn.functional.cross_entropy(model(x), y)).backward()
            optimizer.step()
            if watcher:
                watcher.step(loss)
        if watcher:
            watcher.close()
        return loss.item()

    return last_loss(True) == last_loss(False)


def _tuning_mends(device: str) -> bool:
    model, inputs = _plain(30).to(device), torch.randn(64, 64, device=device)
    before = critlab.probe(model, inputs, probes=8).verdict.health
    after = critlab.tune(model, inputs, probes=8).verdict.health
    print(f"30 plain layers: {before}, and {after} once tuned")
    return before != after == "healthy"


def _checking_ends(device: str) -> bool:
    x = torch.randn(256, 64, device=device)
    data = x, x[:, :10].argmax(1)
    result = critlab.check(_plain(2).to(device), data, nn.CrossEntropyLoss(), progress=False)
    print(f"check: {result.verdict.health}, with a rate of {result.suggested_lr}")
    return result.verdict.health != "failing"


def own_model(args: argparse.Namespace) -> Outcome:
    device = "cpu" if args.tiny else "cuda"
    if device == "cuda" and not torch.cuda.is_available():
        return Outcome("skipped", "needs a CUDA build of PyTorch")
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("highest" if args.tiny else "high")  # as many users set it
    precision = torch.get_float32_matmul_precision()
    checks = {
        "a convolutional probe": lambda: _probed_alike(_convolutional, device),
        "a transformer's probe": lambda: _probed_alike(_transformer, device),
        "a recurrent probe": lambda: _probed_alike(_recurrent, device),
        "watch": lambda: _watching_changes_no_bit(device),
        "tune": lambda: _tuning_mends(device),
        "check": lambda: _checking_ends(device),
        "TF32 set back": lambda: torch.get_float32_matmul_precision() == precision,
    }
    wrong = [name for name, check in checks.items() if not _holds(check)]
    return judged(not wrong, f"wrong: {', '.join(wrong)}" if wrong else f"on {device}")


def _holds(check) -> bool:
    try:
        return bool(check())
    except Exception:  # time on a GPU is dear, so the other checks still run
        traceback.print_exc()
        return False
