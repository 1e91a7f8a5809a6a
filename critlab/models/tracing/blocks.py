"""Finds the blocks of a model in its dataflow.

A block starts at a weighted operation and takes in the norms, activations and pooling after it. It
starts and ends only where the whole signal passes through one tensor, so no skip is ever cut.
"""

import bisect
import math
import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise, takewhile

from critlab.models.tracing.dataflow import FINAL_STATES, Call, Dataflow, segments

_POOLS_GLOBALLY = re.compile(r"global|adaptive|^(mean|sum|a?max|getitem|stridedslice)$")
_LARGEST_LOCAL_POOL = 9
_ACTIVATES = re.compile(r"lu\b|lu6|tanh|swish|mish|erf|softplus|softsign|^sin$|^(lstm|gru|\w*rnn)")
# What may stand between the input and the first weights without being part of the network.
_PREPARES = re.compile(
    r"^$|rescaling|^normalization|resiz|^random|crop|flatten|reshape|view|permute|transpose|squeeze"
    r"|cat|^(add|sub|mul|(true_?|real)?div)(v2|ide|tiply|tract)?$|^(to|float|cast|contiguous|detach|select(v2)?|where)$"
    r"|^batch_?norm"
)
_REARRANGES = re.compile(r"pad|index_select")
# More weighted operations in a row than one attention or bottleneck has.
_SEVERAL_BLOCKS = 5
_LARGEST_UNIT = 6  # weighted operations in an inverted residual with its gate
_CONTAINERS = {"Sequential", "Functional"}
_POOLS = re.compile(r"pool|mean")


@dataclass
class Block:
    """The stretch of a dataflow from the tensor of step `start` to that of step `end`."""

    start: int
    end: int
    weighted: list[int]
    has_skip: bool = False
    is_gate: bool = False  # it scales the signal by a summary of it, as squeeze-and-excitation does
    name: str = ""


def _joined(blocks: list[Block]) -> Block:
    weighted = [index for block in blocks for index in block.weighted]
    return Block(blocks[0].start, blocks[-1].end, weighted, blocks[0].has_skip)


