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

from critlab.models.tracing.dataflow import Call, Dataflow, segments

_POOLS_GLOBALLY = re.compile(r"global|adaptive|^(mean|sum|a?max|getitem|stridedslice)$")
_LARGEST_LOCAL_POOL = 9
_ACTIVATES = re.compile(r"lu\b|lu6|tanh|swish|mish|erf|softplus|softsign|^sin$|^(lstm|gru|\w*rnn)")
# What may stand between the input and the first weights without being part of the network.
_PREPARES = re.compile(
    r"^$|rescaling|^normalization|resiz|^random|crop|flatten|reshape|view|permute|transpose|squeeze"
    r"|cat|^(add|sub|mul|(true_?|real)?div)(v2|ide|tiply|tract)?$|^(to|float|cast|contiguous|detach)$"
    r"|^batch_?norm"
)
_REARRANGES = re.compile(r"pad|index_select")
# More weighted operations in a row than one attention or bottleneck has.
_SEVERAL_BLOCKS = 5


@dataclass
class Block:
    """The stretch of a dataflow from the tensor of step `start` to that of step `end`."""

    start: int
    end: int
    weighted: list[int]
    has_skip: bool = False
    name: str = ""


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
        blocks = self._group(pieces[preparing:])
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
                blocks.append(Block(start, end, weighted, has_skip=len(piece) > 1))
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

    def _pools_globally(self, piece: list[int]) -> bool:
        before, after = self._steps[self._steps[piece[0]].sources[0]], self._steps[piece[-1]]
        if before.batch_axis is None:  # samples are being put back in their rows
            return False
        shrinks = math.prod(before.shape) / max(1, math.prod(after.shape))
        return shrinks > (1 if _POOLS_GLOBALLY.search(after.kind) else _LARGEST_LOCAL_POOL)

    def _split_if_dominant(self, block: Block) -> list[Block]:
        """Long skips, as in a U-Net, leave most of a model in one piece: take its modules."""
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
                parts.append(Block(call.entry, self._follow(call.exit), list(held)))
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

    def _follow(self, index: int) -> int:
        """The end of the plain chain of weightless steps that starts at `index`."""
        while len(users := self._users[index]) == 1:
            step = self._steps[users[0]]
            if len(step.sources) > 1 or step.weights is not None or self._pools_globally(users):
                break
            index = users[0]
        return self._last_tensor(index)

    def _name(self, block: Block) -> str:
        if home := self._homes.get(tuple(block.weighted)):
            return f"{home.name}:{home.kind}" if home.name.isdigit() else home.name
        names = [self._steps[index].key[0] for index in block.weighted]
        columns = zip(*(re.split(r"(?=[._])", name) for name in names), strict=False)
        shared = "".join(words[0] for words in takewhile(lambda w: len(set(w)) == 1, columns))
        return shared or names[0] or self._steps[block.weighted[0]].kind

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
