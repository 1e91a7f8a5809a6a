"""The 16×16 transpose, in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from critlab.core.devices.cpu.simd import data_of, load_at, shuffle, store_at
from critlab.core.devices.interface import LANES

_INDEX = ir.IntType(64)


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
            upper = [lane + LANES - side if lane & side else lane for lane in range(LANES)]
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
