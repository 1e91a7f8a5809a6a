"""Register tiles: the inner loops of every matrix product.

    tile(size, a, a_walk, b, b_walk, c, c_walk, add, ahead)

sets c[r, k] to the sum over segments s and steps t of a[r, s, t]·b[k, s, t], or `add`s it.
`size` is (rows, columns, segments, steps). `a_walk` and `b_walk` are (start, stride of a row or
column, of a segment, of a step); `c_walk` is (start, row stride, column stride).
`ahead` is a `stream` of memory that later tiles need, of which each step prefetches a little.

LLVM keeps accumulators in registers only if their number is fixed, so a tile is emitted for each
shape that fits the register file, behind a switch. That is a lot of code, so it is compiled once
and called by its symbol.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from critlab.core.devices.cpu.atomics import address_in
from critlab.core.devices.cpu.lowering import helper
from critlab.core.devices.cpu.machine_code import ENTRY_NAME, FEATURES, address_of
from critlab.core.devices.cpu.simd import (
    FLOATS,
    broadcast,
    call_llvm,
    call_symbol,
    data_of,
    load_at,
    prefetch_at,
    store_at,
)
from critlab.core.devices.interface import Array

# AVX-512 holds 32 vectors; AVX2 and NEON hold 8.
_ROOMY = "+avx512f" in FEATURES.split(",")
PRODUCT_ROWS, PRODUCT_COLUMNS = (8, 3) if _ROOMY else (6, 1)
INLINE_ROWS, INLINE_COLUMNS = (8, 2) if _ROOMY else (4, 1)  # the rows must divide LANES
LANEWISE_ROWS, LANEWISE_COLUMNS = (4, 5) if _ROOMY else (3, 2)

_INDEX = ir.IntType(64)
# A call passes its arguments as one record of integers; this is how many each takes.
_WIDTHS = (4, 1, 4, 1, 4, 1, 3, 1, 2)


NO_STREAM = (0, 0)


@helper
def stream(array: Array, start: int, stride: int) -> tuple[int, int]:
    """From `start`, which may be out of bounds, by so many values a step."""
    return address_in(array, start), stride


def _tile(use: Callable[[Any, Any], None]) -> Any:
    """`use` emits what is done with the record."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        words = []
        for kind, arg in zip(signature.args, args, strict=True):
            if isinstance(kind, types.Array):
                words.append(builder.ptrtoint(data_of(context, builder, kind, arg), _INDEX))
            elif kind == types.boolean:
                words.append(builder.zext(arg, _INDEX))
            else:
                words += cgutils.unpack_tuple(builder, arg)
        record = cgutils.alloca_once(builder, _INDEX, size=len(words))
        for index, word in enumerate(words):
            builder.store(word, builder.gep(record, [_INDEX(index)]))
        use(builder, record)

    def tile(
        _: Any,
        size: Any,
        a: Any,
        a_walk: Any,
        b: Any,
        b_walk: Any,
        c: Any,
        c_walk: Any,
        add: Any,
        ahead: Any,
    ) -> Any:
        two, three, four = (types.UniTuple(types.int64, count) for count in (2, 3, 4))
        return types.void(four, a, four, b, four, c, three, types.boolean, two), emit

    return intrinsic(tile)


def _caller(symbol: str) -> Any:
    return _tile(lambda builder, record: call_symbol(builder, symbol, ir.VoidType(), record))


# `a` holds scalars, each multiplied into whole vectors of `b`.
product_tile = _caller("critlab_product_tile")
# Both hold vectors, multiplied lane by lane.
lanewise_tile = _caller("critlab_lanewise_tile")
# A product tile of one shape, emitted in place: for sums so short that a call would show.
inline_tile = _tile(
    lambda builder, record: _emit_shape(builder, record, INLINE_ROWS, INLINE_COLUMNS, True)
)


