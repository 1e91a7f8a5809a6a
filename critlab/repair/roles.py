"""What each layer of a user's model is for, read from the dataflow around it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from critlab.models.layers import Layer, Layers, Matrix, row_blocks
from critlab.models.tracing.dataflow import Call, Step
from critlab.models.tracing.structure import is_attention
from critlab.repair.factors import PRODUCTS, logit_factor, multiplies_signals, next_factor
from critlab.repair.isometry import ACTIVATIONS

_SUMS = {"add", "radd", "iadd", "addv2", "addn", "sub", "isub", "subtract"}
_COMPLEMENTS = {"rsub", "sub"}
_SPLITS = {"chunk", "split"}


@dataclass(eq=False)
class Part:
    """A layer's output, or a block of its units that the model splits off."""

    matrix: Matrix | None
    step: int
    activation: str | None = None  # the first that it meets
    # A gate multiplies another signal. Opening it, or for `shut` closing it, lets the input pass.
    gate: Literal["open", "shut"] | None = None
    attention: int | None = None  # the step in which it is a query or a key
    is_share: bool = False  # a gate that goes through a sigmoid or a softmax, so it is open at 0
    factor: float = 1.0  # by which the model multiplies it next, as a SIREN does by 30
    is_normalised: bool = False  # a norm undoes its scale before anything else happens to it


@dataclass(eq=False)
class Role:
    layer: Layer
    call: Call
    parts: list[Part] = field(default_factory=list)
    ends_branch: bool = False  # it is the last to scale a residual branch
    on_trunk: bool = False  # it is in no residual branch
    is_head: bool = False
    calls: int = 0  # in one pass
    is_factor: bool = False  # its output is multiplied by a signal before any norm or weights
    writers: list["Role"] = field(default_factory=list)  # the latest weights before it

    @property
    def is_first(self) -> bool:
        """Whether it mixes the model's own input."""
        return self.layer.kind == "linear" and not self.writers and self.call.entry is not None

    @property
    def is_gate(self) -> bool:
        return all(part.gate for part in self.parts)


