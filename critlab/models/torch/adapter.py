"""PyTorch models. One forward pass is kept as a graph, and every product runs over that graph."""

import contextlib
import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from msgspec import structs
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from critlab.errors import InputError
from critlab.measure.subject import Observer
from critlab.models.inputs import ProbeInputs
from critlab.models.interface import (
    HALF_PRECISION,
    RUNNING_STATISTICS,
    Arrays,
    Choices,
    ModelOutline,
)
from critlab.models.streams import borrowed, streams_in
from critlab.models.torch import gpu
from critlab.models.torch.flow import recording, signal_in
from critlab.models.torch.graph import Graph, Point, flat
from critlab.models.torch.softmax import LatestSoftmax
from critlab.models.torch.state import (
    borrowed_device_stream,
    check_measurable,
    standing_in,
    unwrapped,
)
from critlab.models.tracing.dataflow import Dataflow, Key
from critlab.models.tracing.plan import Plan, make_plan
from critlab.models.weights import count_frozen, show_weights
from critlab.session.records import Origin


class TorchAdapter:
    framework: Origin = "torch"

    def __init__(self, model: nn.Module, inputs: Any, choices: Choices) -> None:
        self._model, self._layers = unwrapped(model), choices.layers
        self._training, self._seed = choices.training, choices.seed
        self._inputs = ProbeInputs(inputs, choices.probe_inputs, _private_tensor)
        self.count = self._inputs.count
        self._training_modes = dict.fromkeys(self._model.modules(), True)
        own_streams = streams_in(self._model.modules(), torch.Generator)
        self._streams = [torch.default_generator, *own_streams]
        self._originals: dict[int, Tensor] = {}
        self._copied: set[Key] = set()

    @property
    def _sample_weight(self) -> Tensor:
        reals = (each for each in self._model.parameters() if each.is_floating_point())
        return next(reals, torch.zeros(0))

    @property
    def device(self) -> str:
        return str(self._sample_weight.device)

    @property
    def arrays(self) -> Arrays:
        like = self._sample_weight
        wide = torch.float32 if like.device.type == "mps" else torch.float64
        return Arrays(
            torch,
            send=lambda values: torch.from_numpy(values).to(like.device).to(like.dtype),
            widen=lambda tensor: tensor.to(wide),
            fetch=lambda tensor: tensor.cpu().numpy(),
        )

    def free_bytes(self) -> int | None:
        return gpu.free_bytes(self._sample_weight.device)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        check_measurable(self._model)
        with standing_in(self._model, self._modes()) as self._originals:
            yield

    def _modes(self) -> dict[nn.Module, bool]:
        """For training, the modes it was last seen to train in: some layers may be frozen."""
        modes = {module: module.training for module in self._model.modules()}
        if self._model.training:
            self._training_modes = modes
        if self._training is None:
            return modes
        return self._training_modes if self._training else dict.fromkeys(modes, False)

    @functools.cached_property
    def plan(self) -> Plan:
        rows, flow = self._inputs.rows_for_tracing(), Dataflow()
        with torch.no_grad():
            result = flow.step_of(signal_in(flow, self._run(rows, flow)))
        plan = make_plan(flow, result, len(rows), self._layers, channel_axis=1)

        def stored(weights: Iterable[Tensor]) -> list[Tensor]:
            return [self._originals[id(w)] for w in weights if id(w) in self._originals]

        return replace(
            plan,
            weights=[[tuple(stored(each)) for each in block] for block in plan.weights],
            matrices=list(map(stored, plan.matrices)),
            gammas=list(map(stored, plan.gammas)),
        )

    @property
    def outline(self) -> ModelOutline:
        outline, notes = self.plan.outline, []
        norms = (m for m in self._model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm))
        if not self._model.training and any(norm.track_running_stats for norm in norms):
            notes.append(RUNNING_STATISTICS)
        if any(weight.dtype in (torch.half, torch.bfloat16) for weight in self._originals.values()):
            notes.append(HALF_PRECISION)
        frozen = count_frozen(self.plan, lambda weight: weight.requires_grad)
        structure = structs.replace(outline.structure, frozen_layers=frozen)
        return replace(outline, notes=outline.notes + notes, structure=structure)

    def forward(self, rows: range) -> Graph:
        plan, arrays = self.plan, self.arrays
        wanted, squared = plan.keys, {tap.key: tap for tap in (plan.origin, *plan.ends)}
        points: dict[Key, Point] = {}
        q: dict[Key, Any] = {}
        outputs: list[Tensor] = []
        views: dict[Key, tuple[Tensor, int]] = {}

        def tap(key: Key, tensor: Tensor) -> Tensor:
            # Past a detach the graph starts anew, and every product across it is zero.
            if key == plan.root or (key in wanted and not tensor.requires_grad):
                tensor = tensor.detach().requires_grad_().clone()
            if key in wanted and tensor.requires_grad:
                tensor = tensor.clone() if key in self._copied else tensor
                if tensor._is_view():
                    views[key] = tensor, tensor._version
                points[key] = Point(tensor)
                if key in squared:
                    q[key] = arrays.mean_square(flat(tensor.detach(), squared[key], len(rows)))
                if key == plan.output.key:
                    outputs.append(flat(tensor.detach(), plan.output, len(rows)))
            return tensor

        self._run(rows, Dataflow(tap))
        # An edge outlives a later change in place, unless that reaches it through a view.
        if changed := {key for key, (view, seen) in views.items() if view._version != seen}:
            self._copied |= changed
            return self.forward(rows)
        if missing := wanted - points.keys():
            raise InputError(
                f"No derivative reaches {min(key[0] for key in missing) or 'the output'!r}: it runs"
                " under no_grad, or only for some inputs. Probe the part of the"
                " model that trains, or name other `layers`."
            )
        return Graph(plan, points, q, outputs[-1])

    def observe(self, observer: Observer, rows: range, shown: int) -> None:
        plan, fetch = self.plan, self.arrays.fetch
        softmax = LatestSoftmax()  # type: ignore[no-untyped-call]
        by_key = defaultdict(list)
        for observed in plan.observed:
            by_key[observed.tap.key].append(observed)

        def tap(key: Key, tensor: Tensor) -> Tensor:
            for observed in by_key.get(key, ()):
                observed.show(observer, fetch(tensor.detach()), len(rows), shown)
            if softmax.logits is not None and key in plan.attention:
                observer.attention(plan.attention[key], fetch(softmax.logits))
                softmax.logits = None
            return tensor

        with torch.no_grad(), softmax if plan.attention else contextlib.nullcontext():
            self._run(rows, Dataflow(tap))
        show_weights(observer, plan, self.arrays, self.values_of)

    def values_of(self, weight: Tensor) -> Tensor:
        return weight.detach().to(self._sample_weight.device, torch.float32).reshape(-1)

    def gradient_of(self, weight: Tensor) -> Tensor | None:
        return None if weight.grad is None else self.values_of(weight.grad.to_dense())

    def before_each_update(self, call: Callable[[], None]) -> Callable[[], None]:
        return register_optimizer_step_pre_hook(lambda *_: call()).remove

    def _run(self, rows: range, flow: Dataflow) -> Any:
        like = self._sample_weight

        def prepare(tensor: Tensor) -> Tensor:
            is_real = tensor.is_floating_point() or (tensor.dtype == torch.uint8 and not embeds)
            tensor = tensor.to(like.device, like.dtype if is_real else tensor.dtype, copy=True)
            return flow.root("input", tensor) if is_real else tensor

        embeds = any(isinstance(module, nn.Embedding) for module in self._model.modules())
        args, kwargs = self._as_arguments(self._inputs.take(rows, prepare))
        with (
            borrowed(self._streams, self._seed),
            borrowed_device_stream(like.device, self._seed),
            recording(self._model, flow),
        ):
            return self._model(*args, **kwargs)

    def _as_arguments(self, inputs: Any) -> tuple[Sequence[Any], dict[str, Any]]:
        """A tuple or dict is spread over the model's arguments, unless it wants them as one."""
        if isinstance(inputs, Tensor):
            return [inputs], {}
        args, kwargs = ((), inputs) if isinstance(inputs, dict) else (inputs, {})
        try:
            inspect.signature(self._model.forward).bind(*args, **kwargs)
        except TypeError:
            return [inputs], {}
        return args, kwargs

    def rescaler(self, weight: Tensor) -> Callable[[float], object]:
        original = weight.detach().clone()
        return lambda scale: weight.detach().copy_(original * scale)


def _private_tensor(array: Any) -> Tensor:
    with torch.inference_mode(False):
        return (
            array.detach().clone() if isinstance(array, Tensor) else torch.tensor(np.array(array))
        )
