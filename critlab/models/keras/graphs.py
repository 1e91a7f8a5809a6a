"""Jacobian products as TensorFlow graphs that share one forward pass."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.ops import array_grad

from critlab.models.keras.operations import bridge
from critlab.models.keras.state import Rewinding
from critlab.models.tracing.dataflow import Key, Tensor
from critlab.models.tracing.plan import Plan
from critlab.models.tracing.taps import Tap


def _resize(gradient: Any, probe: Tensor) -> list[Tensor | None]:
    """The gradient of a resizing's gradient, which TensorFlow lacks, is that resizing."""
    resize = getattr(tf.raw_ops, gradient.type.removesuffix("Grad"))
    options = {name: gradient.get_attr(name) for name in ("align_corners", "half_pixel_centers")}
    return [resize(images=probe, size=tf.shape(gradient.inputs[0])[1:3], **options), None]


def _gather(operation: Any, probe: Tensor) -> list[Tensor | None]:
    """TensorFlow's own is sparse, which its second derivatives cannot take."""
    gradient, *rest = array_grad._GatherV2Grad(operation, probe)
    return [tf.convert_to_tensor(gradient), *rest]


tf.RegisterGradient("CritlabResize")(_resize)
tf.RegisterGradient("CritlabGather")(_gather)
_RESIZES = {
    f"Resize{how}Grad": "CritlabResize" for how in ("Bilinear", "Bicubic", "NearestNeighbor")
}


class Graphs:
    """Adds the products to a traced forward pass, then cuts the graph apart.

    Whatever no probe affects is computed once, by `forward`, and fed to the products. A vjp is a
    gradient. A jvp is by the double-vjp trick: the vjp is linear in its cotangent.
    """

    def __init__(
        self, traced: Any, plan: Plan, tensors: dict[Key, Tensor], dtype: str, model: Any
    ) -> None:
        self._tensors, self._dtype = tensors, dtype
        graph = traced.graph
        arguments = graph.inputs[: len(graph.inputs) - len(graph.internal_captures)]
        bridge(tensors[key] for key in plan.bridged)
        forward_operations = len(graph.get_operations())
        with (
            graph.as_default(),
            graph.gradient_override_map(_RESIZES | {"GatherV2": "CritlabGather"}),
        ):
            q = tf.stack([self._mean_square(tap) for tap in (plan.origin, *plan.ends)])
            outputs = self._flat(tensors[plan.output.key], plan.output)
            probe = tf.compat.v1.placeholder(dtype, (None, None))
            *chained, tangent_out = self._jvp(probe, plan.origin, [*plan.ends, plan.output])
            products = {
                "local": list(map(self._vjp, [probe] * len(chained), plan.ends, plan.starts)),
                "chained": chained,
                "jvp": [tangent_out],
                "vjp": [self._vjp(probe, plan.output, plan.origin)],
            }
        moved = {probe.op}
        for operation in graph.get_operations()[forward_operations:]:
            # In gradients these only delay work, and would tie the fixed part to the probe.
            operation._remove_all_control_inputs()
            if any(tensor.op in moved for tensor in operation.inputs):
                moved.add(operation)

        fixed = {id(q): q, id(outputs): outputs}
        self.products: dict[str, tuple[Any, list[int]]] = {}
        for name, results in products.items():
            needed = _fixed_inputs(results, moved)
            fixed |= {id(tensor): tensor for tensor in needed}
            places = {key: place for place, key in enumerate(fixed)}
            function = traced.prune([probe, *needed], results)
            self.products[name] = function, [places[id(tensor)] for tensor in needed]
        self.forward = Rewinding(traced.prune(arguments, list(fixed.values())), model)
        logits = [(layer, _softmax_input(tensors[key])) for key, layer in plan.attention.items()]
        found = {id(tensor): (layer, tensor) for layer, tensor in logits if tensor is not None}
        self.attending = [layer for layer, _ in found.values()]
        shown = [tensors[observed.tap.key] for observed in plan.observed]
        observed = traced.prune(arguments, (shown, [tensor for _, tensor in found.values()]))
        self.observed = Rewinding(observed, model)

    def _mean_square(self, tap: Tap) -> Tensor:
        wide = tf.cast(self._flat(self._tensors[tap.key], tap), tf.float64)
        return tf.reduce_mean(wide * wide, axis=1)

    def _vjp(self, probe: Tensor, end: Tap, start: Tap) -> Tensor:
        source, target = self._tensors[end.key], self._tensors[start.key]
        return self._flat(_gradients([source], [target], [self._shaped(probe, end)])[0], start)

    def _jvp(self, probe: Tensor, origin: Tap, ends: Sequence[Tap]) -> list[Tensor]:
        outputs = [self._tensors[end.key] for end in ends]
        cotangents = list(map(tf.zeros_like, outputs))
        transposed = _gradients(outputs, [self._tensors[origin.key]], cotangents)
        tangent_out = _gradients(transposed, cotangents, [self._shaped(probe, origin)])
        return list(map(self._flat, tangent_out, ends))

    def _flat(self, tensor: Tensor, tap: Tap) -> Tensor:
        return flat(tensor, tap, self._dtype)

    def _shaped(self, probe: Tensor, tap: Tap) -> Tensor:
        like = self._tensors[tap.key]
        batch_first = tf.reshape(probe[:, : tap.size], tf.shape(swapped(like, tap)))
        return tf.cast(tf.ensure_shape(swapped(batch_first, tap), like.shape), like.dtype)


