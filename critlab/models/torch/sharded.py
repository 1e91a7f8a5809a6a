"""A model under FSDP. No rank can run it alone, so the first asks the others into each pass.

They are plain forward passes on the model's own weights, and so give light readings only.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Set
from dataclasses import replace
from typing import Any

import torch
from msgspec import structs
from torch import Tensor, distributed, nn
from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel
from torch.distributed.fsdp._runtime_utils import _reshard
from torch.distributed.tensor import DTensor

from critlab.errors import InputError
from critlab.measure.light import LIGHT_INPUTS
from critlab.models.interface import Arrays, Choices
from critlab.models.model import ModelFailure, OwnModel
from critlab.models.torch.adapter import TorchAdapter
from critlab.models.torch.state import in_plain_sight
from critlab.models.torch.updates import before_each_update, held_by
from critlab.models.tracing.batches import Traced
from critlab.models.tracing.dataflow import Dataflow, Key
from critlab.models.tracing.plan import Plan
from critlab.session.records import Session, Snapshot

_LEFT_OUT = (
    "The model is sharded, so it is read by forward passes alone. Left out: chi, the gains, the"
    " spectrum, the phase, each layer's gradient, and the findings that rest on them."
)
_OF_ONE_SHARD = "Weights and updates are measured on the first rank's shard."
_NO_WEIGHTS = "FSDP1 flattens the weights, so their sizes and updates are left out too."


class ShardedAdapter(TorchAdapter):
    def __init__(self, model: nn.Module, inputs: Any, choices: Choices) -> None:
        super().__init__(model, inputs, choices)
        self._inputs.keep_whole()  # a pass that fails leaves FSDP unable to go on, so none is tried
        self.flattened = FullyShardedDataParallel.fsdp_modules(self._model)
        self.summon: Callable[[], object] = bool  # brings the other ranks into the next pass
        self._shards: dict[str, dict[str, Any]] = {}

    @property
    def parameters(self) -> int:
        flat: list[Any] = [weight for each in self.flattened for weight in each.params]
        return sum(each._unpadded_unsharded_size.numel() for each in flat) or super().parameters

    @property
    def _sample_weight(self) -> Tensor:
        weight = super()._sample_weight
        device = self.flattened[0].compute_device if self.flattened else weight.device
        return torch.zeros(0, dtype=weight.dtype, device=device)

    @property
    def arrays(self) -> Arrays:
        """FSDP may compute in half precision."""
        return replace(super().arrays, fetch=lambda tensor: tensor.float().cpu().numpy())

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        self._reshard()
        modules = dict(self._model.named_modules())
        self._shards = {name: dict(each._parameters) for name, each in modules.items()}
        with in_plain_sight(self._model), torch.no_grad(), _put_back(self._model):
            for module, mode in self._modes().items():
                module.training = mode
            yield

    @functools.cached_property
    def plan(self) -> Plan:
        """The whole pass is under `no_grad`, which here is no cut."""
        plan = self._find_plan()
        notes = [note for note in plan.outline.notes if note not in self._inputs.notes()]
        structure = plan.outline.structure
        if structure.mixing != "batch_norm":  # a likely cause, of what only a derivative can show
            structure = structs.replace(structure, mixing=None)
        outline = replace(plan.outline, notes=notes, structure=structure)
        return replace(plan, outline=outline, cuts=[], bridged=set())

    def values_of(self, weight: Tensor) -> Tensor:
        return super().values_of(_local(weight))

    def gradient_of(self, weight: Tensor) -> None:
        return None

    def follow(self) -> None:
        """This rank's part in a pass of the first. If it fails, so does the first's."""
        with contextlib.suppress(InputError), self.held():
            self._run(range(self.count), Dataflow())

    def _rewinding(self) -> contextlib.AbstractContextManager[None]:
        return _put_back(self._model)

    def _trace(self, rows: range) -> Traced:
        return self._traced(rows)

    def _run(self, rows: range, flow: Dataflow, bridged: Set[Key] = frozenset()) -> Any:
        errors: list[Exception] = []
        tap = flow.tap

        def careful_tap(key: Key, tensor: Tensor) -> Any:
            """The other ranks are in this pass too, so it must reach its end."""
            self._note_gathered(key[0])
            try:
                if isinstance(tensor, DTensor):
                    raise InputError("The model's activations are sharded, and cannot be read.")
                return tap(key, tensor)
            except Exception as error:
                errors.append(error)
                return tensor

        flow.tap = careful_tap
        self.summon()
        try:
            result = super()._run(rows, flow)
        except Exception as error:
            raise InputError(str(ModelFailure(error))) from error
        self._reshard()
        if errors:
            raise errors[0]
        return result

    def _note_gathered(self, name: str) -> None:
        """While a module runs it holds whole weights, which stand in for their shards."""
        if not self.flattened and "plan" not in vars(self):
            for key, whole in self._model.get_submodule(name)._parameters.items():
                if whole is not None:
                    self._originals[id(whole)] = self._shards[name][key]

    def _reshard(self) -> None:
        """Weights that stayed gathered would miss the optimiser's next step."""
        for module in self._model.modules():
            if isinstance(module, FSDPModule):
                module.reshard()
        for wrapper in self.flattened:
            if wrapper._is_root is not None and wrapper._handle:
                _reshard(wrapper, wrapper._handle, True)