class Roles:
    def __init__(self, model: Layers) -> None:
        self.steps = steps = model.flow.steps
        self._channels_first, by_name = model.channels_first, {e.name: e for e in model.layers}
        self.by_layer: dict[Layer, Role] = {}
        self._inside: dict[int, Role] = {}  # the steps of every call of a layer
        for call in sorted(model.flow.calls, key=lambda call: call.first):
            layer = by_name.get(call.name)
            if layer and (layer.kind != "opaque" or self._mixes_alone(call)):
                role = self.by_layer.setdefault(layer, Role(layer, call))
                role.calls += 1
                # Its entry stands for the input from then on, also where that goes around it.
                own = range(call.first + (call.entry is not None), call.stop)
                self._inside |= dict.fromkeys(own, role)
        self._users: dict[int, list[int]] = defaultdict(list)
        # Sets of steps, as bits: all that feed each one, and those that do so through no weights.
        self._feeding: list[int] = []
        self._bare: list[int] = []
        for index, step in enumerate(steps):
            for source in step.sources:
                self._users[source].append(index)
            bare = () if self._mixes(index) else step.sources
            self._feeding.append(_union(index, (self._feeding[each] for each in step.sources)))
            self._bare.append(_union(index, (self._bare[each] for each in bare)))

        for role in self.by_layer.values():
            if role.call.exit is None:  # its input is no signal, but a state or learned queries
                role.parts = [Part(None, -1)]
            else:
                self._describe(role, role.call.exit, model.result)
        self._mark_trunk(model.result)

    @property
    def depth(self) -> int:
        """The hidden layers with weights that no skip goes around."""
        hidden = (role for role in self.by_layer.values() if role.on_trunk and not role.is_head)
        return sum(role.layer.kind not in ("norm", "embedding") for role in hidden)

    def fan_ins(self) -> list[int]:
        """Of the matrices that the signal passes or that end a branch, times any factor after."""
        return [
            round(matrix.weight[0].size * (1 if role.is_head else max(1, role.parts[0].factor)))
            for role in self.by_layer.values()
            if (role.on_trunk or role.ends_branch) and role.layer.kind not in ("norm", "embedding")
            for matrix in role.layer.matrices
            if matrix.use in ("", "value", "output", "candidate") and not matrix.is_recurrent
        ]

    def _mixes_alone(self, call: Call) -> bool:
        """An opaque layer counts only if it applies weights and calls no layer that does."""
        weighted = [e for e in self.steps[call.first : call.stop] if e.weights is not None]
        return bool(weighted) and all(step.key[0] == call.name for step in weighted)

    def _mixes(self, index: int) -> bool:
        role = self._inside.get(index)
        return role is not None and role.layer.kind != "norm"

    def _ahead(self, start: int, through_norms: bool = True) -> list[int]:
        """The steps that `start` reaches before any weights, in order. A sum of branches can go on
        for the whole depth, and only its first steps matter."""
        found, front = list[int](), [start]
        while front and len(found) < 64:
            index = min(front)
            front = [each for each in front if each != index]
            found.append(index)
            for user in self._users[index]:
                if not self._mixes(user) and (through_norms or not self.steps[user].normalises):
                    front.append(user)
        return found

    def _describe(self, role: Role, end: int, result: int) -> None:
        ahead, unnormalised = self._ahead(end), self._ahead(end, through_norms=False)
        is_last = not any(self._mixes(user) for each in ahead for user in self._users[each])
        role.is_head = result in ahead and is_last and role.layer.kind != "norm"
        role.ends_branch = self._joins_a_skip(role, unnormalised)
        role.is_factor = any(multiplies_signals(self.steps[index]) for index in unnormalised[1:])
        role.parts = [self._part(role, *each) for each in self._split(role, end, unnormalised)]
        if role.call.entry is not None:
            role.writers = self._writers(role.call.entry)

    def _writers(self, entry: int) -> list[Role]:
        found, front, seen = [], list(self.steps[entry].sources), set[int]()
        while front and len(seen) < 256:
            if (index := front.pop()) not in seen:
                seen.add(index)
                if self._mixes(index):
                    found.append(self._inside[index])
                else:
                    front += self.steps[index].sources
        return list(dict.fromkeys(found))

    def _joins_a_skip(self, role: Role, ahead: list[int]) -> bool:
        """Whether it is added to a signal that went around it."""
        if role.call.entry is None or role.call.exit is None:
            return False
        # What is added to attention's logits is an offset, which all layers may share.
        logits = max((index for index in ahead if is_attention(self.steps, index)), default=-1)
        return any(
            not self._feeding[other] >> role.call.exit & 1
            and self._bare[other] & self._feeding[role.call.entry]
            for index in ahead
            if self.steps[index].kind in _SUMS and index > logits
            for other in self.steps[index].sources
        )

    def _split(self, role: Role, end: int, ahead: list[int]) -> Iterator[tuple[Matrix | None, int]]:
        """Into equal blocks of units, if that is the first thing done to them."""
        if role.layer.kind != "linear":
            yield next(iter(role.layer.matrices), None), end
            return
        (matrix,) = role.layer.matrices
        done = [index for index in ahead if self.steps[index].kind]
        pieces = [
            index for index in done if self.steps[index].sources == self.steps[done[0]].sources
        ]
        shapes = {self.steps[index].shape for index in pieces}
        axis = 1 if matrix.weight.ndim > 2 and self._channels_first else -1
        if (
            len(shapes) != 1
            or any(self.steps[index].kind not in _SPLITS for index in pieces)
            or shapes.pop()[axis] * len(pieces) != len(matrix.weight)
            or matrix.groups > 1
        ):
            yield matrix, end
            return
        blocks = row_blocks(matrix.weight, len(pieces)), row_blocks(matrix.bias, len(pieces))
        for weight, bias, index in zip(*blocks, pieces, strict=True):
            yield replace(matrix, weight=weight, bias=bias), index

    def _part(self, role: Role, matrix: Matrix | None, start: int) -> Part:
        part, ahead = Part(matrix, start), self._ahead(start)
        own = role.layer.activation if role.layer.kind != "recurrent" else None
        met = next((index for index in ahead[1:] if _activation(self.steps[index])), None)
        part.activation = own or (None if met is None else _activation(self.steps[met]))
        norm = next((index for index in ahead[1:] if self.steps[index].normalises), None)
        part.is_normalised = not own and norm is not None and (met is None or norm < met)
        if role.layer.kind == "linear":
            part.attention = next((i for i in ahead[1:] if is_attention(self.steps, i)), None)
            part.factor = next_factor(self.steps, self._users, self._mixes, start)
            if part.attention is not None:
                part.factor = math.sqrt(logit_factor(self.steps, self._mixes, part.attention))
            part.gate = None if part.attention else self._gate(role, part, ahead)
            first = next((self.steps[i].kind for i in ahead[1:] if self.steps[i].kind), "")
            part.is_share = part.activation == "sigmoid" or "softmax" in (own, first)
        return part

    def _gate(self, role: Role, part: Part, ahead: list[int]) -> Literal["open", "shut"] | None:
        """Of the two sides of a product, the gate is the one with a sigmoid, or else with any
        activation, or else the later."""
        found: Literal["open", "shut"] | None = None
        gated = 0  # the products so far, as bits
        for index in ahead[1:]:
            sources = self.steps[index].sources
            if self.steps[index].kind not in PRODUCTS or len(sources) != 2:
                continue
            others = [each for each in sources if not self._bare[each] >> part.step & 1]
            if len(others) != 1:
                # A gate on what it has gated before holds a state: shut, it lets new input pass.
                fresh = [each for each in sources if not self._bare[each] & gated]
                if len(fresh) == 1 and not self._is_complement(fresh[0]):
                    return "shut" if part.activation == "sigmoid" else found
                continue
            (other,) = others
            (own,) = set(sources) - {other}
            if found is None and self._gate_rank(own) < self._gate_rank(other):
                return None
            found, gated = "open", gated | 1 << index
            is_input = self._bare[other] & self._feeding[role.call.entry or 0]
            if is_input and self._is_complement(own):
                return "shut"
        return found

    def _is_complement(self, index: int) -> bool:
        """Whether it is 1 less a gate, or a piece of that, as for one step of a sequence."""
        while len(sources := self.steps[index].sources) == 1 and not self._mixes(index):
            if self.steps[index].kind in _COMPLEMENTS:
                return True
            (index,) = sources
        return False

    def _gate_rank(self, index: int) -> tuple[int, int]:
        kinds = []
        while len(sources := self.steps[index].sources) == 1 and not self._mixes(index):
            kinds.append(_activation(self.steps[index]))
            (index,) = sources
        if self._mixes(index):
            kinds.append(self._inside[index].layer.activation)
        is_signal = len(self.steps[index].sources) > 1 and not self._mixes(index)
        return (-1 if is_signal else 2 if "sigmoid" in kinds else any(kinds)), index

    def _mark_trunk(self, result: int) -> None:
        reached = {result}
        for index in range(result, -1, -1):
            role = self._inside.get(index)
            if index in reached and not (role and role.ends_branch):
                reached.update(self.steps[index].sources)
                if role:
                    role.on_trunk = True


def _activation(step: Step) -> str | None:
    name = step.kind.rpartition(" ")[2].replace("_", "")
    return name if name in ACTIVATIONS and name != "linear" else None


def _union(index: int, sets: Iterable[int]) -> int:
    bits = 1 << index
    for each in sets:
        bits |= each
    return bits
