"""Forks two real ranks that train with gloo on loopback, and saves what each saw."""

import contextlib
import faulthandler
import functools
import gc
import multiprocessing
import os
import sys
from pathlib import Path

import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy, FSDPStrategy
from torch import distributed, nn
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor

import critlab
from critlab.api.user_models import watch
from critlab.lightning import Watch as LightningWatch
from critlab.transformers import Watch as TransformersWatch
from tests.trainers.lightning_runs import Classifier, fit, network
from tests.trainers.transformers_runs import Breaking, llama, train


def state(model):
    """This rank's own part of it."""
    tensors = [*model.parameters(), *model.buffers()]
    return [(each.to_local() if isinstance(each, DTensor) else each).tolist() for each in tensors]


def fsdp2(model, **options):
    blocks = model.model.layers if hasattr(model, "model") else [model[0], model[4]]
    for each in (*blocks, model):
        fully_shard(each, **options)
    return model


def in_bf16(model):
    model[1] = nn.LayerNorm(16)  # FSDP does not cast a batch norm's buffers
    return fsdp2(model, mp_policy=MixedPrecisionPolicy(torch.bfloat16))


def fsdp1(model):
    wrap = functools.partial(FullyShardedDataParallel, device_id=torch.device("cpu"))
    model[4] = wrap(model[4])
    return wrap(model)


def loop(wrap, out=None, breaks_at=None, **options):
    """A plain loop. Gives the weights, the gradient's norms, and how it ended."""
    torch.manual_seed(0)
    model, inputs = wrap(network()), torch.randn(8, 12)
    torch.manual_seed(distributed.get_rank())
    optimizer, norms = torch.optim.SGD(model.parameters(), 0.1), []
    lab = out and watch(model, inputs, out=out, every=2, **options)
    with contextlib.suppress(critlab.TrainingFault), lab or contextlib.nullcontext():
        for step in range(1, 6):
            x = torch.randn(8, 12) * (torch.nan if step == breaks_at else 1)
            loss = nn.functional.cross_entropy(model(x), x[:, :3].argmax(1))
            loss.backward()
            gradients = [each.grad for each in model.parameters()]
            norm = (
                model.clip_grad_norm_(torch.inf)
                if wrap is fsdp1
                else nn.utils.get_total_norm(gradients)
            )
            norms.append(float(norm.full_tensor() if isinstance(norm, DTensor) else norm))
            optimizer.step()
            optimizer.zero_grad()
            if lab and lab.step(loss):
                break
    return state(model), norms


class Sharded(Classifier):
    def __init__(self):
        super().__init__()
        fsdp2(self.net)

    def on_before_optimizer_step(self, optimizer):
        pass


class Gathering(Classifier):
    def forward(self, x):
        return self.net(x - self.all_gather(x).mean())

    def logits(self, x):
        return self(x.flatten(1))


class NoWrapper(DDPStrategy):
    def configure_ddp(self):
        """The module has sharded itself."""


class FSDPOnCpu(FSDPStrategy):
    def _setup_model(self, model):
        return FullyShardedDataParallel(model, device_id=self.root_device, use_orig_params=True)


def work(rank, folder):
    faulthandler.dump_traceback_later(150, exit=True)  # a deadlock
    ranks = dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank))
    sizes = dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), "2")
    os.environ |= ranks | sizes | {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    seen = {}

    def lightning(build, *callbacks, kind=DDPStrategy):
        strategy = kind(cluster_environment=LightningEnvironment(), process_group_backend="gloo")
        options = {"strategy": strategy, "devices": 2, "max_epochs": 2}
        trainer = fit(build, *callbacks, folder=folder, **options)
        return state(trainer.lightning_module), trainer.global_step

    def transformers(*callbacks, **options):
        trainer = train(*callbacks, folder=folder, ddp_backend="gloo", **options)
        return state(trainer.model), trainer.state.global_step

    def options(name, **more):
        return {"out": folder / f"{name}.json", "probes": 2, "every": 2} | more

    for name, wrap in {"fsdp2": fsdp2, "fsdp2 bf16": in_bf16, "fsdp1": fsdp1}.items():
        seen[name] = loop(wrap, folder / f"{name}.json"), loop(wrap)
    seen["fsdp2 fault"] = len(loop(fsdp2, folder / "fault.json", 3, on_fault="raise")[1])
    seen["fsdp2 break"] = len(loop(fsdp2, folder / "break.json", 3)[1])
    with contextlib.suppress(critlab.InputError):
        seen["fsdp2 taken"] = loop(fsdp2, folder / "taken.json")

    for name, build, kind in (
        ("lightning ddp", Classifier, DDPStrategy),
        ("lightning fsdp2", Sharded, NoWrapper),
        ("lightning fsdp1", Classifier, FSDPOnCpu),
        ("gathering", Gathering, DDPStrategy),
    ):
        callback = LightningWatch(**options(name))
        seen[name] = lightning(build, callback, kind=kind), lightning(build, kind=kind)
    broken, faults = functools.partial(Classifier, breaks_at=3 if rank else None), []
    seen["lightning stop"] = lightning(broken, LightningWatch(**options("stop", on_fault="stop")))[
        1
    ]
    lightning(broken, LightningWatch(**options("function", on_fault=faults.append)))
    seen["lightning function"] = faults[0].code

    accumulating = {"gradient_accumulation_steps": 2}
    callback = TransformersWatch(**options("transformers ddp"))
    seen["transformers ddp"] = transformers(callback, **accumulating), transformers(**accumulating)
    try:
        transformers(TransformersWatch(**options("raise", on_fault="raise")), kind=Breaking)
    except critlab.TrainingFault as fault:
        seen["transformers raise"] = str(fault)

    torch.manual_seed(0)
    model, tokens = fsdp2(llama()), torch.randint(20, (4, 6))
    watch(model, tokens, out=folder / "llama.json").close()
    torch.save(seen, folder / f"{rank}.pt")
    distributed.destroy_process_group()


if __name__ == "__main__":
    gc.freeze()  # the trainers collect garbage, and the imports have left much to look through
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=work, args=(n, Path(sys.argv[1])), daemon=True) for n in (0, 1)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    os._exit(any(process.exitcode != 0 for process in ranks))
