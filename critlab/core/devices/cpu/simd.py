"""A Numba type for one value of 16 samples. LLVM maps it to AVX-512, AVX2 or NEON registers.

Vectors take + - * / and abs, with each other and with scalars. A comparison gives 1 or 0 in each
lane. Positions are flat indices into C-ordered arrays, and are not checked.
"""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from critlab.core.devices.cpu.lowering import helper
from critlab.core.devices.interface import LANES, Array

Vector: TypeAlias = Any
Emit = Callable[..., Any]

FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_FUSABLE = ("contract",)
_ALIGNMENT = ir.IntType(32)(4)


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


_SINGLE, _DOUBLE = VectorType(types.float32), VectorType(types.float64)


def shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(_INTEGERS, picks))


def broadcast(builder: Any, scalar: Any) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    return shuffle(
        builder, builder.insert_element(blank, scalar, ir.IntType(32)(0)), blank, [0] * LANES
    )


def load_at(builder: Any, pointer: Any, offset: Any, kind: Any = FLOATS) -> Any:
    address = builder.bitcast(builder.gep(pointer, [offset]), kind.as_pointer())
    return builder.load(address, align=4)


def store_at(builder: Any, pointer: Any, offset: Any, value: Any) -> None:
    address = builder.bitcast(builder.gep(pointer, [offset]), value.type.as_pointer())
    builder.store(value, address, align=4)


def call_symbol(builder: Any, symbol: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), args)


def call_llvm(builder: Any, name: str, *vectors: Any) -> Any:
    return call_symbol(builder, f"llvm.{name}.v{LANES}f32", FLOATS, *vectors)