@contextlib.contextmanager
def _put_back(model: nn.Module) -> Iterator[None]:
    """Buffers, modes and counters. FSDP's own state must stay as its hooks leave it."""
    values = [(buffer, buffer.clone()) for buffer in model.buffers()]
    states = [
        (each, dict(each._buffers), {k: v for k, v in vars(each).items() if _is_own(each, k, v)})
        for each in model.modules()
    ]
    try:
        yield
    finally:
        for buffer, value in values:
            buffer.data.copy_(value)
        for module, buffers, numbers in states:
            module._buffers.update(buffers)
            vars(module).update(numbers)


def _is_own(module: nn.Module, name: str, value: object) -> bool:
    is_wrapper = isinstance(module, FullyShardedDataParallel)
    return name == "training" or (type(value) in (int, float, bool) and not is_wrapper)


def _local(tensor: Tensor) -> Tensor:
    return tensor.detach().to_local() if isinstance(tensor, DTensor) else tensor  # type: ignore[attr-defined]


class ShardedModel(OwnModel):
    adapter: ShardedAdapter
    _adapt = ShardedAdapter

    def _snapshot(self, maps: bool, spectrum: bool) -> tuple[Snapshot, Session]:
        adapter = self.adapter
        with adapter.held():
            outline = adapter.outline
        self._depth, self._light_inputs = len(outline.layers), LIGHT_INPUTS
        notes = [_LEFT_OUT, _NO_WEIGHTS if adapter.flattened else _OF_ONE_SHARD]
        return self._light_reading(), self._session(outline, None, notes)


class ShardedNorm:
    """The norm of the whole gradient. Each rank must `take` it after each step."""

    def __init__(self, model: nn.Module) -> None:
        world = distributed.get_world_size()
        # How many ranks hold each value of a weight.
        self._copies: dict[Tensor, float] = dict.fromkeys(model.parameters(), world)
        for weight in model.parameters():
            if isinstance(weight, DTensor):
                for axis, placement in enumerate(weight.placements):
                    if not placement.is_replicate():
                        self._copies[weight] /= weight.device_mesh.size(axis)
        for wrapper in FullyShardedDataParallel.fsdp_modules(model):
            shards = (
                wrapper.world_size
                if wrapper._handle and wrapper._handle.uses_sharded_strategy
                else 1
            )
            self._copies |= dict.fromkeys(wrapper.params + _originals(wrapper), world / shards)
        self._square: Tensor | None = None
        self.close = before_each_update(self.before_update)

    def before_update(self, optimizer: Any, scale: Tensor | None = None) -> None:
        if self._square is not None or held_by(optimizer).isdisjoint(map(id, self._copies)):
            return
        square = torch.zeros((), device=next(iter(self._copies)).device)
        for copies in set(self._copies.values()):
            own = [w.grad for w, n in self._copies.items() if n == copies and w.grad is not None]
            square += nn.utils.get_total_norm(list(map(_local, own))).float() ** 2 / copies
        scale = getattr(optimizer, "grad_scale", None) if scale is None else scale
        self._square = square if scale is None else square / scale**2

    def take(self, device: str) -> Tensor | None:
        square, self._square = self._square, None
        if square is None:
            return None
        square = square.to(device)
        distributed.all_reduce(square)
        return square.sqrt()


def _originals(wrapper: Any) -> list[Tensor]:
    """Under `use_orig_params`, these have the gradients."""
    return [weight for flat in wrapper.params for weight in flat._params or ()]
