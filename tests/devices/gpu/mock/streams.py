"""Streams, events and graphs. Work is done as it is given, and checked for races.

A clock says how much of each stream's work is sure to be over (a vector clock). Two operations race
if neither is sure to be over before the other begins, and one writes to an array that both use.
So a race is found whichever order would have shown it.
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple


class Fault(Exception):
    """What would crash a real GPU, or give it wrong results."""


class Refused(Exception):
    """A call that CUDA answers with this status, after which the GPU is still usable."""

    def __init__(self, status):
        self.status = status


IN_CAPTURE, UNJOINED = 900, 904


class Access(NamedTuple):
    addresses: range
    writes: bool

    def conflicts_with(self, other):
        ours, theirs = self.addresses, other.addresses
        overlap = ours.start < theirs.stop and theirs.start < ours.stop
        return overlap and (self.writes or other.writes)


class Operation(NamedTuple):
    name: str
    action: Callable[[], list[Access]]
    stream: "Stream"
    clock: Counter  # as it ends

    def is_over_by(self, clock):
        return self.clock[self.stream] <= clock[self.stream]


class History:
    """The operations that may still be running, with their accesses."""

    def __init__(self):
        self._by_stream = {}

    def perform(self, operation):
        accesses = operation.action()
        for done in self._by_stream.values():
            for earlier, theirs in reversed(done):
                if earlier.is_over_by(operation.clock):
                    break
                if any(ours.conflicts_with(other) for ours in accesses for other in theirs):
                    raise Fault(f"{operation.name} races with {earlier.name}")
        self._by_stream.setdefault(operation.stream, []).append((operation, accesses))
        return accesses

    def streams(self):
        return list(self._by_stream)

    def forget(self, clock):
        for stream, done in list(self._by_stream.items()):
            done[:] = [each for each in done if not each[0].is_over_by(clock)]
            if not done:
                del self._by_stream[stream]


class Graph:
    def __init__(self):
        self.nodes = []

    def run(self):
        history = History()
        return list({access for node in self.nodes for access in history.perform(node)})


class Event(NamedTuple):
    clock: Counter
    capture: Graph | None


class Stream:
    def __init__(self):
        self.clock, self.capture = Counter(), None


class Scheduler:
    """It mocks the default stream and non-blocking ones, which are ordered by events alone."""

    def __init__(self):
        self._history, self._seen_by_host = History(), Counter()
        self.capturing = {}  # each stream that is being captured, and its clock before that

    def enqueue(self, stream, name, action):
        stream.clock = (stream.clock | self._seen_by_host) + Counter([stream])
        operation = Operation(name, action, stream, stream.clock)
        if stream.capture:
            stream.capture.nodes.append(operation)
        elif self.capturing:
            raise Fault(f"{name} went to a stream outside the capture")
        else:
            self._history.perform(operation)

    def wait(self, stream, event):
        if event.capture and not stream.capture:
            self._capture(stream, event.capture)
        if event.capture is not stream.capture:
            raise Refused(IN_CAPTURE)
        stream.clock = stream.clock | event.clock

    def synchronize(self, stream):
        if stream.capture:
            raise Refused(IN_CAPTURE)
        self._seen_by_host |= stream.clock
        self._history.forget(self._seen_by_host)

    def synchronize_all(self):
        for stream in self._history.streams():
            self.synchronize(stream)

    def begin_capture(self, stream):
        self._capture(stream, Graph())

    def _capture(self, stream, graph):
        self.capturing[stream], stream.capture = stream.clock, graph

    def end_capture(self, origin):
        graph = origin.capture
        joined = all(node.is_over_by(origin.clock) for node in graph.nodes)
        for stream, clock in self.capturing.items():
            stream.clock, stream.capture = clock, None
        self.capturing = {}
        if not joined:
            raise Refused(UNJOINED)
        return graph