def data_of(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    return context.make_array(kind)(context, builder, array).data


@intrinsic  # type: ignore[untyped-decorator]
def load(_: Any, array: Any, position: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        return load_at(builder, data_of(context, builder, array, args[0]), args[1], kind)

    return VectorType(array.dtype)(array, types.intp), emit


@intrinsic  # type: ignore[untyped-decorator]
def splat_at(_: Any, array: Any, position: Any) -> Any:
    """Unlike `splat(array[position])`, with no test for a negative position."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.gep(data_of(context, builder, array, args[0]), [args[1]])
        return broadcast(builder, builder.load(address))

    return _SINGLE(array, types.intp), emit


@intrinsic  # type: ignore[untyped-decorator]
def store(_: Any, array: Any, position: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        store_at(builder, data_of(context, builder, array, args[0]), args[1], args[2])

    return types.void(array, types.intp, VectorType(array.dtype)), emit


def _first_lanes(builder: Any, count: Any) -> Any:
    lanes = ir.Constant(_INTEGERS, list(range(LANES)))
    return builder.icmp_signed(
        "<", lanes, broadcast(builder, builder.trunc(count, lanes.type.element))
    )


def _masked(builder: Any, name: str, result: Any, *args: Any) -> Any:
    return call_symbol(builder, f"llvm.masked.{name}.v{LANES}f32.p0", result, *args)


def load_first(builder: Any, pointer: Any, offset: Any, count: Any, fill: Any) -> Any:
    """The other lanes are not read, and are those of `fill`."""
    address, mask = builder.gep(pointer, [offset]), _first_lanes(builder, count)
    return _masked(builder, "load", FLOATS, address, _ALIGNMENT, mask, fill)


def store_first(builder: Any, pointer: Any, offset: Any, count: Any, value: Any) -> None:
    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES))) as (whole, some):
        with whole:  # some CPUs are slow at any masked store
            store_at(builder, pointer, offset, value)
        with some:
            address, mask = builder.gep(pointer, [offset]), _first_lanes(builder, count)
            _masked(builder, "store", ir.VoidType(), value, address, _ALIGNMENT, mask)


@intrinsic  # type: ignore[untyped-decorator]
def load_before(_: Any, array: Any, position: Any, end: Any, fill: Any) -> Any:
    """The lanes from position `end` on are not read, and are those of `fill`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data, count = data_of(context, builder, array, args[0]), builder.sub(args[2], args[1])
        return load_first(builder, data, args[1], count, args[3])

    return _SINGLE(array, types.intp, types.intp, _SINGLE), emit


@intrinsic  # type: ignore[untyped-decorator]
def store_before(_: Any, array: Any, position: Any, end: Any, vector: Any) -> Any:
    """The lanes from position `end` on are not written."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data, count = data_of(context, builder, array, args[0]), builder.sub(args[2], args[1])
        store_first(builder, data, args[1], count, args[3])

    return types.void(array, types.intp, types.intp, _SINGLE), emit


def prefetch_at(builder: Any, pointer: Any, offset: Any) -> None:
    """Into the second cache. The address may be anywhere."""
    reading, locality, data = map(ir.IntType(32), (0, 2, 1))
    address = builder.gep(pointer, [offset])
    call_symbol(builder, "llvm.prefetch.p0", ir.VoidType(), address, reading, locality, data)


def _define(function: Any, arity: int, emit: Emit, result: Any = None) -> None:
    """Make `function` work on vectors, with any scalars among its arguments broadcast."""

    def type_of(*args: Any) -> Any:
        vectors = {arg for arg in args if isinstance(arg, VectorType)}
        fits = all(isinstance(arg, VectorType | types.Number) for arg in args)
        if not fits or len(vectors) != 1:
            return None
        return result or vectors.pop()

    typers = (lambda a: type_of(a), lambda a, b: type_of(a, b), lambda a, b, c: type_of(a, b, c))
    type_callable(function)(lambda _: typers[arity - 1])

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        dtype = next(kind.dtype for kind in signature.args if isinstance(kind, VectorType))
        return emit(
            builder,
            *(
                arg
                if isinstance(kind, VectorType)
                else broadcast(builder, context.cast(builder, arg, kind, dtype))
                for arg, kind in zip(args, signature.args, strict=True)
            ),
        )

    for kinds in itertools.product((VectorType, types.Number), repeat=arity):
        if VectorType in kinds:
            lower_builtin(function, *kinds)(lower)


def _new(arity: int, emit: Emit, result: Any = None) -> Callable[..., Vector]:
    """A function that exists only inside kernels."""

    def function(*_: Vector) -> Vector:
        raise TypeError("Vector functions run only in compiled kernels.")

    _define(function, arity, emit, result)
    return function


@intrinsic  # type: ignore[untyped-decorator]
def splat(_: Any, scalar: Any) -> Any:
    return _SINGLE(types.float32), lambda context, builder, _, args: broadcast(builder, args[0])


def _sum_lanes(builder: Any, vector: Any) -> Any:
    for distance in (8, 4, 2, 1):
        partners = [lane ^ distance for lane in range(LANES)]
        vector = builder.fadd(vector, shuffle(builder, vector, vector, partners))
    return builder.extract_element(vector, ir.IntType(32)(0))


def _power_of_two(builder: Any, whole: Any) -> Any:
    biased = builder.add(builder.fptosi(whole, _INTEGERS), _INTEGERS(127))
    return builder.bitcast(builder.shl(biased, _INTEGERS(23)), FLOATS)


def _arithmetic(name: str) -> Emit:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=_FUSABLE)


def _comparison(sign: str) -> Emit:
    return lambda builder, a, b: builder.select(
        builder.fcmp_ordered(sign, a, b), FLOATS(1.0), FLOATS(0.0)
    )


def _llvm(name: str) -> Emit:
    return lambda builder, *vectors: call_llvm(builder, name, *vectors)


for _function, _emit in {
    operator.add: _arithmetic("fadd"),
    operator.iadd: _arithmetic("fadd"),
    operator.sub: _arithmetic("fsub"),
    operator.mul: _arithmetic("fmul"),
    operator.truediv: _arithmetic("fdiv"),
    operator.gt: _comparison(">"),
    operator.lt: _comparison("<"),
}.items():
    _define(_function, 2, _emit)
_define(operator.neg, 1, lambda builder, vector: builder.fneg(vector))
_define(abs, 1, _llvm("fabs"))
_define(math.sqrt, 1, _llvm("sqrt"))

fma = _new(3, _llvm("fma"))
nearest_whole = _new(1, _llvm("rint"))
power_of_two = _new(1, _power_of_two)
sum_lanes = _new(1, _sum_lanes, types.float32)
widen = _new(1, lambda builder, v: builder.fpext(v, ir.VectorType(ir.DoubleType(), LANES)), _DOUBLE)
where = _new(
    3,
    lambda builder, test, a, b: builder.select(builder.fcmp_ordered("!=", test, FLOATS(0.0)), a, b),
)


@intrinsic  # type: ignore[untyped-decorator]
def polynomial(_: Any, coefficients: Any, x: Any) -> Any:
    """The highest power's coefficient comes first."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total, *others = (
            broadcast(builder, builder.fptrunc(coefficient, ir.FloatType()))
            for coefficient in cgutils.unpack_tuple(builder, args[0])
        )
        for coefficient in others:
            total = call_llvm(builder, "fma", total, args[1], coefficient)
        return total

    return _SINGLE(coefficients, _SINGLE), emit


@intrinsic  # type: ignore[untyped-decorator]
def signs_of(_: Any, bits: Any) -> Any:
    """+1 in each lane whose bit is set, else -1."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = builder.bitcast(args[0], ir.VectorType(ir.IntType(1), LANES))
        return builder.select(mask, FLOATS(1.0), FLOATS(-1.0))

    return _SINGLE(types.uint16), emit


@helper
def clear(array: Array, start: int, vectors: int) -> None:
    for index in range(vectors):
        store(array, start + index * LANES, splat(0))
