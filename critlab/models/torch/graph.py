"""The Jacobian products of one PyTorch forward pass, over the graph that it left."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge

from critlab.models.torch.jvps import quick_jvps
from critlab.models.tracing.dataflow import Key
from critlab.models.tracing.plan import Plan
from critlab.models.tracing.taps import Tap


def flat(tensor: Tensor, tap: Tap, rows: int) -> Tensor:
    return tensor.movedim(tap.batch_axis, 0).reshape(rows, -1)


class Point:
    """A tensor's place in the graph, without its values."""

    def __init__(self, tensor: Tensor) -> None:
        self.edge: GradientEdge = get_gradient_edge(tensor)
        self.shape, self.dtype, self.device = tensor.shape, tensor.dtype, tensor.device

    def shaped(self, rows: Tensor, tap: Tap) -> Tensor:
        axis = tap.batch_axis
        batch_first = (self.shape[axis], *self.shape[:axis], *self.shape[axis + 1 :])
        return rows.reshape(batch_first).movedim(0, axis).to(self.device, self.dtype)

    def placeholder(self) -> Tensor:
        zero = torch.zeros((), dtype=self.dtype, device=self.device)
        return zero.expand(self.shape).requires_grad_()


class Graph:
    """A vjp is a backward pass. A jvp is by the double-vjp trick: the vjp is linear in its
    cotangent, so its own vjp is the jvp."""

    def __init__(
        self, plan: Plan, points: dict[Key, Point], q: dict[Key, Any], outputs: Tensor
    ) -> None:
        self._plan, self._points, self.outputs = plan, points, outputs
        self.q_input = q[plan.origin.key]
        self.q = np.array([q[end.key] for end in plan.ends])
        self._transposes: dict[tuple[Tap, ...], tuple[Tensor, list[Tensor]]] = {}

    def local(self, probes: Tensor, first: int) -> Iterator[Tensor]:
        for start, end in zip(self._plan.starts[first:], self._plan.ends[first:], strict=True):
            yield self._vjp(probes[:, :, : end.size], end, start)

    def chained(self, tangents: Tensor) -> list[Tensor]:
        return self._jvp(tangents, tuple(self._plan.ends))

    def jvp(self, tangents: Tensor) -> Tensor:
        return self._jvp(tangents, (self._plan.output,))[0]

    def vjp(self, cotangents: Tensor) -> Tensor:
        return self._vjp(cotangents, self._plan.output, self._plan.origin)

    def _vjp(self, cotangents: Tensor, end: Tap, start: Tap) -> Tensor:
        source, target = self._points[end.key], self._points[start.key]
        return _products(cotangents, source.edge, source, end, [target.edge], [start])[0]

    def _jvp(self, tangents: Tensor, ends: tuple[Tap, ...]) -> list[Tensor]:
        origin = self._points[self._plan.origin.key]
        if ends not in self._transposes:
            points = [self._points[end.key] for end in ends]
            cotangents = [point.placeholder() for point in points]
            edges = [point.edge for point in points]
            with quick_jvps(edge.node for edge in edges):
                (transposed,) = torch.autograd.grad(
                    edges, [origin.edge], cotangents, create_graph=True, allow_unused=True
                )
            if transposed is None:
                transposed = origin.placeholder()
            self._transposes[ends] = transposed, cotangents
        transposed, cotangents = self._transposes[ends]
        transposed.requires_grad_()  # it does not, if a step function makes every derivative zero
        return _products(tangents, transposed, origin, self._plan.origin, cotangents, ends)


def _products(
    probes: Tensor,
    source: Any,
    point: Point,
    tap: Tap,
    targets: Sequence[Any],
    taps: Sequence[Tap],
) -> list[Tensor]:
    """A backward pass from `source` to `targets` for each probe."""
    count, rows, _ = probes.shape
    results = [probes.new_empty(count, rows, each.size) for each in taps]
    for index, probe in enumerate(probes):
        products = torch.autograd.grad(
            [source],
            targets,
            [point.shaped(probe, tap)],
            retain_graph=True,
            allow_unused=True,
        )
        for result, product, each in zip(results, products, taps, strict=True):
            result[index] = 0 if product is None else flat(product, each, rows)
    return results
