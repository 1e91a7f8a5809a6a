"""Whether `tune` tells trained weights from fresh ones.

    python -m benchmarks.repair.trained

It needs `transformers`, and downloads the trained models from Hugging Face.
"""

import torch
from torch import Tensor, nn

from benchmarks.diagnosis.corpus import cases, outcomes
from benchmarks.diagnosis.stock import STOCK, TRAINED
from benchmarks.diagnosis.train import train
from critlab.models import adapt
from critlab.models.interface import Choices
from critlab.models.layers import layers_of
from critlab.repair.inspection import sign_of_training

EVERY = 30  # of the benchmark's networks


def sign(model: nn.Module, inputs: Tensor) -> str | None:
    return sign_of_training(layers_of(adapt(model, inputs, Choices(probe_inputs=2)), model).layers)


def main() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    for state, makers in (("fresh", STOCK), ("trained", TRAINED)):
        for name, make in makers.items():
            print(f"{state:<8}{name:<14}{sign(*make()) or 'no sign'}", flush=True)

    known = outcomes()
    sound = [c for c in cases("fit") if known[c.name].outcome == "trains"][::EVERY]
    fresh = trained = 0
    for index, case in enumerate(sound):
        model, inputs = case.build(), case.inputs(2)
        fresh += sign(model, inputs) is not None
        method, rate = ("momentum", 1e-2) if index % 2 else ("adam", known[case.name].best_rate)
        train(case, model, rate, method=method)
        if sign(model, inputs):
            trained += 1
        else:
            print(f"no sign after {method}: {case.name}", flush=True)
    print(f"Of {len(sound)} small networks, {fresh} look trained at the start and {trained} after.")


if __name__ == "__main__":
    main()
