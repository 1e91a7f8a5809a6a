"""A bound on a step's time: its fewest products, at the rate that the processor cannot pass."""

import math
import time
from pathlib import Path

from cases import Case, products

from critlab import machine
from critlab.core.devices.cpu.kernel import Kernel, Task
from critlab.core.devices.cpu.memory import aligned
from critlab.core.devices.cpu.runtime import Runtime
from critlab.core.devices.cpu.tiles import (
    NO_STREAM,
    PRODUCT_COLUMNS,
    PRODUCT_ROWS,
    link_tiles,
    product_tile,
)
from critlab.core.devices.interface import LANES, Array

_STEPS = 50_000  # a burst too short to be interrupted often


def _multiply_in_place(_: Task, ones: Array, sums: Array, rows: int, columns: int) -> None:
    same, apart = (0, LANES, 0, 0), (0, columns * LANES, LANES)
    product_tile((rows, columns, 1, _STEPS), ones, same, ones, same, sums, apart, False, NO_STREAM)


def peak_flops() -> float:
    """One core's best burst of fused multiply-adds with no memory traffic, times the cores."""
    link_tiles()
    kernel = Kernel(_multiply_in_place, variant=Path(__file__).read_text())
    ones, sums = (aligned((PRODUCT_ROWS * PRODUCT_COLUMNS, LANES)) for _ in range(2))
    ones.fill(1)
    runtime, best = Runtime(), math.inf
    for _ in range(3000):
        start = time.perf_counter()
        runtime.launch(kernel, 1, ones, sums, PRODUCT_ROWS, PRODUCT_COLUMNS)
        best = min(best, time.perf_counter() - start)
    assert (sums == _STEPS).all()
    return machine.threads() * 2 * sums.size * _STEPS / best


def fewest_flops(case: Case) -> float:
    """A 3×3 convolution counts as Winograd's F(2×2, 3×3) has it, where that is less."""

    def fewest(affine) -> int:
        height, width, c_out = affine.shape_out
        blocks = math.ceil(height / 2) * math.ceil(width / 2)
        by_winograd = 16 * blocks * affine.shape_in[2] * c_out if affine.side == 3 else math.inf
        return min(products(affine), by_winograd)

    return case.step_flops(fewest)
