"""Which process of a distributed training job this is.

A launcher's rank proves nothing: `srun` and `mpirun` also number tasks that are independent.
"""

import json
import os
import sys

_RANK_VARIABLES = ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")


def is_first_process(model: object) -> bool:
    """False on all but one of the processes that train together."""
    if _torch_is_distributed():
        return bool(sys.modules["torch.distributed"].get_rank() == 0)
    for name in ("horovod.torch", "horovod.tensorflow"):
        if (horovod := sys.modules.get(name)) and horovod.is_initialized():
            return bool(horovod.rank() == 0)
    if (mpi := sys.modules.get("mpi4py.MPI")) and mpi.Is_initialized() and not mpi.Is_finalized():
        return bool(mpi.COMM_WORLD.Get_rank() == 0)
    strategy = getattr(model, "distribute_strategy", None)
    if getattr(strategy, "cluster_resolver", None):
        return bool(getattr(strategy.extended, "should_checkpoint", True))  # type: ignore[union-attr]
    tensorflow = json.loads(os.environ.get("TF_CONFIG") or "{}")
    if cluster := tensorflow.get("cluster"):
        task, leader = tensorflow.get("task", {}), "chief" if "chief" in cluster else "worker"
        return bool(task.get("type", leader) == leader and task.get("index", 0) == 0)
    return True


def may_yet_follow() -> bool:
    """Whether a launcher gave this process a later rank, and PyTorch could still take it up."""
    rank = next((os.environ[name] for name in _RANK_VARIABLES if name in os.environ), "0")
    return rank != "0" and not _torch_is_distributed()


def _torch_is_distributed() -> bool:
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())
