"""One forward pass as a graph of steps, whatever framework made it."""

import functools
import re
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from critlab.session.records import CutKind

Tensor = Any
# Names a step in a way that holds from one pass to the next, even if other steps come and go with
# the data: its module, the place in the code that made it, and how often that place had run.
Key = tuple[str, str, int]

DETACHES = ("detach", "data", "stopgradient")
ROUNDS = ("round", "rint", "floor", "ceil", "trunc", "fix")
FINAL_STATES = "final_states"  # of all the layers of a recurrent stack, and so of no one block

NORMALISES = re.compile(
    r"(batch|layer|group|instance|rms)_norm|^normalize$|(?<!spectral)(?<!_)(?<=.)norm(alization)?(\dd)?$"
)
_BATCH_NORM = re.compile(r"batch_?norm")
_DIVIDES = re.compile(r"div|rsqrt|reciprocal|pow|norm")


@dataclass(frozen=True)
class Step:
    """A tensor that depends on the input. An entry or exit is one seen at a module's border."""

    key: Key
    role: Literal["root", "operation", "entry", "exit"]
    kind: str  # the function or layer that made it, in lower case
    sources: tuple[int, ...]
    shape: tuple[int, ...]
    normalises: bool = False
    # None unless it mixes values by a matrix or kernel that does not depend on the input.
    weights: tuple[Tensor, ...] | None = None
    gammas: tuple[Tensor, ...] = ()  # what a norm multiplies its result by
    is_batch_norm: bool = False
    cut: CutKind | None = None  # how it stops the gradient
    name: str = ""  # of a root: the input that it comes from
    dropped: float = 0.0  # the rate of a dropout that is on
    factor: float | None = None  # a number that it multiplies its source by, or its logits
    batch_axis: int | None = None  # None if no one axis holds the samples


@dataclass
class Call:
    """One call of a module. The steps from `first` to before `stop` happened inside it."""

    name: str
    kind: str
    first: int
    stop: int = 0
    entry: int | None = None
    exit: int | None = None


