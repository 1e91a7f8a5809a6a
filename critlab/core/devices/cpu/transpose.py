"""The 16×16 transpose, in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from critlab.core.devices.cpu.simd import data_of, load_at, shuffle, store_first
from critlab.core.devices.interface import LANES

_INDEX = ir.IntType(64)


@intrinsic  # type: ignore[untyped-decorator]
def transpose_tile(_: Any, source: Any, source_walk: Any, target: Any, target_walk: Any) -> Any:
    """Transpose a matrix of at most 16 × 16. Each walk is (start, stride, rows).

    Whole vectors are read. A target's rows get only as many lanes as the source has rows.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        read, write = (data_of(context, builder, signature.args[i], args[i]) for i in (0, 2))
        reads, writes = (cgutils.unpack_tuple(builder, args[i]) for i in (1, 3))

        def offset(walk: Any, row: int) -> Any:
            """Rows past the last stand for the first."""
            start, stride, rows = walk
            present = builder.icmp_signed("<", _INDEX(row), rows)
            return builder.select(
                present, builder.add(start, builder.mul(stride, _INDEX(row))), start
            )

        vectors = [load_at(builder, read, offset(reads, row)) for row in range(LANES)]
        # Each round swaps the off-diagonal squares of one size.
        for side in (8, 4, 2, 1):
            upper = [lane + LANES - side if lane & side else lane for lane in range(LANES)]
            lower = [pick + side for pick in upper]
            for row in range(LANES):
                if not row & side:
                    pair = vectors[row], vectors[row + side]
                    vectors[row] = shuffle(builder, *pair, upper)
                    vectors[row + side] = shuffle(builder, *pair, lower)
        for row in reversed(range(LANES)):  # so that the true first row is written last
            store_first(builder, write, offset(writes, row), reads[2], vectors[row])

    three = types.UniTuple(types.int64, 3)
    return types.void(source, three, target, three), emit
