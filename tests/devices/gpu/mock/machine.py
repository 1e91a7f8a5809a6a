"""The state of the mock: its cards, their memory, and what has been done on them."""

import bisect
import ctypes
import json
import mmap
import os
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.devices.gpu.mock import VARIABLE
from tests.devices.gpu.mock.streams import Fault, Refused, Scheduler, Stream

OUT_OF_MEMORY, ILLEGAL_ADDRESS = 2, 700
_NO_RESERVE = 0x4000  # untouched pages then take none of the host's memory


@dataclass
class Settings:
    """Tests may change them at any time."""

    cards: int = 2
    memory: int = 80 * 10**9  # of each card
    taken: list[int] = field(default_factory=list)  # cards in another program's exclusive use
    computes: bool = True  # if not, no kernel is compiled or run, so that large runs can be sized
    always_compiles: bool = False  # kernels are then compiled and launched, even if not run
    backwards: bool = False  # the order of CTAs and of their threads
    last_ctas: int = 0  # if set, only so many of each launch run
    fatal_launch: int = 0  # if set, the launch of this number has an illegal address


class Block(NamedTuple):
    size: int
    card: int
    pages: mmap.mmap


class Memory:
    def __init__(self):
        self._blocks, self._starts = {}, []
        self.used, self.peak = defaultdict(int), 0  # the first for each card

    def allocate(self, size, card, limit):
        if self.used[card] + size > limit:
            raise Refused(OUT_OF_MEMORY)
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | _NO_RESERVE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        self._blocks[start] = Block(size, card, pages)
        bisect.insort(self._starts, start)
        self.used[card] += size
        self.peak = max(self.peak, self.used[card])
        return start

    def free(self, start):
        block = self._blocks.pop(start)
        self._starts.remove(start)
        self.used[block.card] -= block.size

    def require(self, addresses, card):
        before = bisect.bisect_right(self._starts, addresses.start)
        start = self._starts[before - 1] if before else None
        if start is None or addresses.stop > start + self._blocks[start].size:
            raise Fault("memory was used that is not allocated")
        if self._blocks[start].card != card:
            raise Fault("memory of another card was used")


class Machine:
    def __init__(self):
        self.settings = Settings(**json.loads(os.environ[VARIABLE]))
        self.memory, self.scheduler = Memory(), Scheduler()
        self.card = None  # the current one, once there is a context
        self.fault = None  # like a real one, it makes every later call fail
        self.default_stream = Stream()
        self.ptx_of_latest_cubin = None  # CUDA is given only the cubin
        self.arrays = []  # the addresses of each array in the launch that is under way
        self.launches, self.graphs = 0, []

    @property
    def visible_cards(self):
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        if visible is None:
            return list(range(self.settings.cards))
        return [int(entry) for entry in visible.split(",") if entry]


machine = Machine()