class BlockFinder:
    """`path` holds the steps between one root and the model's output."""

    def __init__(self, flow: Dataflow, path: set[int]) -> None:
        self._steps, self._calls = flow.steps, [call for call in flow.calls if call.name]
        self._weighted = self._with_weights(sorted(path))
        # Of the modules that hold the same weights, the outermost returns last.
        self._homes = {self._held_by(call): call for call in self._calls}
        self._began = {call.exit: call.first for call in flow.calls}
        self._users: dict[int, list[int]] = defaultdict(list)
        for index in path:
            for source in self._steps[index].sources:
                self._users[source].append(index)
        self._pooled_at = len(self._steps)

        pieces = segments(self._steps, path)
        preparing = self._count_preparing(pieces)
        self.origin = self._last_tensor(pieces[preparing - 1][-1])
        self._pieces = pieces
        blocks = self._join_units(self._group(pieces[preparing:]))
        blocks = [part for block in blocks for part in self._split_if_dominant(block)]
        for block in blocks:
            block.name = self._name(block)
        for before, block in pairwise(blocks):
            # An MLP with no module of its own would bear the name of its whole transformer layer.
            if re.fullmatch(re.escape(block.name) + r"\.\w*att\w*", before.name):
                block.name += ".mlp"
        self.blocks = blocks[: len(blocks) - self._count_head(blocks)]

    def _with_weights(self, indices: list[int]) -> list[int]:
        return [index for index in indices if self._steps[index].weights is not None]

    def _held_by(self, call: Call) -> tuple[int, ...]:
        first, stop = (bisect.bisect_left(self._weighted, at) for at in (call.first, call.stop))
        return tuple(self._weighted[first:stop])

    def _last_tensor(self, index: int) -> int:
        """The step before any entries. A skip may leave from there, and a module cannot see it."""
        while self._steps[index].role == "entry":
            index = self._steps[index].sources[0]
        return index

    def _count_preparing(self, pieces: list[list[int]]) -> int:
        """Rescaled pixels and summed embeddings, not the raw ones, are the network's input."""
        embedded = self._steps[pieces[0][0]].kind == "embedding"
        for count, piece in enumerate(pieces[1:], start=1):
            kinds = [self._steps[index].kind for index in piece]
            prepares = all(
                not _REARRANGES.search(kind) if embedded else _PREPARES.search(kind)
                for kind in kinds
            )
            has_samples = self._steps[piece[-1]].batch_axis is not None
            if self._with_weights(piece) or not (prepares and has_samples):
                return count
        return 1

    def _group(self, pieces: list[list[int]]) -> list[Block]:
        blocks: list[Block] = []
        growing = sealed = False
        start, waiting = self.origin, True  # a block's start waits while only padding follows it
        for piece in pieces:
            end, step = piece[-1], self._steps[piece[-1]]
            if weighted := self._with_weights(piece):
                if blocks and blocks[-1].start == start:  # nothing between them can be read
                    weighted = blocks.pop().weighted + weighted
                is_gate = self._is_gate(piece)
                blocks.append(Block(start, end, weighted, len(piece) > 1 and not is_gate, is_gate))
                growing, sealed, waiting = True, False, False
            elif step.role == "exit" and blocks:
                # A norm after a whole residual module, as at a transformer's end, is not its own.
                sealed |= blocks[-1].has_skip and self._began[end] <= blocks[-1].weighted[0]
            elif step.kind and blocks:
                waiting = "pad" in step.kind and "pad_packed" not in step.kind
                if self._pools_globally(piece):
                    growing, self._pooled_at = False, end
                elif sealed and step.normalises:
                    growing = False
            if step.role != "entry" and not waiting and step.batch_axis is not None:
                start = end
                if growing:
                    blocks[-1].end = end
        return blocks

    def _is_gate(self, piece: list[int]) -> bool:
        last, first = self._steps[piece[-1]], self._steps[self._with_weights(piece)[0]]
        is_summary = math.prod(first.shape) < math.prod(last.shape)
        before = takewhile(lambda i: self._steps[i].weights is None, piece)
        pools = any(_POOLS.search(self._steps[index].kind) for index in before)
        return "mul" in last.kind and len(last.sources) == 2 and is_summary and pools

    def _join_units(self, blocks: list[Block]) -> list[Block]:
        """An inverted residual is one block even where a change of width leaves it no skip.

        It is known by the gate inside it, or by others of its class that do have a skip.
        """

        def innermost(first: int, last: int) -> Call | None:
            return next((c for c in self._calls if c.first <= first and last < c.stop), None)

        residual = set()
        for block in blocks:
            if block.has_skip and len(block.weighted) > 1:
                joins = (i for i in range(block.end, 0, -1) if len(self._steps[i].sources) > 1)
                call = innermost(block.weighted[0], next(joins, block.end))
                if call and self._held_by(call) == tuple(block.weighted):
                    residual.add(call.kind)
        units = [self._held_by(call) for call in self._calls if call.kind in residual - _CONTAINERS]
        for before, gate, after in zip(blocks, blocks[1:], blocks[2:], strict=False):
            if gate.is_gate and (name := self._shared_name(before.weighted + after.weighted)):
                own = re.compile(re.escape(name) + "[._]").match
                held = tuple(index for index in self._weighted if own(self._steps[index].key[0]))
                if len(held) <= _LARGEST_UNIT:
                    units.append(held)
        for held in units:
            inside = [index for index, block in enumerate(blocks) if block.weighted[0] in held]
            if len(inside) > 1 and not any(blocks[index].has_skip for index in inside):
                blocks[inside[0] : inside[-1] + 1] = [_joined(blocks[inside[0] : inside[-1] + 1])]
        joined = blocks[:1]
        for block in blocks[1:]:  # a gate on its own goes with what it scales
            joined.append(_joined([joined.pop(), block]) if block.is_gate else block)
        return joined

    def go_on_in(self, decoder: "BlockFinder", reached: set[int]) -> None:
        """To an encoder, a decoder that reads it at every layer is one piece: take its own blocks.

        Those before it first reads the encoder have no gain, and are joined to the one that does.
        """
        trunk = {piece[-1] for piece in decoder._pieces}
        ends = {block.end for block in decoder.blocks} & trunk
        if any(len(ends.intersection(piece)) > 1 for piece in self._pieces):
            count = next(i for i, b in enumerate(decoder.blocks, 1) if b.end in reached)
            first = _joined(decoder.blocks[:count])
            first.name = decoder._name(first)
            shared = {index for piece in decoder._pieces for index in piece}
            read = min(index for index in shared if index in reached)
            before = (piece[-1] for piece in self._pieces if piece[-1] < read)
            last = max(before)
            own = [block for block in self.blocks if block.end <= last]
            self.blocks = [*own, first, *decoder.blocks[count:]]

    def _pools_globally(self, piece: list[int]) -> bool:
        before, after = self._steps[self._steps[piece[0]].sources[0]], self._steps[piece[-1]]
        if after.kind == FINAL_STATES:
            return True
        if before.batch_axis is None:  # samples are being put back in their rows
            return False
        shrinks = math.prod(before.shape) / max(1, math.prod(after.shape))
        return shrinks > (1 if _POOLS_GLOBALLY.search(after.kind) else _LARGEST_LOCAL_POOL)

    def _split_if_dominant(self, block: Block) -> list[Block]:
        """Long skips, as in a U-Net, leave most of a model in one piece: take its modules."""
        if not block.has_skip:
            return [block]
        most = len(block.weighted) // 2
        if self._depth(block) < _SEVERAL_BLOCKS or len(block.weighted) <= len(self._weighted) / 2:
            return [block]
        if tuple(block.weighted) in self._homes and len(block.weighted) < 2 * _SEVERAL_BLOCKS:
            return [block]
        parts: list[Block] = []
        free = set(block.weighted)
        for call in reversed(self._calls):  # outer modules first
            held = self._held_by(call)
            if call.entry and call.exit and 0 < len(held) <= most and free.issuperset(held):
                end = self._follow(call.exit, {part.start for part in parts})
                parts.append(Block(call.entry, end, list(held)))
                free.difference_update(held)
        return parts[::-1] or [block]

    def _depth(self, block: Block) -> int:
        """The most weighted operations on one path. Experts and heads stand side by side."""
        depths = {block.start: 0}
        for index in range(block.start + 1, block.end + 1):
            step = self._steps[index]
            before = max((depths.get(source, 0) for source in step.sources), default=0)
            depths[index] = before + (step.weights is not None)
        return depths[block.end]

    def _follow(self, index: int, starts: set[int]) -> int:
        """The end of the plain chain of weightless steps from `index` up to any of `starts`."""
        while index not in starts and len(users := self._users[index]) == 1:
            step = self._steps[users[0]]
            if len(step.sources) > 1 or step.weights is not None or self._pools_globally(users):
                break
            index = users[0]
        return self._last_tensor(index)

    def _name(self, block: Block) -> str:
        home = self._homes.get(tuple(block.weighted))
        # A module's name would mislead if the block left out the norm that it starts with.
        if home and not any(step.normalises for step in self._steps[home.first : block.start + 1]):
            return f"{home.name}:{home.kind}" if home.name.isdigit() else home.name
        first = self._steps[block.weighted[0]]
        return self._shared_name(block.weighted) or first.key[0] or first.kind

    def _shared_name(self, indices: list[int]) -> str:
        names = [self._steps[index].key[0] for index in indices]
        columns = zip(*(re.split(r"(?=[._])", name) for name in names), strict=False)
        return "".join(words[0] for words in takewhile(lambda w: len(set(w)) == 1, columns))

    def _count_head(self, blocks: list[Block]) -> int:
        """The head is the little that follows a global pooling, or a last bare projection."""
        pooled = sum(block.weighted[0] > self._pooled_at for block in blocks)
        if 0 < pooled <= 2:
            return pooled
        if len(blocks) < 2 or blocks[-1].has_skip:
            return 0
        before, last = (self._steps[block.weighted[0] : block.end + 1] for block in blocks[-2:])
        if any(step.normalises or _ACTIVATES.search(step.kind) for step in last):
            return 0
        # The last layer of a linear or a sigmoid network is one like the others.
        kinds = [{step.kind for step in steps} - {""} for steps in (before, last)]
        same_size = self._steps[blocks[-1].start].shape == self._steps[blocks[-1].end].shape
        return int(not (kinds[0] == kinds[1] and same_size))
