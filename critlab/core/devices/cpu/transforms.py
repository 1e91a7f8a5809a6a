"""Small two-sided transforms M·X·Mᵀ of a square of pixels, for each channel.

    transform(vectors, source, source_window, target, target_window, spare)

A window is (start, row stride, column stride, top, bottom, left, right), and each of its pixels a
run of `vectors`. Rows outside [top, bottom) and columns outside [left, right) are in `spare`:
those of the source are read from its first row, and those of the target written to its second.
"""

import functools
from collections.abc import Sequence
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from critlab.core.devices.cpu.kernel import WORD
from critlab.core.devices.cpu.simd import FLOATS, data_of, load_at, store_at
from critlab.core.devices.interface import LANES

Matrix = Sequence[Sequence[float]]


def two_sided(matrix: Matrix) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        source, target, zeros = (
            data_of(context, builder, signature.args[index], args[index]) for index in (1, 3, 5)
        )
        spare_shape = context.make_array(signature.args[5])(context, builder, args[5]).shape
        unused = builder.gep(zeros, [builder.extract_value(spare_shape, 1)])
        reads = _pixels(builder, source, args[2], len(matrix[0]), zeros)
        writes = _pixels(builder, target, args[4], len(matrix), unused)
        with cgutils.for_range(builder, args[0]) as loop:
            at = builder.mul(loop.index, WORD(LANES))
            square = [[load_at(builder, pixel, at) for pixel in row] for row in reads]
            half = [[_combined(builder, weights, row) for row in square] for weights in matrix]
            for row, down in zip(writes, matrix, strict=True):
                for pixel, column in zip(row, half, strict=True):
                    store_at(builder, pixel, at, _combined(builder, down, column))

    def transform(
        _: Any, vectors: Any, source: Any, reads: Any, target: Any, writes: Any, spare: Any
    ) -> Any:
        window = types.UniTuple(types.int64, 7)
        return types.void(types.int64, source, window, target, window, spare), emit

    return intrinsic(transform)


def _pixels(builder: Any, data: Any, window: Any, side: int, outside: Any) -> list[list[Any]]:
    start, down, across, top, bottom, left, right = cgutils.unpack_tuple(builder, window)

    def pixel(row: Any, column: Any) -> Any:
        bounds = (top, "<=", row), (row, "<", bottom), (left, "<=", column), (column, "<", right)
        tests = (builder.icmp_signed(sign, first, second) for first, sign, second in bounds)
        offset = builder.add(builder.mul(row, down), builder.mul(column, across))
        inside = builder.gep(data, [builder.add(start, offset)])
        return builder.select(functools.reduce(builder.and_, tests), inside, outside)

    return [[pixel(WORD(row), WORD(column)) for column in range(side)] for row in range(side)]


def _combined(builder: Any, weights: Sequence[float], vectors: Sequence[Any]) -> Any:
    """LLVM turns the products with ±1 into plain sums and differences."""
    pairs = zip(weights, vectors, strict=True)
    terms = (builder.fmul(vector, FLOATS(float(weight))) for weight, vector in pairs if weight)
    return functools.reduce(builder.fadd, terms)