@dataclass
class Dataflow:
    """Filled in by an adapter while its model runs.

    `tap` sees each step's tensor and may hand back a stand-in for the model to go on with.
    `site` identifies the line of the model's code that is running.
    """

    tap: Callable[[Key, Tensor], Tensor] = lambda key, tensor: tensor
    site: Callable[[], int] = lambda: 0
    steps: list[Step] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)  # in the order they returned
    _open: list[Call] = field(default_factory=lambda: [Call("", "", 0)])
    visits: Counter[tuple[str, str]] = field(default_factory=Counter)
    _latest: dict[int, tuple[weakref.ref[Tensor], int]] = field(default_factory=dict)

    @property
    def module(self) -> str:
        """The name of the innermost one that is running."""
        return self._open[-1].name

    def place(self, kind: str) -> str:
        """In the code, of an operation of this kind that runs now."""
        return f"{kind} {self.site()}"

    def step_of(self, tensor: Tensor) -> int | None:
        reference, index = self._latest.get(id(tensor), (None, None))
        return index if reference and reference() is tensor else None

    def first_known(self, tensors: Sequence[Tensor]) -> Tensor | None:
        return next((tensor for tensor in tensors if self.step_of(tensor) is not None), None)

    def root(self, kind: str, tensor: Tensor, name: str = "") -> Tensor:
        """Where a signal starts: an input of real numbers, or the result of an embedding."""
        name = name or self.module or str(len(self.steps))
        return self._add(tensor, "root", kind, [], name=name)

    def operation(
        self,
        kind: str,
        inputs: Sequence[Tensor],
        results: Sequence[Tensor],
        weights: tuple[Tensor, ...] | None = None,
        cut: CutKind | None = None,
    ) -> list[Tensor]:
        """`weights` are those of a matrix product or a convolution, or a norm's gamma."""
        if not cut and kind in DETACHES + ROUNDS:
            cut = "detach" if kind in DETACHES else "rounding"
        sources = [index for index in map(self.step_of, inputs) if index is not None]
        if not sources:
            return list(results)
        return [self._add(result, "operation", kind, sources, weights, cut) for result in results]

    def mark_dropout(self, result: Tensor, rate: float) -> None:
        if (index := self.step_of(result)) is not None:
            self.steps[index] = replace(self.steps[index], dropped=rate)

    def mark_factor(self, result: Tensor, factor: float) -> None:
        if (index := self.step_of(result)) is not None:
            self.steps[index] = replace(self.steps[index], factor=factor)

    def enter(self, name: str, kind: str, signal: Tensor | None) -> Tensor | None:
        call = Call(name, kind, first=len(self.steps))
        self._open.append(call)
        call.entry, signal = self._border(signal, "entry")
        return signal

    def leave(self, signal: Tensor | None) -> Tensor | None:
        call = self._open[-1]
        call.exit, signal = self._border(signal, "exit")
        call.stop = len(self.steps)
        self.calls.append(self._open.pop())
        if NORMALISES.search(call.kind.lower()):
            self._unmark_wrapper(call)
        return signal

    def _unmark_wrapper(self, call: Call) -> None:
        """A module named as a norm that divides by nothing only adds or reshapes around one."""
        own = [i for i in range(call.first, call.stop) if self.steps[i].key[0] == call.name]
        if not any(_DIVIDES.search(self.steps[index].kind) for index in own):
            for index in own:
                self.steps[index] = replace(
                    self.steps[index], normalises=False, is_batch_norm=False
                )

    def _border(
        self, signal: Tensor | None, role: Literal["entry", "exit"]
    ) -> tuple[int | None, Tensor | None]:
        source = self.step_of(signal)
        if source is None:
            return None, signal
        return len(self.steps), self._add(signal, role, "", [source])

    def _add(
        self,
        tensor: Tensor,
        role: Literal["root", "operation", "entry", "exit"],
        kind: str,
        sources: list[int],
        weights: tuple[Tensor, ...] | None = None,
        cut: CutKind | None = None,
        name: str = "",
    ) -> Tensor:
        call = self._open[-1]
        place = call.name, self.place(kind or role)
        key = (*place, self.visits[place])
        self.visits[place] += 1
        normalises, is_batch_norm = _as_a_norm(kind, call.kind)
        tensor = self.tap(key, tensor)
        self._latest[id(tensor)] = weakref.ref(tensor), len(self.steps)
        self.steps.append(
            Step(
                key,
                role,
                kind,
                tuple(dict.fromkeys(sources)),
                tuple(tensor.shape),
                normalises,
                None if normalises else weights,
                weights or () if normalises else (),
                is_batch_norm,
                cut,
                name,
            )
        )
        return tensor


@functools.cache
def _as_a_norm(operation: str, module: str) -> tuple[bool, bool]:
    """Whether a step normalises, and whether it is part of a batch norm."""
    names = operation, module.lower()
    normalises = bool(operation) and any(map(NORMALISES.search, names))
    return normalises, any(map(_BATCH_NORM.search, names))


def each_once(tensors: Iterable[Tensor]) -> list[Tensor]:
    """By identity, since tensors compare by their values."""
    return list({id(tensor): tensor for tensor in tensors}.values())


def ancestors(steps: Sequence[Step], last: int) -> set[int]:
    """`last` and every step that feeds it."""
    found = {last}
    for index in range(last, -1, -1):
        if index in found:
            found.update(steps[index].sources)
    return found


def descendants(steps: Sequence[Step], first: int) -> set[int]:
    """`first` and every step that it feeds."""
    found = {first}
    for index in range(first, len(steps)):
        if found.intersection(steps[index].sources):
            found.add(index)
    return found


def segments(steps: Sequence[Step], path: set[int]) -> list[list[int]]:
    """The steps of `path`, cut after each one that the whole signal passes through."""
    order = sorted(path)
    last_use = {source: index for index in order for source in steps[index].sources}
    pieces: list[list[int]] = [[]]
    reach = 0  # the furthest step that anything earlier feeds
    for index in order:
        pieces[-1].append(index)
        if reach <= index:
            pieces.append([])
        reach = max(reach, last_use.get(index, index))
    return pieces[:-1]