def _emit_shape(builder: Any, record: Any, rows: int, columns: int, scalar_a: bool) -> None:
    words = (builder.load(builder.gep(record, [_INDEX(index)])) for index in itertools.count())
    size, a, a_walk, b, b_walk, c, c_walk, add, ahead = (
        [*itertools.islice(words, n)] for n in _WIDTHS
    )

    def address(base: Any, walk: Any, *indices: Any) -> tuple[Any, Any]:
        offset = walk[0]
        for stride, index in zip(walk[1:], indices, strict=True):
            offset = builder.add(offset, builder.mul(stride, index))
        return builder.inttoptr(base[0], ir.FloatType().as_pointer()), offset

    # Even a prefetch of address 0 would walk the page tables.
    streamed = builder.select(builder.icmp_signed("==", ahead[1], _INDEX(0)), c[0], ahead[0])
    cells = list(itertools.product(range(rows), range(columns)))
    sums = {cell: cgutils.alloca_once_value(builder, FLOATS(0.0)) for cell in cells}
    with cgutils.loop_nest(builder, size[2:], _INDEX) as position:
        step = builder.add(builder.mul(position[0], size[3]), position[1])
        prefetch_at(builder, *address([streamed], [_INDEX(0), ahead[1]], step))
        b_values = [
            load_at(builder, *address(b, b_walk, _INDEX(k), *position)) for k in range(columns)
        ]
        for row in range(rows):
            pointer, offset = address(a, a_walk, _INDEX(row), *position)
            if scalar_a:
                a_value = broadcast(builder, builder.load(builder.gep(pointer, [offset])))
            else:
                a_value = load_at(builder, pointer, offset)
            for column, b_value in enumerate(b_values):
                total = builder.load(sums[row, column])
                total = call_llvm(builder, "fmuladd", a_value, b_value, total)
                builder.store(total, sums[row, column])
    targets = {cell: address(c, c_walk, *map(_INDEX, cell)) for cell in cells}
    with builder.if_then(builder.trunc(add[0], ir.IntType(1))):
        for cell, target in targets.items():
            total = builder.fadd(builder.load(sums[cell]), load_at(builder, *target))
            builder.store(total, sums[cell])
    for cell, target in targets.items():
        store_at(builder, *target, builder.load(sums[cell]))


def _all_shapes(most_rows: int, most_columns: int, scalar_a: bool) -> binding.ModuleRef:
    module = ir.Module()
    entry = ir.Function(module, ir.FunctionType(ir.VoidType(), [_INDEX.as_pointer()]), ENTRY_NAME)
    builder, [record] = ir.IRBuilder(entry.append_basic_block()), entry.args
    rows, columns = (builder.load(builder.gep(record, [_INDEX(index)])) for index in (0, 1))
    unknown = builder.append_basic_block("unknown")
    switch = builder.switch(builder.add(builder.mul(rows, _INDEX(64)), columns), unknown)
    for rows, columns in itertools.product(range(1, most_rows + 1), range(1, most_columns + 1)):
        case = builder.append_basic_block(f"tile{rows}x{columns}")
        switch.add_case(_INDEX(rows * 64 + columns), case)
        builder.position_at_end(case)
        _emit_shape(builder, record, rows, columns, scalar_a)
        builder.ret_void()
    builder.position_at_end(unknown)
    builder.call(ir.Function(module, ir.FunctionType(ir.VoidType(), []), "llvm.trap"), [])
    builder.unreachable()
    return binding.parse_assembly(str(module))


@functools.cache
def link_tiles() -> None:
    """Must be called before a kernel that uses a tile is."""
    for symbol, shapes in {
        "critlab_product_tile": (PRODUCT_ROWS, PRODUCT_COLUMNS, True),
        "critlab_lanewise_tile": (LANEWISE_ROWS, LANEWISE_COLUMNS, False),
    }.items():
        binding.add_symbol(symbol, address_of(symbol, "", functools.partial(_all_shapes, *shapes)))
