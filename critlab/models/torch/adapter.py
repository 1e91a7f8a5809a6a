"""PyTorch models. One forward pass is kept as a graph, and every product runs over that graph."""

import contextlib
import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from msgspec import structs
from torch import Tensor, nn

from critlab.errors import InputError
from critlab.measure.subject import Observer
from critlab.models.inputs import ProbeInputs, map_arrays, names_in
from critlab.models.interface import (
    HALF_PRECISION,
    RUNNING_STATISTICS,
    Arrays,
    Choices,
    ModelOutline,
    NotDivisible,
)
from critlab.models.streams import borrowed, streams_in
from critlab.models.torch import gpu
from critlab.models.torch.cuts import in_custom_function, with_gradients
from critlab.models.torch.flow import call_model, recording, signal_in
from critlab.models.torch.graph import Graph, Point, flat
from critlab.models.torch.mixing import rows_mix
from critlab.models.torch.peers import refusing_collectives
from critlab.models.torch.replay import Replay
from critlab.models.torch.softmax import LatestSoftmax
from critlab.models.torch.state import (
    borrowed_device_stream,
    check_measurable,
    rewinding,
    standing_in,
    unwrapped,
)
from critlab.models.torch.unregistered import unregistered_weights
from critlab.models.torch.updates import before_each_update
from critlab.models.tracing.batches import Traced, find_plan
from critlab.models.tracing.cuts import described
from critlab.models.tracing.dataflow import Dataflow, Key
from critlab.models.tracing.plan import Plan
from critlab.models.tracing.structure import other_mixing
from critlab.models.tracing.taps import Showing
from critlab.models.weights import count_frozen, show_weights
from critlab.session.records import Origin