def _softmax_input(tensor: Tensor) -> Tensor | None:
    """Of the nearest softmax that `tensor` is computed from."""
    seen, todo = set(), deque([tensor.op])
    while todo:
        operation = todo.popleft()
        if operation.type == "Softmax":
            return operation.inputs[0]
        if operation not in seen:
            seen.add(operation)
            todo.extend(source.op for source in operation.inputs)
    return None


def flat(tensor: Tensor, tap: Tap, dtype: Any) -> Tensor:
    return tf.cast(tf.reshape(swapped(tensor, tap), (-1, tap.size)), dtype)


def swapped(tensor: Tensor, tap: Tap) -> Tensor:
    """With the batch axis and the first one exchanged."""
    return tf.experimental.numpy.swapaxes(tensor, 0, tap.batch_axis) if tap.batch_axis else tensor


def _gradients(outputs: list[Tensor], inputs: list[Tensor], cotangents: list[Tensor]) -> Any:
    found = tf.gradients(outputs, inputs, cotangents, unconnected_gradients="zero")
    return list(map(tf.convert_to_tensor, found))


def _fixed_inputs(results: list[Tensor], moved: set[Any]) -> list[Tensor]:
    """The tensors that the probe does not affect and that its way to `results` reads."""
    fixed, seen, todo = [], set(), list(results)
    while todo:
        tensor = todo.pop()
        if id(tensor) not in seen:
            seen.add(id(tensor))
            # A recurrent layer's stored states cannot pass between graphs, so its loop runs again.
            stays = any(each.dtype in (tf.resource, tf.variant) for each in tensor.op.outputs)
            if tensor.op in moved or stays:
                todo += tensor.op.inputs
            elif tensor.op.type != "Const" or tensor.op.control_inputs:
                fixed.append(tensor)
    return fixed


class Residuals:
    """The values of one forward pass, and the products at them."""

    def __init__(self, graphs: Graphs, *arguments: Tensor) -> None:
        self._graphs, self._values = graphs, graphs.forward(*arguments)
        q = self._values[0].numpy()
        self.q_input, self.q, self.outputs = q[0], q[1:], self._values[1]

    def local(self, probes: Tensor, first: int) -> list[Tensor]:
        return self._product("local", probes)[first:]

    def chained(self, tangents: Tensor) -> list[Tensor]:
        return self._product("chained", tangents)

    def jvp(self, tangents: Tensor) -> Tensor:
        return self._product("jvp", tangents)[0]

    def vjp(self, cotangents: Tensor) -> Tensor:
        return self._product("vjp", cotangents)[0]

    def _product(self, name: str, probes: Tensor) -> list[Tensor]:
        function, places = self._graphs.products[name]
        fixed = [self._values[place] for place in places]
        # A plain call checks hundreds of arguments against a signature, and takes 100 times longer.
        products = [
            function._call_flat([probe, *fixed], function.captured_inputs)
            for probe in tf.unstack(probes)
        ]
        return [tf.stack(each) for each in zip(*products, strict=True)]
