"""The first batches of a loader, drawn so that its own order does not change."""

import copy
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

from critlab.models.batches import Batches, first_batches, require_repeatable
from critlab.models.streams import borrowed, streams_in


def loaded(data: Any, size: int, count: int, seed: int) -> Batches:
    """`size` is for a bare dataset, which has no batches of its own."""
    if isinstance(data, Dataset):
        data = DataLoader(data, size, shuffle=not isinstance(data, IterableDataset))
    require_repeatable(data)
    source = _twin(data) if isinstance(data, DataLoader) else copy.copy(data)
    with borrowed([torch.default_generator, *streams_in([source], torch.Generator)], seed):
        return first_batches(source, count, weighted=False)


def _twin(loader: DataLoader[Any]) -> DataLoader[Any]:
    """With workers and samplers of its own, since either may count the epochs."""
    twin, dataset = copy.copy(loader), loader.dataset
    samplers = {name: vars(loader).get(name) for name in ("sampler", "batch_sampler")}
    vars(twin).update(copy.deepcopy(samplers, {id(dataset): dataset}))
    vars(twin).update(persistent_workers=False, _iterator=None)
    if isinstance(dataset, IterableDataset):
        vars(twin)["dataset"] = copy.copy(dataset)
    return twin
