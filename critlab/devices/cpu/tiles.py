"""Register tiles: the inner loops of every matrix product, and the 16×16 transpose.

LLVM keeps accumulators in registers only if their number is fixed, so a tile is emitted once for
each shape that fits the register file, behind a switch. Shapes stay run-time arguments.
"""

import itertools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic

from critlab.devices.cpu.simd import (
    FLOATS,
    broadcast,
    call_llvm,
    data_of,
    load_at,
    shuffle,
    store_at,
)
from critlab.devices.interface import LANES

_FEATURES = config.CPU_FEATURES or codegen.get_host_cpu_features()
# AVX-512 holds 32 vectors; AVX2 and NEON hold 8.
_ROOMY = "+avx512f" in _FEATURES.split(",")
PRODUCT_ROWS, PRODUCT_COLUMNS = (8, 3) if _ROOMY else (6, 1)
LANEWISE_ROWS, LANEWISE_COLUMNS = (4, 5) if _ROOMY else (3, 2)

_INDEX = ir.IntType(64)


def _tile(most_rows: int, most_columns: int, scalar_a: bool) -> Any:
    """c[r, k] (+)= Σ over segments s and steps t of a[r, s, t] · b[k, s, t].

    `size` is (rows, columns, segments, steps). `a_walk` and `b_walk` are (start, stride of a row or
    column, of a segment, of a step); `c_walk` is (start, row stride, column stride).
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        a, b, c = (data_of(context, builder, signature.args[i], args[i]) for i in (1, 3, 5))
        size, a_walk, b_walk, c_walk = (
            cgutils.unpack_tuple(builder, args[i]) for i in (0, 2, 4, 6)
        )

        def offset(walk: Any, *indices: Any) -> Any:
            total = walk[0]
            for stride, index in zip(walk[1:], indices, strict=True):
                total = builder.add(total, builder.mul(stride, index))
            return total

        def emit_shape(rows: int, columns: int) -> None:
            cells = list(itertools.product(range(rows), range(columns)))
            sums = {cell: cgutils.alloca_once_value(builder, FLOATS(0.0)) for cell in cells}
            with cgutils.loop_nest(builder, size[2:], _INDEX) as position:
                b_values = [
                    load_at(builder, b, offset(b_walk, _INDEX(k), *position))
                    for k in range(columns)
                ]
                for row in range(rows):
                    at = offset(a_walk, _INDEX(row), *position)
                    if scalar_a:
                        a_value = broadcast(builder, builder.load(builder.gep(a, [at])))
                    else:
                        a_value = load_at(builder, a, at)
                    for column, b_value in enumerate(b_values):
                        total = builder.load(sums[row, column])
                        total = call_llvm(builder, "fmuladd", a_value, b_value, total)
                        builder.store(total, sums[row, column])
            targets = {cell: offset(c_walk, *map(_INDEX, cell)) for cell in cells}
            with builder.if_then(args[7]):
                for cell, at in targets.items():
                    total = builder.fadd(builder.load(sums[cell]), load_at(builder, c, at))
                    builder.store(total, sums[cell])
            for cell, at in targets.items():
                store_at(builder, c, at, builder.load(sums[cell]))

        done = builder.append_basic_block("done")
        shape = builder.add(builder.mul(size[0], _INDEX(most_columns)), size[1])
        switch = builder.switch(shape, done)
        for rows, columns in itertools.product(range(1, most_rows + 1), range(1, most_columns + 1)):
            case = builder.append_basic_block(f"tile{rows}x{columns}")
            switch.add_case(_INDEX(rows * most_columns + columns), case)
            builder.position_at_end(case)
            emit_shape(rows, columns)
            builder.branch(done)
        builder.position_at_end(done)

    def tile(
        _: Any, size: Any, a: Any, a_walk: Any, b: Any, b_walk: Any, c: Any, c_walk: Any, add: Any
    ) -> Any:
        three, four = types.UniTuple(types.int64, 3), types.UniTuple(types.int64, 4)
        return types.void(four, a, four, b, four, c, three, types.boolean), emit

    return intrinsic(tile)


# `a` holds scalars, each multiplied into whole vectors of `b`.
product_tile = _tile(PRODUCT_ROWS, PRODUCT_COLUMNS, scalar_a=True)
# Both hold vectors, multiplied lane by lane.
lanewise_tile = _tile(LANEWISE_ROWS, LANEWISE_COLUMNS, scalar_a=False)


@intrinsic  # type: ignore[untyped-decorator]
def transpose_tile(
    _: Any, source: Any, source_walk: Any, rows: Any, target: Any, target_walk: Any
) -> Any:
    """Transpose 16 vectors, each walk being (start, stride). Those past `rows` repeat the last."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def offset(walk: Any, index: Any) -> Any:
            start, stride = cgutils.unpack_tuple(builder, walk)
            return builder.add(start, builder.mul(stride, index))

        last = builder.sub(args[2], _INDEX(1))
        read, write = (
            data_of(context, builder, source, args[0]),
            data_of(context, builder, target, args[3]),
        )
        vectors = []
        for row in map(_INDEX, range(LANES)):
            present = builder.select(builder.icmp_signed("<", row, last), row, last)
            vectors.append(load_at(builder, read, offset(args[1], present)))
        # Each round swaps the off-diagonal squares of one size.
        for side in (8, 4, 2, 1):
            upper = [lane + (LANES - side) * bool(lane & side) for lane in range(LANES)]
            lower = [pick + side for pick in upper]
            for row in range(LANES):
                if not row & side:
                    pair = vectors[row], vectors[row + side]
                    vectors[row] = shuffle(builder, *pair, upper)
                    vectors[row + side] = shuffle(builder, *pair, lower)
        for row, vector in enumerate(vectors):
            store_at(builder, write, offset(args[4], _INDEX(row)), vector)

    two = types.UniTuple(types.int64, 2)
    return types.void(source, two, types.int64, target, two), emit
