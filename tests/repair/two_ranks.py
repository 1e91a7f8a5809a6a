"""Forks two real ranks that train with gloo on loopback, and saves what each saw."""

import multiprocessing
import os
import sys
from pathlib import Path

import torch
from torch import distributed, nn

from critlab.api.user_models import tune, watch
from critlab.errors import CritlabError
from critlab.models import replicas


def network():
    return nn.Sequential(*(part for _ in range(3) for part in (nn.Linear(8, 8), nn.Tanh())))


def attempt(model, inputs):
    """The scales or the error, and the weights before and after."""
    before = nn.utils.parameters_to_vector(model.parameters()).tolist()
    try:
        outcome = tune(model, inputs, "scale", probes=2).scales
    except CritlabError as error:
        outcome = str(error)
    return outcome, before, nn.utils.parameters_to_vector(model.parameters()).tolist()


def work(rank, folder):
    os.environ |= {"RANK": str(rank), "GLOO_SOCKET_IFNAME": "lo"}
    torch.manual_seed(rank)
    model, inputs = network(), torch.randn(16, 8) * (1 + 2 * rank)
    early = watch(model, inputs, probes=2, out=folder / "early.json")
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    wrapped = nn.parallel.DistributedDataParallel(model)
    with early, watch(wrapped, inputs, probes=2, out=folder / "late.json") as late:
        early.step()
        late.step()
    seen = {"wrote": [bool(early.path), bool(late.path)]}

    patience, replicas.PATIENCE = replicas.PATIENCE, 0.2
    if rank == 0:
        seen["alone"] = attempt(wrapped, inputs)
    replicas.PATIENCE = patience
    distributed.barrier()
    seen["failing"] = attempt(wrapped, inputs[:, : 8 - rank])
    seen["wrapped"] = attempt(wrapped, inputs)
    inner = nn.parallel.DistributedDataParallel(network())
    seen["inner"] = attempt(inner.module, inputs)
    torch.save(seen, folder / f"{rank}.pt")
    distributed.destroy_process_group()


if __name__ == "__main__":
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=work, args=(n, Path(sys.argv[1])), daemon=True) for n in (0, 1)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(100)
    sys.exit(any(process.exitcode != 0 for process in ranks))
