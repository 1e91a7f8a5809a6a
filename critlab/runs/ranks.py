"""Which process of a distributed training job this is."""

import json
import os
import sys

_RANK_VARIABLES = ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")


def is_first_process() -> bool:
    """False on all but one of the processes of a distributed job."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_rank() == 0)
    if tensorflow := json.loads(os.environ.get("TF_CONFIG") or "{}"):
        task = tensorflow.get("task", {})
        leader = "chief" if "chief" in tensorflow.get("cluster", {}) else "worker"
        return bool(task.get("type", leader) == leader and task.get("index", 0) == 0)
    return next((os.environ[name] for name in _RANK_VARIABLES if name in os.environ), "0") == "0"
