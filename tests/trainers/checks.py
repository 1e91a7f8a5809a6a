"""What the tests of all trainers ask."""

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray


def traced(session, name):
    return {each.last: each.mean for each in session.traces[name]}


def trace_of(values, first=1, rel=1e-4):
    return pytest.approx(dict(enumerate(values, first)), rel=rel)


def assert_same_bits(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)


def in_tensorboard(folder, tag):
    events = EventAccumulator(str(next(folder.rglob("events.out.*")))).Reload()
    if tag in events.Tags()["tensors"]:  # as TensorFlow writes scalars
        return {each.step: make_ndarray(each.tensor_proto).item() for each in events.Tensors(tag)}
    return {each.step: each.value for each in events.Scalars(tag)}


class CountingCompiler:
    """A backend for `torch.compile` that keeps the size of each graph that it is given."""

    def __init__(self):
        torch.compiler.reset()
        self.graphs = []

    def __call__(self, graph, inputs):
        self.graphs.append(len(graph.graph.nodes))
        return graph.forward