class TorchAdapter:
    framework: Origin = "torch"

    def __init__(self, model: nn.Module, inputs: Any, choices: Choices) -> None:
        self._model, self._choices = unwrapped(model), choices
        self._training, self._seed = choices.training, choices.seed
        self._inputs = ProbeInputs(inputs, choices.probe_inputs, _private_tensor)
        self._training_modes = dict.fromkeys(self._model.modules(), True)
        own_streams = streams_in(self._model.modules(), torch.Generator)
        self._streams = [torch.default_generator, *own_streams]
        self._originals: dict[int, Tensor] = {}
        self._copied: set[Key] = set()
        self._unregistered = unregistered_weights(self._model)

    @property
    def count(self) -> int:
        return self._inputs.count

    @property
    def divisible(self) -> bool:
        return self._inputs.divisible

    @property
    def parameters(self) -> int:
        return sum(each.numel() for each in self._model.parameters())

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
        return self._find_plan()

    def _find_plan(self) -> Plan:
        batch_first = all(getattr(each, "batch_first", True) for each in self._model.modules())
        plan = find_plan(self._trace, self._inputs, self._choices, 1, self._mixes, not batch_first)
        outline = plan.outline
        if outline.structure.mixing == "batch_norm" and outline.divisible and self._mixes(plan):
            cause = other_mixing(bool(plan.attention))
            outline = replace(outline, structure=structs.replace(outline.structure, mixing=cause))
        used = (weight for block in plan.matrices for weight in block)
        if holders := sorted({self._unregistered[w] for w in used if w in self._unregistered}):
            structure = structs.replace(outline.structure, unregistered=holders)
            outline = replace(outline, structure=structure)

        def stored(weights: Iterable[Tensor]) -> list[Tensor]:
            return [self._originals[id(w)] for w in weights if id(w) in self._originals]

        return replace(
            plan,
            outline=outline,
            cuts=[replace(each, behind=stored(each.behind)) for each in plan.cuts],
            weights=[[tuple(stored(each)) for each in block] for block in plan.weights],
            matrices=list(map(stored, plan.matrices)),
            gammas=list(map(stored, plan.gammas)),
        )

    def traced(self) -> Traced:
        """A pass over all the inputs. Only inside `held`."""
        return self._trace(range(self.count))

    def _trace(self, rows: range) -> Traced:
        with refusing_collectives():
            return self._traced(rows)

    def _traced(self, rows: range) -> Traced:
        flow = Dataflow()
        return flow, flow.step_of(signal_in(flow, self._run(rows, flow)))

    def _rewinding(self) -> contextlib.AbstractContextManager[None]:
        return rewinding(self._model)

    def _mixes(self, plan: Plan) -> bool:
        rows = range(3 if self._inputs.divisible else self.count)

        def run(flow: Dataflow) -> None:
            with self._rewinding():  # so that both passes start from the same state
                self._run(rows, flow)

        return rows_mix(run, plan, len(rows))

    @property
    def outline(self) -> ModelOutline:
        outline, notes = self.plan.outline, []
        norms = (m for m in self._model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm))
        if not self._model.training and any(norm.track_running_stats for norm in norms):
            notes.append(RUNNING_STATISTICS)
        if any(weight.dtype in (torch.half, torch.bfloat16) for weight in self._originals.values()):
            notes.append(HALF_PRECISION)
        frozen = count_frozen(self.plan, lambda weight: weight.requires_grad)
        cuts = described(self.plan.cuts, lambda weight: weight.requires_grad)
        structure = structs.replace(outline.structure, frozen_layers=frozen, cuts=cuts)
        return replace(outline, notes=outline.notes + notes, structure=structure)

    def forward(self, rows: range) -> Graph:
        return self._graph(self.plan, rows)

    def derivatives(self, rows: range, tangent: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        places, values = self.plan.places, dict[Key, Tensor]()
        with rewinding(self._model):
            graph = self._graph(replace(self.plan, ends=places[1:]), rows, values)
        jvps = [each[0] for each in graph.chained(tangent[None])]
        return [values[tap.key] for tap in places], [tangent, *jvps]

    def replayed(self, rows: range, values: Sequence[Tensor], last: int) -> list[Tensor | None]:
        replay = Replay(self.plan.places[: last + 1], values[: last + 1])
        # The replay ends by raising. If the model does so first, the rest goes unchecked.
        with rewinding(self._model), contextlib.suppress(Exception):
            self._run(rows, Dataflow(replay), self.plan.bridged)
        return [replay.arrived.get(tap.key) for tap in self.plan.places]

    def _graph(self, plan: Plan, rows: range, values: dict[Key, Tensor] | None = None) -> Graph:
        """`values` is filled with those of the input and the ends."""
        arrays = self.arrays
        wanted, squared = plan.keys, {tap.key: tap for tap in (plan.origin, *plan.ends)}
        points: dict[Key, Point] = {}
        q: dict[Key, Any] = {}
        outputs: list[Tensor] = []
        views: dict[Key, tuple[Tensor, int]] = {}
        pending: dict[Key, Tensor] = {}  # they join the graph when their custom function returns

        def tap(key: Key, tensor: Tensor) -> Tensor:
            if pending and not in_custom_function():
                points.update({k: Point(each) for k, each in pending.items() if each.requires_grad})
                pending.clear()
            if key not in wanted and key != plan.root:
                return tensor
            if key in squared:
                own = flat(tensor.detach(), squared[key], len(rows))
                q[key] = arrays.mean_square(own)
                if values is not None:
                    values[key] = own.clone()
            if key == plan.output.key:
                outputs.append(flat(tensor.detach(), plan.output, len(rows)))
            if in_custom_function():
                pending[key] = tensor
                return tensor
            with with_gradients():
                # Where no derivative arrives the graph starts anew, as for a decoder's own input.
                if key == plan.root or not tensor.requires_grad:
                    tensor = tensor.detach().clone().requires_grad_().clone()
                tensor = tensor.clone() if key in self._copied else tensor
                if tensor._is_view():
                    views[key] = tensor, tensor._version
                points[key] = Point(tensor)
            return tensor

        self._run_as_planned(rows, Dataflow(tap))
        # An edge outlives a later change in place, unless that reaches it through a view.
        if changed := {key for key, (view, seen) in views.items() if view._version != seen}:
            self._copied |= changed
            return self._graph(plan, rows, values)
        if missing := wanted - points.keys():
            raise InputError(
                f"No derivative reaches {min(key[0] for key in missing) or 'the output'!r}: it runs"
                " inside a custom function. Probe the model without that, or name other `layers`."
            )
        return Graph(plan, points, q, outputs[-1])

    def observe(self, observer: Observer, rows: range, shown: int, light: bool = False) -> None:
        plan, show = self.plan, Showing(observer, self.arrays, len(rows), shown, light)
        softmax = LatestSoftmax()  # type: ignore[no-untyped-call]
        by_key = defaultdict(list)
        for observed in plan.observed:
            by_key[observed.tap.key].append(observed)

        def tap(key: Key, tensor: Tensor) -> Tensor:
            for observed in by_key.get(key, ()):
                show.tensor(observed, tensor.detach())
            if softmax.logits is not None and key in plan.attention:
                show.attention(plan.attention[key], softmax.logits)
                softmax.logits = None
            return tensor

        with softmax if plan.attention else contextlib.nullcontext():
            self._run_as_planned(rows, Dataflow(tap))
        show_weights(observer, plan, self.arrays, self.values_of)

    def values_of(self, weight: Tensor) -> Tensor:
        values = torch.view_as_real(weight.resolve_conj()) if weight.is_complex() else weight
        return values.detach().to(self._sample_weight.device, torch.float32).reshape(-1)

    def gradient_of(self, weight: Tensor) -> Tensor | None:
        return None if weight.grad is None else self.values_of(weight.grad.to_dense())

    def before_each_update(self, call: Callable[[Any], None]) -> Callable[[], None]:
        return before_each_update(call)

    def _run_as_planned(self, rows: range, flow: Dataflow) -> None:
        """If a batch of our making fails or takes another course, only the user's is used."""
        try:
            # A running average of the signal would tie one pass's graph to the next.
            with rewinding(self._model) if self.plan.bridged else contextlib.nullcontext():
                self._run(rows, flow, self.plan.bridged)
            if self._inputs.divisible and not self.plan.holds_for(flow, len(rows)):
                raise NotDivisible
        except NotDivisible:
            self._inputs.keep_whole()
            del self.plan
            raise

    def _run(self, rows: range, flow: Dataflow, bridged: Set[Key] = frozenset()) -> Any:
        like = self._sample_weight
        embeds = any(isinstance(module, nn.Embedding) for module in self._model.modules())
        inputs = self._inputs.take(rows)
        names = self._names_of(inputs)
        tokens = {}

        def prepare(tensor: Tensor) -> Any:
            name = next(names) or "input"
            if tensor.is_floating_point() or (tensor.dtype == torch.uint8 and not embeds):
                tensor = tensor.to(like.device, like.dtype, copy=True)
                return flow.root("input", tensor, name)
            # PyTorch wants the lengths of sequences on the CPU, wherever the model is.
            is_length = tensor.ndim == 1 and ("len" in name or "batch_sizes" in name)
            tokens[name] = tensor.to(tensor.device if is_length else like.device, copy=True)
            return tokens[name]

        args, kwargs = self._as_arguments(map_arrays(prepare, inputs))
        with (
            self._inputs.blaming_the_cut(Exception),
            borrowed(self._streams, self._seed),
            borrowed_device_stream(like.device, self._seed),
            recording(self._model, flow, tokens, bridged),
        ):
            return call_model(self._model, args, kwargs)

    def _names_of(self, inputs: Any) -> Iterator[str]:
        parameters = inspect.signature(self._model.forward).parameters.values()
        named = [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]
        args, kwargs = self._as_arguments(inputs)
        return names_in(kwargs or args, named)

    def _as_arguments(self, inputs: Any) -> tuple[Sequence[Any], dict[str, Any]]:
        """A tuple or dict is spread over the model's arguments, unless it wants them as one."""
        if isinstance(inputs, Tensor | nn.utils.rnn.PackedSequence):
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
